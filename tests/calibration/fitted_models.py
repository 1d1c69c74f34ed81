"""What the fitted models gain, on logs whose truth is known: `python -m tests.calibration.fitted_models`."""

import gymnasium
import numpy as np
import polars as pl

import ope
from tests.calibration.scenarios import SCENARIOS

ACTIONS = 4


def greedy(x):
    """[row, action]: mostly the action whose quarter of the range x lies in."""
    return 0.05 + 0.8 * np.eye(ACTIONS)[(x * ACTIONS).astype(int)]


def mean_reward(x, z):
    return (np.sin(6 * x) + 1)[:, None] * (1 + z[:, None]) + np.cos(6 * (x[:, None] - np.arange(ACTIONS) / ACTIONS))


_GRID = (np.arange(4000) + 0.5) / 4000
TRUTH = (greedy(_GRID) * mean_reward(_GRID, np.full(len(_GRID), 0.5))).sum(axis=1).mean()


def contextual(rows, rng):
    """The logger prefers action 0 where z is 1. `noise` bears on nothing."""
    x, z = rng.random(rows), rng.integers(2, size=rows)
    logger = np.array([[0.25] * 4, [0.7, 0.1, 0.1, 0.1]])[z]
    action = (logger.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1).clip(max=ACTIONS - 1)
    taken = np.arange(rows), action
    columns = {"x": x, "z": z, "noise": rng.random(rows), "action": action, "propensity": logger[taken]}
    reward = mean_reward(x, z)[taken] + rng.normal(0, 0.3, rows)
    return pl.DataFrame(columns | {"target": greedy(x)[taken], "reward": reward})


CANDIDATES = {"policy": {"function": lambda batch: greedy(batch["x"].to_numpy()), "returns": "probabilities"}}
CANDIDATES |= {"column": "target"}


def _estimates(result, truth, **labels):
    for name, outcome in result.candidates.items():
        for each in (each for each in outcome.estimates if each.cap is None):
            error = each.value - truth
            covered = None if each.stderr is None else abs(error) <= 1.96 * each.stderr
            yield labels | {"candidate": name, "estimator": each.estimator, "error": error, "covered": covered}


def _table(rows, *keys):
    figures = {"rmse": (pl.col("error") ** 2).mean().sqrt(), "bias": pl.col("error").mean()}
    rows = pl.DataFrame(list(rows), infer_schema_length=None)
    return rows.group_by(*keys, "candidate", "estimator", maintain_order=True).agg(pl.col("covered").mean(), **figures)


def bandit_errors(features, runs, rows=2000):
    def trial(seed):
        logs = contextual(rows, np.random.default_rng(seed))
        return ope.evaluate(logs, action="action", features=features, candidates=CANDIDATES, caps=[])

    return _table(outcome for seed in range(runs) for outcome in _estimates(trial(seed), TRUTH))


def chain_errors(scenario, favourite, runs, episodes=1000):
    """`favourite` is the candidate's probability of action 0."""
    policy = {"always": 0, "epsilon": 2 * (1 - favourite), "actions": 2}
    keywords = {"episode": "episode", "step": "step", "action": "action", "features": ["state"], "caps": []}

    def trial(seed):
        log = SCENARIOS[scenario](episodes, np.random.default_rng(seed))
        result = ope.evaluate(pl.DataFrame(log.columns), candidates={"policy": policy, "column": "target"}, **keywords)
        return _estimates(result, log.candidate_value)

    return _table(outcome for seed in range(runs) for outcome in trial(seed))


POLE = ["position", "speed", "angle", "spin"]


def _pushes_right(angle, spin, epsilon):
    """The chance, for a controller that follows the pole's fall but sometimes acts at random."""
    return epsilon / 2 + (1 - epsilon) * (angle + spin / 2 > 0)


def _balance(epsilon, episodes, seed):
    """Gymnasium's CartPole, in which each step earns 1, up to 500."""
    carts = gymnasium.make_vec("CartPole-v1", episodes, vectorization_mode="vector_entry_point")
    (state, _), rng, upright, steps = carts.reset(seed=seed), np.random.default_rng(seed), np.ones(episodes, bool), []
    for step in range(500):
        action = (rng.random(episodes) < _pushes_right(*state.T[2:], epsilon)).astype(int)
        steps.append(np.c_[np.arange(episodes), np.full(episodes, step), action, state][upright])
        state, _, fell, _, _ = carts.step(action)
        upright &= ~fell
    logs = pl.DataFrame(np.vstack(steps), ["episode", "step", "action", *POLE])
    return logs.with_columns(pl.col("episode", "step", "action").cast(int), reward=1.0)


def cart_pole(epsilon, seed, episodes=1000):
    """A candidate's result on the logs of a production whose epsilon is 0.6, and its value when it is run."""

    def controller(epsilon):
        def probabilities(batch):
            right = _pushes_right(batch["angle"].to_numpy(), batch["spin"].to_numpy(), epsilon)
            return np.c_[1 - right, right]

        return {"function": probabilities, "returns": "probabilities", "features": POLE[2:], "actions": 2}

    keywords = {"episode": "episode", "step": "step", "action": "action", "horizon": 500, "features": POLE, "caps": []}
    policies = {"production": controller(0.6), "candidates": {"new": controller(epsilon)}}
    result = ope.evaluate(_balance(0.6, episodes, seed), **keywords, **policies)
    return result.candidates["new"], len(_balance(epsilon, episodes, seed + 1000)) / episodes


if __name__ == "__main__":
    with pl.Config(tbl_rows=-1, float_precision=4):
        print("The right features", bandit_errors(["x", "z"], 200))
        print("Noise for features", bandit_errors(["noise"], 200))
        print("50 steps", chain_errors("chain_50", 0.6, 200))
    for epsilon in (0, 0.2, 0.45, 0.8):
        trials = [cart_pole(epsilon, seed) for seed in range(5)]
        dm, truth = [outcome.estimate("dm").value for outcome, _ in trials], np.mean([truth for _, truth in trials])
        print(f"CartPole, epsilon {epsilon}: {truth:.0f}; dm {np.mean(dm):.0f}, from {min(dm):.0f} to {max(dm):.0f}")
