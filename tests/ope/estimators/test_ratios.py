"""Ratios of totals, against the delta method worked out on the rows."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.later import ratio
from tests.calibration.trials import evaluate

PER = {"rewards": {"reward": {"per": "impressions"}}}


def influences(weight, clicks, impressions):
    value = weight @ clicks / (weight @ impressions)
    return value, weight * (clicks - value * impressions) / (weight @ impressions)


@pytest.mark.parametrize("declared", [False, True])
def test_values_and_errors_match_the_rows(declared):
    log = ratio(20_000, np.random.default_rng(0), more_shown=2)
    columns, weight = log.columns, log.columns["target"] / log.columns["propensity"]
    (new, of_new), (old, of_old) = (
        influences(w, columns["reward"], columns["impressions"]) for w in (weight, weight**0)
    )
    result = evaluate(log.with_production() if declared else log)
    candidate = result.candidates["target"]
    assert (result.logged_value, candidate.logged_value, candidate.value) == pytest.approx((old, old, new), rel=1e-3)
    assert candidate.estimate("snips").value == pytest.approx(new)
    assert candidate.estimate("snips").stderr == pytest.approx(np.linalg.norm(of_new), rel=1e-3)
    reach = (candidate.lift - candidate.lift_lower) / (1.645 * np.linalg.norm(of_new - of_old))
    assert 1 <= reach < 1.15  # The excess is the allowance for rows that were missed.


def test_more_clicks_from_more_impressions_are_no_better_rate():
    logs = pl.DataFrame(ratio(20_000, np.random.default_rng(0), -0.03, more_shown=2).columns)
    assert ope.evaluate(logs, action="action").candidates["target"].verdict == "launch"
    assert ope.evaluate(logs, action="action", **PER).candidates["target"].verdict == "reject"
    guarded = {"clicks": {"column": "reward"}, "rate": {"column": "reward", "per": "impressions", "margin": "1%"}}
    candidate = ope.evaluate(logs, action="action", rewards=guarded).candidates["target"]
    assert (candidate.verdict, candidate.reasons[0].check) == ("reject", "guardrail")


@pytest.mark.parametrize("layout", [{}, {"user": "unit"}, {"episode": "unit", "step": "step"}])
def test_segments_days_and_comparisons_are_ratios_too(layout):
    logs = pl.DataFrame(ratio(6000, np.random.default_rng(0), more_shown=2).columns).with_row_index("row")
    logs = logs.with_columns(unit=pl.col("row") // 2, step=pl.col("row") % 2, same="propensity", all=pl.lit("x"))
    logs = logs.with_columns(ts=pl.datetime(2024, 3, 4), other=pl.col("target"))
    result = ope.evaluate(logs, candidates=["target", "same"], segments="all", time="ts", **layout, **PER)
    candidate = result.candidates["target"]
    lift = candidate.estimates[-1].value - candidate.logged_value
    assert (candidate.segments[0].lift, candidate.days[0].lift) == pytest.approx((lift, lift))
    (comparison,) = result.comparisons
    assert comparison.lower < comparison.difference == pytest.approx(lift)


def arms(rows, clicks, impressions, old, new, declared, **settings):
    """Logs with so many rows of each action, which all earn its mean."""
    action = np.repeat(range(len(rows)), rows)
    columns = {"reward": clicks, "impressions": impressions, "propensity": old, "target": new}
    logs = pl.DataFrame({name: np.array(each, float)[action] for name, each in columns.items()} | {"action": action})
    if declared:
        old, new = ({"probabilities": dict(enumerate(each))} for each in (old, new))
        settings |= {"action": "action", "production": old, "candidates": {"target": new}}
    return ope.evaluate(logs, reward_range=(0, max(impressions)), **settings).candidates["target"]


@pytest.mark.parametrize("declared", [False, True])
def test_a_cap_cannot_hide_the_large_denominators_that_it_clips(declared):
    world = [13_600, 6000, 400], [0, 0.5, 0], [1, 1, 10], [0.68, 0.3, 0.02], [0, 0.5, 0.5]
    candidate, value = arms(*world, declared, per="impressions"), 0.25 / 5.5
    assert candidate.lower <= value <= candidate.upper
    assert candidate.lift_lower <= value - 0.15 / 1.18 <= candidate.lift_upper


@pytest.mark.parametrize("declared", [False, True])
def test_a_ratio_per_row_is_no_surer_of_one_lucky_row_than_a_mean_is(declared):
    """It is a tie: 0.002 under both policies."""
    world = [100_000, 100_000, 1], [0.004, 0, 1], [1, 1, 1], [0.5, 0.5 - 1e-7, 1e-7], [0.125, 0.8735, 0.0015]
    plain, per_row = arms(*world, declared), arms(*world, declared, per="impressions")
    assert (per_row.verdict, plain.verdict) == ("hold", "hold")
    assert per_row.lift_lower == pytest.approx(plain.lift_lower, rel=0.1)


def test_a_heavy_row_with_a_large_denominator_does_not_reach_the_caps_that_clip_it():
    """The true lift is -0.038."""
    world = [10_000, 10_000, 1], [0, 0.4, 20], [1, 1, 20], [0.5, 0.499995, 0.000005], [0.8, 0.195, 0.005]
    assert arms(*world, True, per="impressions").lift_lower < -0.038


def test_one_row_that_a_canary_shares_with_production_does_not_set_the_range():
    rows = {"reward": [0, 1, 1, 1], "impressions": [1, 20, 15, 1], "propensity": [1, 1, 0, 1], "target": [0, 0, 1, 1]}
    logs = pl.DataFrame(rows)[[0] * 500 + [1] * 18_500 + [2] * 1000 + [3]]
    result = ope.evaluate(logs, candidates={"new": {"target": "target", "canary": 0.05}}, **PER)
    assert result.candidates["new"].verdict == "launch"
