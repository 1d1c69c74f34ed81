"""Actions are compared by value, and those that the logs never show are named."""

import polars as pl
import pytest

import ope
from ope.tasks.candidates import support

LOGS = pl.DataFrame(
    {"action": [0, 1] * 50, "reward": [0, 1] * 50, "pick": [1, 1, 1, 2] * 25, "scores": [[0.0, 1.0, 1.0]] * 100}
)


def evaluate(candidate, logs=LOGS):
    return ope.evaluate(logs, propensity=0.5, action="action", candidates={"new": candidate})


def unlogged(candidate, logs=LOGS):
    return next((check for check in evaluate(candidate, logs).checks if check.check == "unlogged_actions"), None)


SPELLINGS = [(False, True), (0, 1), (0.0, 1.0), ("0", "1"), ("false", "true"), ("False", "True")]


@pytest.mark.parametrize("logged", SPELLINGS)
@pytest.mark.parametrize(("no", "yes"), SPELLINGS)
def test_true_and_1_are_one_action(logged, no, yes, tmp_path):
    logs = LOGS.with_columns(action=pl.Series(logged * 50), pick=pl.lit(yes), both=[no, yes], pair=[0.0, 1.0])
    pl.DataFrame({"action": [no, yes], "probability": [0, 1]}).write_parquet(table := tmp_path / "table.parquet")
    pl.DataFrame({"reward_id": [1], "chosen": [yes]}).write_parquet(choices := tmp_path / "choices.parquet")
    candidates = {
        "always": {"always": yes},
        "choice": {"choice": "pick"},
        "uniform": {"uniform": [yes]},
        "probabilities": {"probabilities": {no: 0, yes: 1}},
        "numbered": {"scores": "pair"},
        "listed": {"scores": "pair", "actions": "both"},
        "function": {"function": lambda rows: [yes] * rows.height, "returns": "action"},
        "table": {"table": str(table), "on": ["action"]},
        "choices": {"table": str(choices), "on": ["reward_id"], "choice": "chosen"},
    }
    result = ope.evaluate(logs.with_columns(reward_id=1), propensity=0.5, action="action", candidates=candidates)
    assert {name: each.estimate("ips").value for name, each in result.candidates.items()} == dict.fromkeys(
        candidates, 1
    )
    assert [check.observed for check in result.checks if check.check == "unlogged_actions"] == [0] * len(candidates)


@pytest.mark.parametrize(
    ("candidate", "share"),
    [
        ({"choice": "pick"}, 0.25),
        ({"choice": "pick", "blend": 0.5}, 0.125),
        ({"choice": "pick", "epsilon": 0.2, "actions": 2}, 0.2),
        ({"always": 2}, 1),
        ({"uniform": [1, 2]}, 0.5),
        ({"scores": "scores"}, 0.5),
        ({"probabilities": {1: 0.9, 2: 0.1}}, 0.1),
        ({"function": lambda rows: rows["pick"], "returns": "action"}, 0.25),
    ],
)
def test_the_share_on_actions_that_were_never_logged(candidate, share):
    check = unlogged(candidate)
    assert check.observed == pytest.approx(share) and "'2'" in check.message


def test_a_count_beyond_the_logged_actions():
    assert [unlogged({"uniform": count}).observed for count in (2, 8)] == [0, 0.75]


def test_a_target_column_proves_its_support_only_if_it_is_constant_and_whole():
    assert unlogged({"target": "p"}, LOGS.with_columns(p=0.3 + 0.4 * pl.col("action"))).observed == 0
    assert unlogged({"target": "p"}, LOGS.with_columns(p=0.3)) is None
    assert unlogged({"target": "p"}, LOGS.with_columns(p=1 / pl.col("pick") / 2)) is None


def test_too_many_actions_prove_no_support(monkeypatch):
    monkeypatch.setattr(support, "MOST_ACTIONS", 5)
    logs = LOGS.with_columns(action=pl.int_range(100), pick=pl.int_range(100))
    assert unlogged({"choice": "pick"}, logs) is None
    assert "at least 5.0%" in unlogged({"choice": "pick"}, logs.with_columns(pl.col("pick") + 100)).message
