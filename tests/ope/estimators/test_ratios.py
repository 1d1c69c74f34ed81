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
