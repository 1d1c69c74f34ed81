"""A temperature or an epsilon that changed within the window, and so is a column."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import PRODUCTION
from tests.tasks.slates import kit

LOGS = pl.DataFrame({"action": [0, 1, 1], "reward": [1, 10, 100], "propensity": 0.5, "context": 0, "pick": 1})
LOGS = LOGS.with_columns(s=pl.lit([0.0, np.log(4)]), t=pl.Series([1, 2, 0]), e=pl.Series([0.5, 0.0, 1.0]))


def only(candidate, logs=LOGS, **keywords):
    return ope.evaluate(logs, action="action", candidates={"new": candidate}, **keywords).candidates["new"]


@pytest.mark.parametrize(
    ("candidate", "probabilities"),
    [
        ({"scores": "s", "temperature": "t"}, [1 / 5, 2 / 3, 1]),
        ({"scores": "s", "epsilon": "e"}, [1 / 4, 1, 1 / 2]),
        ({"scores": "s", "temperature": "t", "epsilon": "e"}, [0.35, 2 / 3, 1 / 2]),
        ({"choice": "pick", "actions": 2, "epsilon": "e"}, [1 / 4, 1, 1 / 2]),
        ({"always": 1, "actions": [0, 1], "epsilon": "e"}, [1 / 4, 1, 1 / 2]),
        ({"table": "scores.csv", "on": ["context", "action"], "scores": "s", "temperature": "t"}, [1 / 5, 2 / 3, 1]),
        ({"scores": "s", "temperature": "2"}, [1 / 3, 2 / 3, 2 / 3]),
    ],
)
def test_each_row_has_its_own_setting(tmp_path, monkeypatch, candidate, probabilities):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"context": 0, "action": [0, 1], "s": [0.0, np.log(4)]}).write_csv("scores.csv")
    assert only(candidate).estimate("ips").value == pytest.approx(np.dot(probabilities, [2, 20, 200]) / 3)


@pytest.mark.parametrize(("knob", "wrong"), [("temperature", -1), ("temperature", None), ("epsilon", 1.5)])
def test_a_setting_that_cannot_be_right_names_its_row_and_column(knob, wrong):
    logs = LOGS.with_columns(setting=pl.Series([0.5, wrong, 0.5], dtype=pl.Float64))
    with pytest.raises(ope.InputError, match="row 2: setting is"):
        only({"scores": "s", knob: "setting"}, logs)
    with pytest.raises(ope.InputError, match="'settings'"):
        only({"scores": "s", knob: "settings"}, logs)


def test_a_samplers_scores_are_divided_by_their_rows_temperature():
    seen = set()

    def serve(batch, rng):
        seen.add(round(batch["scores"][0][1] / np.log(4), 6))
        return np.ones(batch.height, int)

    only({"scores": "s", "temperature": "t", "sampler": serve}, LOGS[:2])
    assert seen == {1, 0.5}


@pytest.mark.parametrize("layout", [kit.WIDE, kit.LONG])
@pytest.mark.parametrize("weighting", ["cascade", "position_based"])
def test_a_feed_whose_production_changed_its_temperature(layout, weighting):
    logs = kit.drawn(3000, sharper=1.5).with_columns(t=0.5 + pl.col("request_id") % 2)
    changed = logs.with_columns(pl.col("production_scores") * pl.col("t"))
    candidate = kit.only(changed, layout=layout, weighting=weighting, production=PRODUCTION | {"temperature": "t"})
    expected = kit.only(logs, layout=layout, weighting=weighting)
    assert (candidate.verdict, candidate.lift) == (expected.verdict, pytest.approx(expected.lift))
    assert kit.only(changed, layout=layout, weighting=weighting).verdict == "invalid"
