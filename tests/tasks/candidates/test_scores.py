import json
from math import e

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import ope
from ope.config.candidates import Candidate
from ope.data import columns as c
from ope.errors import ConfigError
from ope.tasks.candidates.scores import as_lists, of_scores

LOGS = pl.DataFrame(
    {
        "action": ["A", "B"],
        "reward": [1, 0],
        "a": [1.0, 1.0],
        "b": [1.0, 1.0],
        "c": [0.0, None],
        "pick": ["A", "A"],
        "offered": [["C", "A", "B"], ["B"]],
        "listed": [[0.0, 1.0, 1.0], [-3.0]],
        "count": [4, 2],
    }
)
WIDE = {"A": "a", "B": "b", "C": "c"}


def judge(candidate, logs=LOGS):
    return ope.evaluate(logs, propensity=0.5, action="action", candidates={"new": candidate}).candidates["new"]


@pytest.mark.parametrize(
    ("candidate", "first", "second"),
    [
        ({"scores": WIDE}, 0.5, 0.5),
        ({"scores": dict(reversed(WIDE.items()))}, 0.5, 0.5),
        ({"scores": WIDE, "epsilon": 0.3}, 0.45, 0.5),
        ({"scores": WIDE, "temperature": 1}, e / (2 * e + 1), 0.5),
        ({"scores": WIDE, "temperature": 1e-9}, 0.5, 0.5),
        ({"scores": "listed", "actions": "offered"}, 0.5, 1),
        ({"choice": "pick"}, 1, 0),
        ({"choice": "pick", "epsilon": 0.2, "actions": 4}, 0.85, 0.05),
        ({"choice": "pick", "epsilon": 0.2, "actions": "count"}, 0.85, 0.1),
        ({"always": "B"}, 0, 1),
        ({"always": "A", "epsilon": 0.2, "actions": ["A", "C"]}, 0.9, 0),
        ({"uniform": ["A", "C"]}, 0.5, 0),
        ({"uniform": "count"}, 0.25, 0.5),
        ({"uniform": "offered"}, 1 / 3, 1),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_probability_of_each_logged_action(candidate, first, second, order):
    outcome = judge(candidate, LOGS[::order])
    assert (outcome.estimate("ips").value, outcome.mean_weight) == pytest.approx((first, first + second))


def test_lists_in_a_text_file_and_numbered_actions(tmp_path):
    (tmp_path / "logs.csv").write_text('action,reward,offered,s\n1,1,"[5, 1]","[0.1, 0.9]"\n0,0,"[0, 2]","[2, 2]"\n')
    for candidate in ({"scores": "s"}, {"scores": "s", "actions": "offered"}):
        assert judge(candidate, tmp_path / "logs.csv").mean_weight == 1.5


@pytest.mark.parametrize(
    ("candidate", "change", "message"),
    [
        ({"scores": WIDE}, {"c": np.nan}, "2 of 2 rows"),
        ({"scores": {"C": "c"}}, {}, "row 2: empty"),
        ({"scores": "listed", "actions": ["A", "B", "C"]}, {}, "Row 2 has 1 scores for 3 actions"),
        ({"scores": "a"}, {}, "must hold a list"),
        ({"choice": "pick"}, {"pick": None}, "2 of 2 rows"),
        ({"choice": "pic"}, {}, "Did you mean 'pick'"),
        ({"uniform": "count"}, {"count": 0}, "2 of 2 rows"),
    ],
)
def test_what_gives_no_probability_is_an_error(candidate, change, message):
    with pytest.raises(ope.InputError, match=message):
        judge(candidate, LOGS.with_columns(**change))


def test_a_misspelt_action_is_named():
    outcome = judge({"always": "a"})
    assert outcome.verdict == "hold"
    assert any("Did you mean 'A'?" in warning.message for warning in outcome.warnings)


@pytest.mark.parametrize(
    "candidate",
    [
        {"always": "A", "choice": "pick"},
        {"always": "A", "epsilon": 0.1},
        {"choice": "pick", "temperature": 1},
        {"target": "a", "epsilon": 0.1},
        {"uniform": ["A", "A"]},
        {"model": "models:/ranker@champion"},
        {"function": "policy.py"},
        {"function": "policy.py:choose", "features": ["Reward"]},
    ],
)
def test_settings_that_cannot_go_together(candidate):
    with pytest.raises(ConfigError):
        judge(candidate)


@given(st.lists(st.lists(st.floats(-800, 800), min_size=1, max_size=5), min_size=1, max_size=8), st.floats(0.1, 10))
def test_softmax_over_ragged_lists_equals_scipy(scores, temperature):
    frame = pl.DataFrame({c.ACTION: [0] * len(scores)})
    given = of_scores(Candidate(scores="s"), pl.Series(scores), frame).distribution(temperature)
    expected = np.array([np.pad(softmax(np.array(row) / temperature), (0, 6 - len(row))) for row in scores])
    np.testing.assert_allclose(given.table(pl.Series([*"01234"])), expected, atol=1e-9)


@pytest.mark.parametrize("spell", [json.dumps, repr, ascii])
def test_lists_in_text_keep_their_items_exactly(spell):
    lists = [["café", "🍵", '12" pizza', "boys'", "a,b]"], ["a/b\\c", "None", None, 'it\'s "so"'], []]
    assert as_lists(pl.Series([*map(spell, lists), None])).to_list() == [*lists, None]


def test_a_row_that_lacks_its_offers_is_one_bad_row():
    logs = pl.DataFrame({"action": [7, 8] * 50, "reward": [0, 1] * 50, "s": [[0.0, 1.0]] * 100})
    logs = logs.with_columns(offered=pl.Series([[7, 8]] * 3 + [None] + [[7, 8]] * 96))
    policies = {"production": {"uniform": [7, 8]}, "candidates": {"c": {"scores": "s", "actions": "offered"}}}

    def value(rows, **keywords):
        return ope.evaluate(rows, action="action", **policies, **keywords).candidates["c"].value

    assert value(logs, max_bad_fraction=0.05) == value(logs.drop_nulls())
    with pytest.raises(ope.InputError, match="row 4"):
        value(logs)
