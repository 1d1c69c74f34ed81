import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.episode_verdicts import trials, world_of
from tests.episodes import declared

KEYS = {"episode": "episode", "step": "step", "action": "action"}


def mazes(stuck_share, seed=0):
    """Each step costs 1. Where the candidate is stuck it walks into the wall until it is cut off."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(10_000):
        place, step, stuck = 0, 0, rng.random() < stuck_share
        while place < 4:
            action = int(rng.random() < 0.7)
            rows.append((episode, step, action, int(not stuck), -1.0))
            place, step = max(0, place + 2 * action - 1), step + 1
    return pl.DataFrame(rows, schema=["episode", "step", "action", "choice", "reward"], orient="row")


def walk(logs, **limits):
    policies = {"production": {"probabilities": {0: 0.3, 1: 0.7}}, "candidates": {"c": {"choice": "choice"}}}
    return ope.evaluate(logs, **KEYS, **policies, **limits).candidates["c"]


def checks(candidate):
    return [reason.check for reason in candidate.reasons]


def test_steps_that_cost_hold_until_the_horizon_is_declared():
    logs = mazes(0)
    assert checks(walk(logs, reward_range=[-1, 0])) == ["horizon"]
    assert walk(logs, reward_range=[-1, 0], horizon=500).verdict == "launch"
    assert walk(logs, return_range=[-500, 0]).verdict == "launch"


@pytest.mark.parametrize("limits", [{}, {"horizon": 500}, {"return_range": [-500, 0]}])
def test_a_policy_that_gets_stuck_once_in_fifty_does_not_launch(limits):
    candidate = walk(mazes(0.02), reward_range=[-1, 0], **limits)
    assert candidate.verdict == "hold"
    if limits:
        assert candidate.lower <= 0.98 * -4 + 0.02 * -500
        assert "return_range" in checks(candidate)


def test_episodes_of_one_length_need_no_horizon():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=6000)
    steps = {"episode": np.arange(2000).repeat(3), "step": np.tile([0, 1, 2], 2000), "action": action}
    logs = pl.DataFrame(steps | {"reward": action - 1.0, "propensity": 0.5, "target": 0.2 + 0.6 * action})
    assert ope.evaluate(logs, **KEYS, reward_range=[-1, 0]).candidates["target"].verdict == "launch"


@pytest.mark.parametrize(
    ("limit", "message"),
    [({"horizon": 2}, "declared horizon of 2 steps"), ({"return_range": [0, 2.5]}, r"return_range \[0, 2.5\].*row 3")],
)
def test_an_episode_beyond_a_declared_limit_is_never_set_aside(limit, message):
    logs = pl.DataFrame({"episode": [1, 1, 2, 2, 2], "step": [1, 2, 1, 2, 3], "reward": 1.0, "action": 0})
    with pytest.raises(ope.InputError, match=message):
        ope.evaluate(logs.with_columns(target=0.5), propensity=0.5, max_bad_fraction=0.9, **KEYS, **limit)


def test_no_figure_leaves_the_return_range():
    """Forty short games, of which the candidate would have played the won ones far more often."""
    won = np.arange(40).repeat(2) % 4 == 0
    steps = {"episode": np.arange(40).repeat(2), "step": np.tile([0, 1], 40), "action": won * 1}
    logs = pl.DataFrame(steps | {"reward": won * np.tile([0, 1], 40), "propensity": 0.25, "target": 0.6 * won + 0.05})
    candidate = ope.evaluate(logs, **KEYS, return_range=[0, 1]).candidates["target"]
    assert candidate.estimate("pdis").value > 1
    assert 0 <= candidate.bound_lower <= candidate.lower <= candidate.value <= candidate.upper <= 1
    assert candidate.bound_upper == 1


@pytest.mark.parametrize("factor", [0.7, 1.2])
def test_bounds_on_a_sparse_reward_are_near_those_of_a_paired_test(factor):
    outcomes = list(trials("FrozenLake", [world_of("FrozenLake").epsilon_greedy(0.2 * factor)], 5, 2000))
    assert {trial.verdict for trial in outcomes} == {"launch" if factor < 1 else "reject"}
    assert np.median([trial.reach for trial in outcomes]) < 1.5


def test_taxi_rejects_a_loss_and_names_what_holds_a_gain():
    policies = [world_of("Taxi").epsilon_greedy(epsilon) for epsilon in (0.24, 0.36)]
    gain, loss = trials("Taxi", policies, 1, 1000)
    assert (gain.verdict, gain.names_the_range, loss.verdict) == ("hold", True, "reject")


def test_the_interval_of_a_far_better_policy_reaches_the_top_of_the_return_range():
    """The greedy policy wins five times as often as production, and the logs show hardly any of its episodes."""
    world, rng = world_of("FrozenLake"), np.random.default_rng(0)
    production, greedy = world.epsilon_greedy(0.3), world.epsilon_greedy(0)
    keys = {"production": declared(production), "candidates": {"c": declared(greedy)}, "return_range": [0, 1]}
    for _ in range(8):
        candidate = ope.evaluate(world.draw(production, 2000, rng), **KEYS, **keys).candidates["c"]
        assert candidate.lower < world.value(greedy) < candidate.upper
