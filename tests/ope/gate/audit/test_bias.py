"""Actions that were not drawn as the logs say must not launch a tie, and the message says where they differ."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.stresses import STRESSES
from tests.calibration.trials import Cell, evaluate

START = np.datetime64("2026-06-01", "us")
SECOND = np.timedelta64(1_000_000, "us")
ALL_B = {"action": "action", "candidates": {"b": {"always": 1}}}
DECLARED, CONSTANT = {"production": {"uniform": [0, 1]}}, {"propensity": 0.5}


def only(logs, **keywords):
    (candidate,) = ope.evaluate(logs, **keywords).candidates.values()
    return candidate


def said(candidate):
    return " ".join(f"{each.message} {each.remedy}" for each in candidate.reasons)


def lopsided(rows=30_000, share=0.8, seed=0):
    """Arm 1 has that share of the later rows, which pay more, and the rest of the earlier ones. The arms tie."""
    rng, late = np.random.default_rng(seed), np.arange(rows) >= rows // 2
    action = rng.random(rows) < np.where(late, share, 1 - share)
    return pl.DataFrame({"late": late, "action": action * 1, "reward": rng.random(rows) < np.where(late, 0.2, 0.1)})


def by_days(logs, days=6):
    return logs.with_columns(ts=START + np.arange(len(logs)) * 86_400 * days // len(logs) * SECOND)


@pytest.mark.parametrize("production", [DECLARED, CONSTANT])
def test_a_split_that_changed_is_invalid_and_a_day_is_named(production):
    candidate = only(by_days(lopsided()), time="ts", **ALL_B, **production)
    assert candidate.verdict == "invalid"
    assert candidate.reasons[0].message.startswith("Sample ratio mismatch on 2026-06-0")
    assert "5 other days" in candidate.reasons[0].message


def test_a_split_that_changed_shows_in_the_weights_alone():
    logs = by_days(lopsided()).select("ts", "reward", propensity=0.5, target="action")
    candidate = only(logs, time="ts")
    assert (candidate.verdict, candidate.reasons[0].check) == ("invalid", "day_weight")


def test_a_split_that_changed_passes_once_each_row_has_its_own_probability():
    logs = by_days(lopsided()).with_columns(
        propensity=pl.when(pl.col("late") == (pl.col("action") == 1)).then(0.8).otherwise(0.2)
    )
    assert all(check.passed for check in ope.evaluate(logs, time="ts", **ALL_B).checks if check.kind == "audit")


@pytest.mark.parametrize("user", [False, "visitor"])
@pytest.mark.parametrize("production", [DECLARED, CONSTANT])
def test_a_split_that_differs_by_segment_holds(production, user):
    logs = lopsided().with_columns(visitor=pl.row_index() // 2)
    assert only(logs, **ALL_B, **production, user=user).verdict == "launch"  # No test can see an undeclared segment.
    candidate = only(logs, segments=["late"], **ALL_B, **production, user=user)
    assert candidate.verdict == "hold"
    assert "Sample ratio mismatch where late is" in said(candidate)
    assert "remove it from logs.segments" in said(candidate)


def test_a_split_that_differs_by_position_is_invalid():
    shown = np.random.default_rng(0).random((4000, 2)) < [0.6, 0.4]
    logs = pl.DataFrame(
        {"action": shown.ravel() * 1, "reward": np.resize([1, 0], 8000), "propensity": 0.5, "target": 0.5}
    )
    logs = logs.with_columns(slate=pl.row_index() // 2, position=pl.row_index() % 2)
    candidate = only(logs, slate="slate", position="position", action="action", weighting="independent", repeats=True)
    assert candidate.verdict == "invalid"
    assert "Sample ratio mismatch in place" in candidate.reasons[0].message


@pytest.mark.parametrize(("lost", "verdict"), [(0, "hold"), (3, "hold"), (10, "invalid")])
def test_a_sample_ratio_mismatch_has_one_verdict_however_production_is_given(lost, verdict):
    """Arm 0 loses so many rows in a hundred, and they are rewarded ones."""
    row = np.arange(200_000)
    logs = pl.DataFrame({"action": row % 2, "reward": row // 2 % 100 < 30}).filter(
        (row % 2 == 1) | (row // 2 % 100 >= lost)
    )
    declared, constant = (only(logs, **ALL_B, **production) for production in (DECLARED, CONSTANT))
    assert declared.verdict == constant.verdict == verdict
    if lost:
        assert declared.reasons[0].message == constant.reasons[0].message
        assert "Sample ratio mismatch" in said(constant)
        assert "canary" not in said(declared) + said(constant)


def test_a_split_that_was_rounded_is_no_mismatch():
    logs = pl.DataFrame({"action": np.arange(2_000_000) % 70 == 0, "reward": np.arange(2_000_000) % 70 == 0})
    logs = logs.with_columns(propensity=pl.when("action").then(0.014).otherwise(0.986))
    assert only(logs, action="action", candidates={"rare": {"always": True}}).verdict == "launch"


@pytest.mark.parametrize("action", ["action", None])
def test_an_undeclared_canary_is_charged_at_its_worst(action):
    """The action does nothing. One row in twenty followed the candidate, which differs only for keen users."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        keen = rng.random(200_000) < 0.2
        chance = np.where(keen, 0.99, 0.5)
        taken = rng.random(keen.size) < np.where(rng.random(keen.size) < 0.05, chance, 0.5)
        columns = {"action": taken, "propensity": 0.5, "target": np.where(taken, chance, 1 - chance)}
        candidate = only(
            pl.DataFrame(columns | {"reward": rng.random(keen.size) < np.where(keen, 0.9, 0.02)}), action=action
        )
        assert candidate.verdict == "hold"
        assert candidate.lift_lower < 0 < candidate.lift
        assert "canary" not in said(candidate)


def test_rounded_propensities_are_not_charged_at_their_worst():
    """1/34 is logged as 0.029, so every weight is 1.4% too large. That is more than the whole click rate."""
    row = np.arange(34 * 20_000)
    is_better = row % 34 < 17
    clicks, target = row // 34 % 1000 < np.where(is_better, 12, 8), np.where(is_better, 1.5, 0.5) / 34
    logs = pl.DataFrame({"action": row % 34, "propensity": 0.029, "target": target, "reward": clicks})
    assert only(logs, action="action").verdict == "launch"
    assert only(logs.with_columns(propensity=0.02901), action="action").verdict == "hold"


@pytest.mark.parametrize("random_place", [0, 4])
def test_one_random_position_is_not_epsilon_greedy(random_place):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 150))
    order = np.argsort(-scores, axis=1)
    shown = np.insert(order[:, :9], random_place, order[np.arange(3000), rng.integers(9, 150, 3000)], axis=1)
    logs = pl.DataFrame({"shown": shown, "scores": scores, "reward": (rng.random(shown.shape) < 0.1) * 1})
    keywords = {"shown": "shown", "weighting": "cascade", "production": {"scores": "scores", "epsilon": 0.1}}
    candidate = only(logs, candidates={"c": {"scores": "scores", "epsilon": 0.09}}, **keywords)
    assert (candidate.verdict, candidate.reasons[0].check) == ("invalid", "production_draws")
    assert f"in place {random_place + 1} of the slate" in candidate.reasons[0].message


def test_a_day_on_which_production_had_another_temperature_is_named():
    rng = np.random.default_rng(0)
    scores, temperature = rng.normal(size=(28_000, 8)), np.repeat([1, 1, 0.7, 1, 1, 1.5, 1], 4000)
    action = (scores / temperature[:, None] + rng.gumbel(size=scores.shape)).argmax(axis=1)
    logs = by_days(pl.DataFrame({"scores": scores, "action": action, "reward": rng.random(28_000)}), 7)
    policy = {"scores": "scores", "temperature": 1}
    candidate = only(logs, time="ts", action="action", production=policy, candidates={"c": policy})
    assert candidate.verdict == "invalid"
    assert "on 2026-06-06" in candidate.reasons[0].message
    assert "1 other day" in candidate.reasons[0].message


def test_an_arm_that_few_users_happened_to_keep_is_no_mismatch():
    """Three hundred unequal users each keep one of ten arms, so some arm often gets a quarter of its share of rows."""
    logs = Cell("sticky_users", STRESSES["sticky_users"], 10_000, 0.0, 100).logs()
    assert "invalid" not in {evaluate(log).candidates["target"].verdict for log in logs}
