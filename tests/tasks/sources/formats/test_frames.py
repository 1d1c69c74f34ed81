from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope
from tests.tasks.sources.reading import RAW, rows

LOGS = pd.DataFrame({"reward": [1, 0, 1, 1], "propensity": 0.5, "target": [0.8, 0.2, 1, 0]})


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pd.cut([1, 2, 7, 99], [0, 5, 10]), {"(0, 5]", "(5, 10]", "(missing)"}),
        (pd.PeriodIndex(["2024-01", "2024-01", "2024-02", None], freq="M"), {"2024-01", "2024-02", "(missing)"}),
        (pd.to_timedelta([1, 1, 2, 2], unit="D"), {"1d", "2d"}),
    ],
)
def test_types_of_its_own_serve_as_segments(column, labels):
    candidate = ope.evaluate(LOGS.assign(group=column), segments="group").candidates["target"]
    assert {each.segment for each in candidate.segments} == labels


@pytest.mark.parametrize("index", ["reward", ["target", "reward"]])
def test_a_named_index_is_a_column(index):
    assert ope.evaluate(LOGS.set_index(index)).candidates["target"].estimate("ips").value == pytest.approx(0.9)


def test_a_dictionary_of_arrays_is_a_frame():
    arrays = {"reward": np.array([1, 0, 1, 1]), "propensity": 0.5, "target": LOGS["target"], "position": None}
    assert ope.evaluate(arrays).candidates["target"].estimate("ips").value == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (np.ma.masked_array([1.0, 2.0], [False, True]), [1, None]),
        (np.array(["2024-05-01T10:00:01", "NaT"], "datetime64[s]"), [datetime(2024, 5, 1, 10, 0, 1), None]),
        (np.array(3), [3, 3]),
        (datetime(2024, 5, 1), [datetime(2024, 5, 1)] * 2),
    ],
)
def test_arrays_are_read_as_numpy_means_them(given, values):
    assert rows({"n": [0, 1], "x": given}, x=RAW)["x"].to_list() == values


@pytest.mark.parametrize(
    "lists", [np.array([[0, 1], [0.2, 0.8]]), [[0, 1], [0.2, 0.8]], [np.arange(2), np.array([0.2, 0.8])]]
)
def test_two_dimensions_make_a_column_of_lists(lists):
    column = rows({"s": lists}, s=RAW)["s"]
    assert (column.dtype, column.to_list()) == (pl.List, [[0, 1], [0.2, 0.8]])


@pytest.mark.parametrize(
    ("logs", "keywords", "said"),
    [
        (np.ones((5, 3)), {}, r"passed as a numpy ndarray of shape \(5, 3\)"),
        ([{"reward": 1}], {}, "passed as a list of 1 item"),
        ({}, {}, "there are none"),
        ({"reward": np.ones(5), "target": np.ones(4)}, {}, "'reward' has 5, 'target' has 4"),
        ({"target": np.ones((5, 3, 1))}, {}, r"'target' as a numpy ndarray of shape \(5, 3, 1\)"),
        ({"reward": [1, "a"]}, {}, "'reward' cannot be a column"),
        ("ope.toml", {}, "pass it as config="),
        (None, {"reward": np.ones(5)}, r"reward is a numpy ndarray of shape \(5,\), where a column's name"),
        (LOGS, {"propensity": LOGS["target"]}, "propensity is a pandas Series"),
        (LOGS, {"candidates": {"new": np.ones((4, 2))}}, r"candidates\['new'\] is a numpy ndarray"),
    ],
)
def test_a_wrong_call_is_told_what_it_passed(logs, keywords, said):
    with pytest.raises(ope.InputError, match=said):
        ope.evaluate(logs, **keywords)


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, dict])
def test_a_table_may_be_a_frame(kind):
    logs = {"item": ["a", "b", "a", "b"], "reward": [1, 0, 1, 1], "propensity": 0.5}
    for share, value in ((0.8, 0.9), (0.4, 0.7)):  # The second table must not be taken for the first.
        table = {"table": kind({"item": ["a", "b"], "probability": [share, 1 - share]}), "on": ["item"]}
        result = ope.evaluate(logs, action="item", candidates={"c": table})
        assert result.candidates["c"].estimate("ips").value == pytest.approx(value)


def test_events_may_be_a_frame():
    logs = {"id": [1, 2], "ts": [datetime(2024, 5, 1, 9)] * 2, "propensity": 0.5, "target": 0.5}
    clicks = pl.DataFrame({"id": [0, 1, 0], "ts": [datetime(2024, 5, 1, hour, 5) for hour in (8, 9, 12)]})
    events = {"path": clicks, "time": "ts", "on": ["id"], "window": "1h", "value": 1}
    assert ope.evaluate(logs, time="ts", rewards={"click": {"events": events}}).logged_value == 0.5


def test_each_place_of_a_vector_is_a_feature():
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(3000, 2)), rng.integers(2, size=3000)
    logs = {"action": action, "reward": context[:, 1] * action + rng.normal(size=3000) / 9, "propensity": 0.5}
    keywords = {"action": "action", "candidates": {"c": {"always": 1}}}
    whole = ope.evaluate(logs | {"x": context}, features="x", **keywords).candidates["c"]
    apart = ope.evaluate(logs | {"a": context[:, 0], "b": context[:, 1]}, features=["a", "b"], **keywords)
    assert whole.estimate("dr") == apart.candidates["c"].estimate("dr")
    assert whole.estimate("dr").stderr < 0.8 * whole.estimate("ips").stderr
    with pytest.raises(ope.InputError, match="101 values a row"):
        ope.evaluate(logs | {"x": np.ones((3000, 101))}, features="x", **keywords)
