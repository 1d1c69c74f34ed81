"""Margins: on later rewards they make guardrails, and on the deciding reward they accept a tie."""

import numpy as np
import polars as pl
import pytest

import ope

ROW = np.arange(20_000)
FAVOURED = ROW % 2


def rate(other, favoured):
    return (1000 * np.where(FAVOURED, favoured, other) > ROW // 2 % 1000) * 1.0


def judge(second, click=(0.3, 0.5), first=None, **guardrail):
    """The candidate moves 0.4 of its probability to the favoured action."""
    frame = pl.DataFrame({"click": rate(*click), "second": rate(*second), "propensity": 0.5})
    frame = frame.with_columns(target=0.1 + 0.8 * FAVOURED)
    rewards = {"click": first or {}, "second": {"range": [0, 1], **guardrail}}
    return ope.evaluate(frame, rewards=rewards).candidates["target"]


@pytest.mark.parametrize(("margin", "verdict"), [(0.06, "launch"), (0.04, "hold"), (0.02, "reject")])
@pytest.mark.parametrize(("goal", "second"), [("maximize", (0.3, 0.2)), ("minimize", (0.2, 0.3))])
def test_a_guardrail_that_worsens_by_four_points(goal, second, margin, verdict):
    outcome = judge(second, goal=goal, margin=margin)
    assert (outcome.verdict, outcome.reasons[-1].check) == (verdict, "guardrail")
    assert abs(outcome.rewards["second"].lift) == pytest.approx(0.04)


def test_a_reward_without_a_margin_is_only_reported():
    outcome = judge((0.9, 0.1))
    assert outcome.verdict == "launch"
    assert outcome.rewards["second"].lift_upper < 0


def test_a_margin_on_the_deciding_reward_accepts_a_tie():
    assert judge((0, 0), click=(0.3, 0.3)).verdict == "hold"
    assert judge((0, 0), click=(0.3, 0.3), first={"margin": 0.01}).verdict == "launch"
    assert judge((0, 0), click=(0.3, 0.2), first={"margin": 0.01}).verdict == "reject"


def test_a_reward_that_was_never_seen_is_not_proven_safe():
    assert judge((0, 0), margin=1e-5).rewards["second"].status == "open"
    silent = judge((0, 0), margin=1e-3)  # The bound passes, but the reward may no longer be logged.
    assert (silent.verdict, silent.reasons[0].check) == ("hold", "constant_reward")
