"""A declared user is the unit of every error, across days and episodes."""

import numpy as np
import polars as pl
import pytest

import ope
from ope.data.clusters import GROUPS, effective_users, group_of
from tests.calibration.further import returning_users
from tests.calibration.scenarios import SCENARIOS
from tests.calibration.stresses import few_users
from tests.calibration.trials import evaluate


def judge(frame, **keywords):
    return ope.evaluate(frame, **keywords).candidates["target"]


def test_users_who_repeat_themselves_on_other_days_add_no_evidence():
    once = pl.DataFrame(SCENARIOS["easy"](500, np.random.default_rng(0)).columns).with_row_index("user")
    days = pl.concat(once.with_columns(ts=pl.datetime(2026, 3, day)) for day in range(1, 10))
    alone, declared, naive = (
        judge(once, user=False),
        judge(days, time="ts", user="user"),
        judge(days, time="ts", user=False),
    )
    assert declared.estimate("ips").stderr == pytest.approx(alone.estimate("ips").stderr)
    assert declared.lift_lower == pytest.approx(alone.lift_lower, abs=1e-3)
    assert naive.estimate("ips").stderr == pytest.approx(alone.estimate("ips").stderr / 3, rel=0.01)


def test_the_error_across_episodes_is_the_clustered_one():
    log = returning_users(2000, np.random.default_rng(0))
    weighted = (pl.col("target") / pl.col("propensity")).cum_prod().over("episode") * pl.col("reward")
    users = pl.DataFrame(log.columns).with_columns(x=weighted).group_by("user").agg(pl.col("x").sum(), n=pl.len() / 5)
    errors = (users["x"] - users["n"] * users["x"].sum() / 2000).to_numpy()
    by_hand = np.sqrt(errors @ errors * len(errors) / (len(errors) - 1)) / 2000
    assert evaluate(log).candidates["target"].estimate("pdis").stderr == pytest.approx(by_hand)


def test_a_few_happy_users_do_not_launch_however_many_rows_they_bring():
    log = few_users(50_000, np.random.default_rng(1), users=8)
    assert evaluate(log, user=None).candidates["target"].verdict == "launch"
    outcome = evaluate(log).candidates["target"]
    assert outcome.verdict == "hold"
    assert "about 8 equally active" in outcome.reasons[0].remedy


def test_many_users_cost_rare_clicks_no_power():
    log = SCENARIOS["rare_clicks"](200_000, np.random.default_rng(0), 0.5)
    frame = pl.DataFrame(log.columns).with_columns(user=np.random.default_rng(1).integers(2**40, size=200_000))
    assert judge(frame, user="user").lift_lower == pytest.approx(judge(frame).lift_lower, rel=0.1)


@pytest.mark.parametrize("users", [5, 300, 5000, 100_000])
def test_users_are_counted_through_their_groups(users):
    rng = np.random.default_rng(0)
    rows = rng.geometric(0.05, users).astype(float)
    sizes = np.bincount(group_of(pl.Series(rng.integers(2**40, size=users))), rows, GROUPS)
    assert effective_users(sizes) == pytest.approx(rows.sum() ** 2 / (rows @ rows), rel=0.15)
