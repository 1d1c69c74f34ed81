"""A candidate's answer must meet the row and the action that it is about."""

import polars as pl
import pytest

import ope

LOGS = pl.DataFrame({"reward": [1, 0, 1, 1], "propensity": 0.5, "p": [0.8, 0.2, 1, 0]})


def ips(logs, candidate, **keywords):
    return ope.evaluate(logs, candidates={"new": candidate}, **keywords).candidates["new"].estimate("ips").value


@pytest.mark.parametrize("actions", [[1, 2, 1, 2], ["A", "B", "A", "B"]])
def test_unnamed_scores_need_actions_numbered_from_zero(actions):
    logs = LOGS.with_columns(action=pl.Series(actions), scores=[1.0, 0.0])
    with pytest.raises(ope.InputError, match="for the actions 0 to 1"):
        ips(logs, {"scores": "scores"}, action="action")
    assert ips(logs, {"scores": "scores", "actions": actions[:2]}, action="action") == pytest.approx(1)


def test_a_pandas_answer_in_another_order_is_refused():
    with pytest.raises(ope.InputError, match="may be out of order"):
        ips(LOGS, lambda rows: rows.to_pandas()["p"].sort_values())
    assert ips(LOGS, lambda rows: rows.to_pandas()["p"].sort_values().sort_index()) == pytest.approx(0.9)


@pytest.mark.parametrize(("yes", "no"), [(True, False), (1, 0), ("True", "False")])
def test_always_true_or_false(yes, no):
    logs = LOGS.with_columns(action=pl.Series([yes, no, yes, no]))
    assert [ips(logs, {"always": always}, action="action") for always in (True, False)] == pytest.approx([1, 0.5])


def test_a_column_named_like_a_pattern_reaches_a_function():
    logs = LOGS.with_columns(q=0.0).hstack([LOGS["p"].alias("^q.*$")])
    assert ips(logs, lambda rows: rows.get_column("^q.*$")) == pytest.approx(0.9)
