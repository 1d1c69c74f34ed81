"""A launch must beat production as it is now."""

import re

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.decisiveness import fortnight


def judge(logs, **settings):
    return ope.evaluate(logs, time="ts", **settings).candidates["target"]


@pytest.mark.parametrize("case", ["steady", "quiet, rich weekends", "no gain at weekends"])
def test_a_weekly_pattern_is_no_change(case):
    assert judge(fortnight(case, np.random.default_rng(1))).verdict == "launch"


def test_a_gain_that_has_ended_holds_and_names_the_day():
    candidate = judge(fortnight("a loss for the last 3 days", np.random.default_rng(0), 10_000))
    assert candidate.lift_lower > 0
    assert (candidate.verdict, [reason.check for reason in candidate.reasons]) == ("hold", ["lift_changed"])
    assert "2024-03-15" in candidate.reasons[0].message


def test_a_change_is_told_against_productions_value_on_the_same_days():
    """Clicks halve for the last four days, when the candidate starts to lose 40% of them."""
    rng, day = np.random.default_rng(0), np.repeat(np.arange(14), 20_000)
    action = rng.integers(2, size=len(day))
    rate = np.where(day < 10, 0.1 + 0.2 * action, 0.15 - 0.1 * action)
    time = np.datetime64("2024-03-04T12", "us") + day.astype("timedelta64[D]")
    logs = pl.DataFrame(
        {"ts": time, "reward": rng.random(len(day)) < rate, "propensity": 0.5, "target": 0.1 + 0.8 * action}
    )
    was, now, lower, upper = map(float, re.findall(r"([-+][\d.]+)%", judge(logs).reasons[0].message))
    assert (was, now) == pytest.approx((40, -40), abs=2)
    assert lower < now < upper


def learning(rng, days=7):
    """Production explores less and less, and now earns 0.30. Action 8 earns 0.26, more than production's average."""
    rows, means = 2000 * days, np.array([0.1] * 8 + [0.26, 0.32])
    epsilon = np.linspace(1, 0.1, rows)[:, None]
    chances = epsilon / 10 + (1 - epsilon) * (np.arange(10) == 9)
    action = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    time = np.datetime64("2024-03-04", "us") + (np.arange(rows) // 2000).astype("timedelta64[D]")
    return pl.DataFrame({"ts": time, "action": action, "reward": rng.random(rows) < means[action], "p": chances})


def test_a_candidate_that_beats_only_productions_past_does_not_launch():
    keys = {"action": "action", "production": {"probabilities": "p"}, "candidates": {"target": {"always": 8}}}
    candidates = [judge(learning(np.random.default_rng(seed)), **keys) for seed in range(40)]
    assert sum(candidate.lift_lower > 0 for candidate in candidates) > 12
    assert sum(candidate.verdict == "launch" for candidate in candidates) <= 3
    assert "production_changed" in {candidate.reasons[0].check for candidate in candidates}


def test_a_candidate_that_beats_only_an_incumbents_past_does_not_launch():
    policies = {"today": {"probabilities": "p"}, "target": {"always": 8}}
    keys = {"action": "action", "production": {"probabilities": "p"}, "candidates": policies, "incumbent": "today"}
    candidates = [judge(learning(np.random.default_rng(seed)), **keys) for seed in range(12)]
    assert sum(candidate.lift_lower > 0 for candidate in candidates) > 3
    assert sum(candidate.verdict == "launch" for candidate in candidates) <= 1
    assert any(candidate.reasons[0].message.startswith("today's reward was") for candidate in candidates)


def test_a_candidate_that_beats_production_even_as_it_is_now_launches():
    keys = {"action": "action", "production": {"probabilities": "p"}, "candidates": {"target": {"always": 9}}}
    assert judge(learning(np.random.default_rng(0)), **keys).verdict == "launch"


def test_a_good_season_lifts_the_candidate_too():
    logs = fortnight("steady", np.random.default_rng(0), 10_000)
    boosted = (pl.col("ts").dt.day() > 12) & (pl.int_range(pl.len()) % 15 == 0)
    assert judge(logs.with_columns(reward=pl.when(boosted).then(1.0).otherwise("reward"))).verdict == "launch"


def test_a_loss_that_has_ended_is_not_rejected():
    logs = fortnight("a loss for the last 3 days", np.random.default_rng(0), 10_000)
    assert judge(logs.with_columns(target=1 - pl.col("target"))).verdict == "hold"


def test_a_guardrail_that_has_begun_to_fail_holds():
    logs = fortnight("a loss for the last 3 days", np.random.default_rng(0), 10_000)
    logs = logs.with_columns(click=(pl.col("target") > 0.5) * 1.0)
    candidate = judge(logs, rewards={"click": {}, "reward": {"margin": "1%"}})
    assert (candidate.verdict, candidate.reasons[0].check) == ("hold", "lift_changed")


def test_a_gain_that_is_smaller_but_still_sure_launches():
    logs = fortnight("steady", np.random.default_rng(0), 10_000)
    boosted = (pl.col("ts").dt.day() < 12) & (pl.col("target") > 0.5) & (pl.int_range(pl.len()) % 20 == 0)
    assert judge(logs.with_columns(reward=pl.when(boosted).then(1.0).otherwise("reward"))).verdict == "launch"


@pytest.mark.parametrize("seed", range(5))
def test_production_that_has_just_overtaken_the_candidate_holds_it(seed):
    """The last days' weights are near 1, and their errors far smaller than the earlier days'."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(14), 5000)
    production = np.where(day < 10, 0.1, 0.7)
    action = rng.random(len(day)) < production
    columns = {
        "ts": np.datetime64("2024-03-04T12", "us") + day.astype("timedelta64[D]"),
        "reward": (rng.random(len(day)) < np.where(action, 0.12, 0.1)) * 1.0,
        "propensity": np.where(action, production, 1 - production),
        "target": np.where(action, 0.6, 0.4),
    }
    assert judge(pl.DataFrame(columns)).verdict == "hold"
