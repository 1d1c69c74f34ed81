"""A shadow column that starts in the middle of the window."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import ope

ROW = pl.int_range(960)
LOGS = pl.DataFrame(
    {
        "ts": [datetime(2026, 3, 1) + timedelta(minutes=6 * row) for row in range(960)],  # 240 rows a day
        "action": np.arange(960) % 2,
        "reward": np.random.default_rng(0).random(960),
        "p": [0.2, 0.8] * 480,
        "scores": [[0.0, 1.0]] * 960,
    }
)
SHADOWS = {"p": {"target": "p"}, "scores": {"scores": "scores", "actions": [0, 1]}}


def evaluate(logs, column="p", **keywords):
    candidates = {"shadow": SHADOWS[column], "even": {"uniform": 2}}
    return ope.evaluate(logs, propensity=0.5, action="action", time="ts", candidates=candidates, **keywords).candidates


@pytest.mark.parametrize("column", SHADOWS)
@pytest.mark.parametrize("start", [130, 480, 500])
def test_it_is_evaluated_on_the_rows_that_it_has(column, start):
    logs = LOGS.with_columns(pl.when(start <= ROW).then(column)).sample(fraction=1, shuffle=True, seed=0)
    result, alone = evaluate(logs, column), evaluate(LOGS[start:], column)["shadow"]
    shadow = result["shadow"]
    assert shadow.counts == {"read": 960, "evaluated": 960 - start, "not_started": start}
    assert (shadow.verdict, shadow.lift) == (alone.verdict, pytest.approx(alone.lift))
    assert any(warning.check == "not_started" for warning in shadow.warnings)
    assert result["even"].counts["evaluated"] == 960


def test_earlier_files_may_lack_the_column(tmp_path):
    LOGS[:240].drop("p").write_parquet(tmp_path / "1.parquet")
    LOGS[240:].write_parquet(tmp_path / "2.parquet")
    assert evaluate(tmp_path)["shadow"].counts == {"read": 960, "evaluated": 720, "not_started": 240}


@pytest.mark.parametrize(
    "present",
    [ROW < 720, (ROW < 240) | (ROW >= 480), (ROW >= 240) & (ROW != 700), ROW >= 3, ROW < 0],
    ids=["stops", "gap", "hole", "a few rows", "never"],
)
def test_any_other_empty_rows_are_invalid(present):
    shadow = evaluate(LOGS.with_columns(pl.when(present).then("p")))["shadow"]
    assert shadow.verdict == "invalid" and "must not be empty" in shadow.reasons[0].message


def test_a_broken_value_after_the_start_is_still_invalid():
    logs = LOGS.with_columns(p=pl.when(ROW == 200).then(7.0).when(ROW >= 150).then("p"))
    shadow = evaluate(logs)["shadow"]
    assert shadow.verdict == "invalid" and shadow.counts["set_aside"] == 1


@pytest.mark.parametrize(("present", "verdict"), [(ROW >= 482, "hold"), (ROW % 480 >= 102, "invalid")])
def test_an_episode_that_is_running_at_the_start_is_left_out_whole(present, verdict):
    logs = LOGS.with_columns(p=pl.when(present).then(0.5), episode=ROW // 4, step=ROW % 4)
    shadow = evaluate(logs, episode="episode", step="step")["shadow"]
    assert (shadow.verdict, shadow.counts.get("not_started")) == (verdict, 484 if verdict == "hold" else None)
