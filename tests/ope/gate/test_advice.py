"""What holds a candidate back, and what it is told."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import ope
from tests.nights import decisions

PAIR = {"reward": "click", "time": "ts", "candidates": ["good", "bad"]}


def advice(outcome):
    return " ".join(map(str, outcome.reasons))


def test_unseen_episodes_may_end_early():
    """Every step earns 1. Half of what the candidate does was never logged, and could end the episode at once."""
    step = np.tile(np.arange(10), 1000)
    logs = pl.DataFrame({"id": np.arange(10_000) // 10, "step": step, "target": np.where(step == 0, 0.5, 1)})
    result = ope.evaluate(logs.with_columns(reward=1), propensity=1, episode="id", step="step", reward_range=(0.9, 1))
    assert result.candidates["target"].bound_lower <= 0.5 * 10 + 0.5 * 0.9


def test_candidates_are_compared_only_on_days_with_the_same_rows():
    first, second = decisions(0, rates=(0, 1)), decisions(1)
    cut = ope.evaluate(pl.concat([first, second]), trained_until={"good": datetime(2024, 3, 4, 12)}, **PAIR)
    assert cut.comparisons[0].difference == pytest.approx(ope.evaluate(second, **PAIR).comparisons[0].difference)


def test_rows_set_aside_for_one_candidate_cannot_beat_a_baseline():
    logs = decisions(0).with_columns(pl.when(pl.col("user") > 2).then("bad"))
    outcome = ope.evaluate(logs, max_bad_fraction=0.1, baseline="bad", **PAIR).candidates["good"]
    assert (outcome.verdict, "both have the same rows" in advice(outcome)) == ("hold", True)


def test_a_difference_stays_within_what_the_range_allows():
    (outcome,) = ope.evaluate(decisions(0, 2), reward_range=(0, 1), **PAIR).comparisons
    assert (outcome.lower, outcome.upper) == (-1, 1)


@pytest.mark.parametrize(("rows", "user"), [(1, None), (50, "propensity")])
def test_one_unit_cannot_bound_a_lift(rows, user):
    said = advice(ope.evaluate(decisions(0, rows), user=user, **PAIR).candidates["good"])
    assert "cannot be bounded" in said
    assert "inf" not in said


def test_days_are_given_once():
    outcome = ope.evaluate(decisions(0, 200, rates=(0.2, 0.21)), min_ess=500, **PAIR).candidates["good"]
    assert len(outcome.reasons) == 2
    assert advice(outcome).count("more day") == 1
    assert f"About {outcome.more_days:,} more day" in advice(outcome)


@pytest.mark.parametrize(("rates", "hopeless"), [((0.3, 0.3), False), ((0.2, 0.6), True)])
def test_trailing_the_baseline_by_chance_is_not_hopeless(rates, hopeless):
    logs = decisions(0, rates=rates).with_columns(bad=0.2 + 0.6 * pl.col("action"))
    gap = ope.evaluate(logs, **PAIR).comparisons[0].difference
    behind, ahead = ("bad", "good") if gap > 0 else ("good", "bad")
    reasons = ope.evaluate(logs, baseline=ahead, **PAIR).candidates[behind].reasons
    (reason,) = (each for each in reasons if each.check == "baseline")
    assert ("cannot help" in reason.remedy) == hopeless


@pytest.mark.parametrize("scale", ["probability", "density"])
def test_a_floor_is_advised_only_where_it_can_be_declared(scale):
    outcome = ope.evaluate(decisions(0, rates=(0.9, 0.9)), scale=scale, **PAIR).candidates["good"]
    assert ("exploration_floor" in advice(outcome)) == (scale == "probability")
