"""Scenarios that were written after the rule was fixed, and played no part in choosing it."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from tests.calibration.scenarios import (
    GREEDY,
    LAST,
    MILD,
    SCENARIOS,
    TOP3,
    Log,
    Rng,
    Scenario,
    _bernoulli,
    _solve,
    bandit,
    chain,
    deficient,
)  # fmt: skip

_TASTE, _OLD, _NEW = np.random.default_rng(1).normal(size=(3, 200, 10))
_contextual = partial(bandit, contexts=(1 / 200,) * 200, base=0.3, knob=softmax(_TASTE, axis=1), theta=0.5)


def _greedy(scores: np.ndarray, epsilon: float) -> np.ndarray:
    return epsilon / 10 + (1 - epsilon) * np.eye(10)[scores.argmax(axis=1)]


def drift(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Over a week the base rate doubles, the candidate's edge fades, and the logger comes to favour action 0."""
    day = np.arange(n) * 7 // n
    progress, share = np.linspace(0, 1, 7)[:, None], np.bincount(day, minlength=7)[:, None] / n
    logger = 0.1 - 0.07 * progress + 0.7 * progress * np.eye(10)[0]
    base, knob = 0.2 + 0.2 * progress, (1.5 - progress) * TOP3

    def values(t: float) -> tuple[float, float]:
        return float((share * MILD * (base + t * knob)).sum()), float((share * logger * (base + t * knob)).sum())

    theta = _solve(values, 0.2, lift)
    action = (rng.random((n, 1)) > logger.cumsum(axis=1)[day, :-1]).sum(axis=1)
    columns = {
        "reward": _bernoulli((base + theta * knob)[day, action], rng),
        "propensity": logger[day, action],
        "target": MILD[action],
        "action": action,
        "time": np.datetime64("2026-03-01T12", "us") + day.astype("timedelta64[D]"),
    }
    return Log(columns, *values(theta), floor=0.03, settings={"time": "time"}, policies=(logger[day], MILD))


def modelled(n: int, rng: Rng, lift: float | None = None, *, error: float) -> Log:
    """`greedy_bandit` with a reward model that overrates the candidate's favourite action by `error`."""
    log = SCENARIOS["greedy_bandit"](n, rng, lift)
    means = np.linspace(0.1, 1, 10)
    model = means + LAST * (error + (log.candidate_value - GREEDY @ means) / GREEDY[9])
    predictions = {"q_logged": model[log.columns["action"]], "v_target": np.full(n, GREEDY @ model)}
    return replace(log, columns=log.columns | predictions)


def cost(n: int, rng: Rng, lift: float | None = None, *, scenario: Scenario) -> Log:
    """The reward is to be minimised, and `lift` is the share of it that the candidate saves."""
    return replace(scenario(n, rng, lift and -lift), settings={"goal": "minimize"})


def returning_users(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Each user has about ten episodes of five steps, and a lasting like or dislike of the candidate's action."""
    theta = _solve(lambda t: (5 * (0.4 + 0.7 * t), 5 * (0.4 + 0.5 * t)), 0.2, lift)
    users = max(n // 10, 1)
    user, action = np.repeat(rng.integers(users, size=n), 5), rng.integers(2, size=5 * n)
    columns = {
        "reward": _bernoulli(0.4 + action * (theta + rng.choice([-0.15, 0.15], users)[user]), rng),
        "propensity": np.full(5 * n, 0.5),
        "target": 0.3 + 0.4 * action,
        "action": action,
        "user": user,
        "episode": np.repeat(np.arange(n), 5),
        "step": np.tile(np.arange(5), n),
    }
    return Log(
        columns,
        5 * (0.4 + 0.7 * theta),
        5 * (0.4 + 0.5 * theta),
        floor=0.5,
        policies=(np.full(2, 0.5), np.array([0.3, 0.7])),
    )


FURTHER: dict[str, Scenario] = {
    "contextual_softmax": partial(_contextual, logger=softmax(_OLD, axis=1), candidate=softmax(_TASTE + _NEW, axis=1)),
    "contextual_greedy": partial(_contextual, logger=_greedy(_OLD, 0.2), candidate=_greedy(_TASTE + _NEW, 0)),
    "drift": drift,
    "discounted": partial(chain, horizon=25, logger=0.5, candidate=0.65, discount=0.8),
    "returning_users": returning_users,
    "good_model": partial(modelled, error=0.0),
    "bad_model": partial(modelled, error=0.5),
    "cost": partial(cost, scenario=partial(bandit, base=0.3, knob=TOP3, theta=-0.2)),
    "cost_rare": partial(cost, scenario=partial(bandit, candidate=GREEDY, base=0.01, knob=LAST, theta=-0.004)),
    "cost_deficient": partial(cost, scenario=partial(deficient, mass=0.05, pays=1.0)),
}
