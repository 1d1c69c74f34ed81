"""Guardrails on a candidate's own value."""

import numpy as np
import polars as pl
import pytest

import ope

POLICIES = {"action": "action", "production": {"uniform": [0, 1]}, "candidates": {"new": {"always": 1}}, "caps": []}
SLOW = {"expression": "latency_ms > 500", "goal": "minimize", "at_most": 0.01}


def requests(slow, rows=40_000, seed=0):
    """Action 1 is clicked more, and is slow so often. Action 0 never is."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=rows)
    latency = np.where(rng.random(rows) < slow * action, 900, 100)
    time = np.datetime64("2024-03-04", "us") + (np.arange(rows) * 8 // rows).astype("timedelta64[D]")
    return pl.DataFrame(
        {"ts": time, "action": action, "click": rng.random(rows) < 0.1 + 0.2 * action, "latency_ms": latency}
    )


def judge(logs, guardrail, **keys):
    return ope.evaluate(logs, rewards={"click": {}, "guard": guardrail}, **POLICIES, **keys).candidates["new"]


@pytest.mark.parametrize(("slow", "verdict"), [(0.0, "launch"), (0.005, "launch"), (0.01, "hold"), (0.02, "reject")])
def test_a_percentile_is_a_limit_on_the_share_above_it(slow, verdict):
    new = judge(requests(slow), SLOW)
    assert (new.verdict, new.reasons[-1].check, new.rewards["guard"].at_most) == (verdict, "guardrail", 0.01)
    assert ("1%" if slow else "0.01") in new.reasons[-1].message


def test_a_value_at_its_limit_launches_no_more_than_the_error_rate_allows():
    """At 5%, over 18 of 200 has a chance of 0.6%."""
    assert sum(judge(requests(0.01, 4000, seed).drop("ts"), SLOW).verdict == "launch" for seed in range(200)) <= 18


def test_a_limit_and_a_margin_must_both_hold():
    assert judge(requests(0.005), SLOW | {"margin": 0.001}).verdict == "reject"
    assert judge(requests(0.005), SLOW | {"margin": 0.008}).verdict == "launch"


def test_the_deciding_reward_may_have_a_floor_beside_its_lift():
    verdicts = [
        ope.evaluate(requests(0), reward="click", at_least=floor, **POLICIES).candidates["new"].verdict
        for floor in (0.25, 0.35)
    ]
    assert verdicts == ["launch", "reject"]


def test_a_budget_needs_no_goal_but_does_need_the_most_that_a_row_can_cost():
    budget = {"column": "latency_ms", "at_most": 150}
    assert [reason.check for reason in judge(requests(0.01), budget).reasons] == ["reward_range"]
    assert judge(requests(0.01), budget | {"range": [0, 1000]}).verdict == "launch"


def test_unsupported_probability_is_taken_to_break_the_limit():
    policy = {"new": {"probabilities": {1: 0.98, 2: 0.02}}}
    result = ope.evaluate(requests(0), rewards={"click": {}, "guard": SLOW}, **POLICIES | {"candidates": policy})
    assert (result.candidates["new"].verdict, result.candidates["new"].rewards["guard"].status) == ("hold", "open")


def test_a_limit_that_the_last_days_break_holds():
    logs = pl.concat([requests(0.001, 80_000)[:60_000], requests(0.02, 80_000)[60_000:]])
    new = judge(logs, SLOW, time="ts")
    assert (new.rewards["guard"].status, new.verdict, new.reasons[0].check) == ("pass", "hold", "lift_changed")


def test_a_limit_that_no_logs_could_prove_is_refused():
    with pytest.raises(ope.InputError, match="no logs can prove that a thing never happens"):
        judge(requests(0), SLOW | {"at_most": 0})


def test_unseen_episodes_may_spend_the_whole_return_range_whatever_the_goal():
    """The candidate takes an unlogged action in one step of ten, which may cost 100 for all that the logs show."""
    rng, row = np.random.default_rng(0), np.arange(4000)
    logs = {"episode": row // 2, "step": row % 2, "action": rng.integers(2, size=4000), "spend": rng.random(4000)}
    new = ope.evaluate(
        logs | {"reward": logs["action"]},
        episode="episode",
        step="step",
        **POLICIES | {"candidates": {"new": {"probabilities": {1: 0.9, 2: 0.1}}}},
        rewards={"reward": {}, "spend": {"return_range": [0, 100], "at_most": 5}},
    ).candidates["new"]
    assert (new.verdict, new.rewards["spend"].status) == ("hold", "open")
    assert new.rewards["spend"].gate_upper > 100 * (1 - 0.9**2)
