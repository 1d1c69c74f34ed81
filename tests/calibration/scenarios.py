"""Logged-data generators whose true policy values are known exactly.

    log = SCENARIOS["rare_clicks"](10_000, np.random.default_rng(0))
    tie = SCENARIOS["rare_clicks"](10_000, np.random.default_rng(0), lift=0.0)

``n`` counts rows for bandits and episodes for chains. Every mean reward has the form
``base + theta * knob``. With ``lift=None`` theta takes the scenario's default; otherwise it is
solved so that ``candidate_value == (1 + lift) * logger_value``. The policies never change.
Values are per row for bandits and per episode for chains.

To add a scenario, write a function of ``(n, rng, lift)`` that returns a ``Log``. Columns named ``action``, ``user``,
``episode``, ``step``, ``slate``, ``position``, ``q_logged`` and ``v_target`` are declared as such; any other keyword
of ``ope.evaluate`` goes in ``settings``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rng = np.random.Generator


@dataclass(frozen=True)
class Log:
    """One simulated log and the truth behind it."""

    columns: dict[str, NDArray[Any]]  # reward, propensity, target and any others
    candidate_value: float
    logger_value: float
    reward_bounds: tuple[float, float] | None = (0.0, 1.0)  # per row; None if unbounded
    floor: float | None = None  # the least probability that the logger gives any action, if there is one
    settings: dict[str, Any] = field(default_factory=dict)
    policies: tuple[Floats, Floats] | None = None  # production's and the candidate's probabilities, as [row, action]

    def with_production(self) -> Log:
        """As a user would declare it who has both policies' probabilities of every action."""
        rows = len(self.columns["reward"])
        lists = (np.ascontiguousarray(np.broadcast_to(table, (rows, table.shape[-1]))) for table in self.policies)
        declared = {"production": {"probabilities": "old"}, "candidates": {"target": {"probabilities": "new"}}}
        columns = self.columns | dict(zip(("old", "new"), lists, strict=True))
        return replace(self, columns=columns, settings=self.settings | declared)

    @property
    def keywords(self) -> dict[str, Any]:
        """What a user would tell `ope.evaluate` of this log."""
        roles = ("action", "user", "episode", "step", "slate", "position", "q_logged", "v_target")
        return (
            {role: role for role in roles if role in self.columns}
            | {"reward_range": self.reward_bounds}
            | self.settings
        )


class ImpossibleLift(ValueError):
    pass


class Scenario(Protocol):
    def __call__(self, n: int, rng: Rng, lift: float | None = None) -> Log: ...


def _solve(values: Callable[[float], tuple[float, float]], default: float, lift: float | None) -> float:
    """Theta giving the relative lift; ``values(theta)`` is (candidate, logger), linear in theta."""
    if lift is None:
        return default
    gap0, gap1 = (c - (1 + lift) * b for c, b in (values(0.0), values(1.0)))
    return gap0 / (gap0 - gap1)


def _bernoulli(mean: Floats, rng: Rng) -> Floats:
    if mean.min() < -1e-12 or mean.max() > 1 + 1e-12:
        raise ImpossibleLift("this lift needs a success probability outside [0, 1]")
    return (rng.random(mean.size) < mean).astype(np.float64)


def _gaussian(mean: Floats, rng: Rng) -> Floats:
    return (mean + rng.normal(0, 0.1, mean.size).clip(-0.4, 0.4)).round(12)  # 0.1 - 0.4 is below -0.3


def _lognormal_spend(mean: Floats, rng: Rng) -> Floats:
    return _bernoulli(mean / 50, rng) * 50 * rng.lognormal(-(1.5**2) / 2, 1.5, mean.size)


def _pareto_spend(mean: Floats, rng: Rng) -> Floats:
    return _bernoulli(mean / 50, rng) * 50 / 3 * (1 + rng.pareto(1.5, mean.size))


UNIFORM = np.full(10, 0.1)
LAST = np.eye(10)[9]
TOP3 = (np.arange(10) >= 7).astype(np.float64)
GREEDY = 0.01 + 0.9 * LAST
MILD = np.where(TOP3 == 1, 0.2, 0.4 / 7)


def bandit(
    n: int,
    rng: Rng,
    lift: float | None = None,
    *,
    base: Floats | float,
    knob: Floats,
    theta: float,
    candidate: Floats = MILD,
    logger: Floats = UNIFORM,
    logged: Floats | None = None,
    contexts: tuple[float, ...] = (1.0,),
    draw: Callable[[Floats, Rng], Floats] = _bernoulli,
    bounds: tuple[float, float] | None = (0.0, 1.0),
) -> Log:
    """Tabular bandit; tables broadcast to (context, action). ``logged`` is what the log claims."""
    share = np.array(contexts)[:, None]
    claimed = logger if logged is None else logged
    mu, pi, p, q0, dq = (
        np.broadcast_to(x, (len(contexts), 10)).ravel() for x in (logger, candidate, claimed, base, knob)
    )
    mass = np.repeat(share, 10)

    def values(t: float) -> tuple[float, float]:
        return float(mass * pi @ (q0 + t * dq)), float(mass * mu @ (q0 + t * dq))

    theta = _solve(values, theta, lift)
    cell = rng.choice(mu.size, n, p=mass * mu)
    columns = {
        "reward": draw((q0 + theta * dq)[cell], rng),
        "propensity": p[cell],
        "target": pi[cell],
        "action": cell % 10,
    }
    policies = tuple(table.reshape(-1, 10)[cell // 10] for table in (p, pi))
    return Log(columns, *values(theta), bounds, float(p.min()) or None, policies=policies)


def deficient(n: int, rng: Rng, lift: float | None = None, *, mass: float, pays: float = 0.0) -> Log:
    """The candidate gives ``mass`` to action 0, which has mean ``pays`` and is never logged."""
    seen = (np.arange(10) > 0).astype(np.float64)
    candidate = np.where(seen == 1, (1 - mass) * np.where(TOP3 == 1, 0.8 / 3, 0.2 / 6), mass)
    base = np.where(seen == 1, 0.2, pays)
    return bandit(n, rng, lift, logger=seen / 9, candidate=candidate, base=base, knob=TOP3, theta=0.3)


def tiny_epsilon(n: int, rng: Rng, lift: float | None = None, *, theta: float, epsilon: float = 1e-3) -> Log:
    """The logger is greedy on action 0; the candidate plays action 1 in the poorer 10% of contexts."""
    knob = np.zeros((2, 10))
    knob[1, 1] = 1.0
    return bandit(
        n, rng, lift,
        contexts=(0.9, 0.1),
        logger=epsilon / 10 + (1 - epsilon) * np.eye(10)[0],
        candidate=np.eye(10)[:2],
        base=np.array([[0.5], [0.2]]), knob=knob, theta=theta,
    )  # fmt: skip


def lognormal(n: int, rng: Rng, lift: float | None = None, *, sigma: float) -> Log:
    """z is N(0, 1) under the logger and N(sigma, 1) under the candidate; the far tail pays badly."""

    def above(x: float) -> float:
        return math.erfc(x / math.sqrt(2)) / 2

    def values(t: float) -> tuple[float, float]:
        candidate, logger = (0.3 + t * above(-m) - 0.25 * above(sigma + 0.5 - m) for m in (sigma, 0.0))
        return candidate, logger

    theta = _solve(values, 0.4, lift)
    z = rng.standard_normal(n)
    weight = np.exp(sigma * z - sigma**2 / 2)
    propensity = 0.5 / np.maximum(weight, 1.0)
    reward = _bernoulli(0.3 + theta * (z > 0) - 0.25 * (z > sigma + 0.5), rng)
    return Log({"reward": reward, "propensity": propensity, "target": weight * propensity}, *values(theta))


def repeated_users(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Users bring Geometric(mean 20) rows, their own base rate and their own taste for actions 7-9."""

    def values(t: float) -> tuple[float, float]:
        return 0.4 + 0.6 * t, 0.4 + 0.3 * t

    theta = _solve(values, 0.15, lift)
    user = np.cumsum(rng.random(n) < 1 / 20)
    user -= user[0]
    rate = rng.choice([0.25, 0.55], user[-1] + 1)[user]
    taste = rng.choice([-0.2, 0.2], user[-1] + 1)[user]
    action = rng.integers(10, size=n)
    columns = {
        "reward": _bernoulli(rate + TOP3[action] * (theta + taste), rng),
        "propensity": UNIFORM[action],
        "target": MILD[action],
        "action": action,
        "user": user,
    }
    return Log(columns, *values(theta), floor=0.1, policies=(UNIFORM, MILD))


def chain(
    n: int,
    rng: Rng,
    lift: float | None = None,
    *,
    horizon: int,
    logger: float,
    candidate: float,
    others: int = 1,
    stop: tuple[float, float] = (0.0, 0.0),
    discount: float = 1.0,
) -> Log:
    """Walk on states 0-4 from state 2. Action 0 moves up with probability 0.9; all else moves down.

    ``logger`` and ``candidate`` are P(action 0); ``others`` identical actions share the rest.
    Reward is Bernoulli(0.3 + 0.2 [action 0] + theta * state / 4). After a step the episode ends
    with probability ``stop[0]`` (action 0) or ``stop[1]`` (any other).
    """
    states = np.arange(5)
    up, down = np.eye(5)[np.minimum(states + 1, 4)], np.eye(5)[np.maximum(states - 1, 0)]

    def value(p: float, t: float) -> float:
        move = p * (1 - stop[0]) * (0.9 * up + 0.1 * down) + (1 - p) * (1 - stop[1]) * down
        to_go = np.zeros(5)
        for _ in range(horizon):
            to_go = 0.3 + 0.2 * p + t * states / 4 + discount * move @ to_go
        return float(to_go[2])

    def values(t: float) -> tuple[float, float]:
        return value(candidate, t), value(logger, t)

    theta = _solve(values, 0.3, lift)
    favourite = rng.random((horizon, n)) < logger
    moves = np.where(favourite & (rng.random((horizon, n)) < 0.9), 1, -1)
    state = np.full((horizon, n), 2)
    for step in range(1, horizon):
        state[step] = np.clip(state[step - 1] + moves[step - 1], 0, 4)
    alive = np.ones((horizon, n), dtype=bool)
    if any(stop):
        goes_on = rng.random((horizon, n)) >= np.where(favourite, *stop)
        alive[1:] = np.logical_and.accumulate(goes_on[:-1])
    episode, steps = np.nonzero(alive.T)
    fav, visited = favourite.T[alive.T], state.T[alive.T]
    columns = {
        "reward": _bernoulli(0.3 + 0.2 * fav + theta * visited / 4, rng),
        "propensity": np.where(fav, logger, (1 - logger) / others),
        "target": np.where(fav, candidate, (1 - candidate) / others),
        "action": np.where(fav, 0, rng.integers(1, others + 1, fav.size)),
        "episode": episode,
        "step": steps,
        "state": visited,
    }
    floor = min(logger, (1 - logger) / others)
    policies = tuple(np.r_[first, np.full(others, (1 - first) / others)] for first in (logger, candidate))
    return Log(columns, *values(theta), floor=floor, settings={"discount": discount}, policies=policies)


_revenue = partial(bandit, base=2.5, knob=TOP3, theta=1.0, bounds=None)

SCENARIOS: dict[str, Scenario] = {
    "easy": partial(bandit, base=0.3, knob=TOP3, theta=0.2),
    "greedy_bandit": partial(
        bandit, candidate=GREEDY, base=np.linspace(0.1, 1, 10), knob=LAST, theta=0.0,
        draw=_gaussian, bounds=(-0.3, 1.4),
    ),
    "rare_clicks": partial(bandit, candidate=GREEDY, base=0.005, knob=LAST, theta=0.001),
    "tiny_epsilon": partial(tiny_epsilon, theta=-0.15),
    "tiny_epsilon_good": partial(tiny_epsilon, theta=0.7),
    "lognormal_1": partial(lognormal, sigma=1.0),
    "lognormal_2.5": partial(lognormal, sigma=2.5),
    "deficient_5": partial(deficient, mass=0.05),
    "deficient_30": partial(deficient, mass=0.30),
    "deficient_30_good": partial(deficient, mass=0.30, pays=0.8),
    "revenue_lognormal": partial(_revenue, draw=_lognormal_spend),
    "revenue_pareto": partial(_revenue, draw=_pareto_spend),
    "repeated_users": repeated_users,
    "chain_10": partial(chain, horizon=10, logger=0.5, candidate=0.6),
    "chain_20": partial(chain, horizon=20, logger=0.1, candidate=0.91, others=9),
    "chain_50": partial(chain, horizon=50, logger=0.5, candidate=0.6),
    "variable_length": partial(chain, horizon=30, logger=0.5, candidate=0.7, stop=(0.15, 0.08)),
}  # fmt: skip

# Wrong propensities: 10% too small everywhere, and wrong in a way that keeps E[w] = 1.
MISLOGGED: dict[str, Scenario] = {
    "mislogged_scale": partial(bandit, logged=0.9 * UNIFORM, base=0.3, knob=TOP3, theta=0.2),
    "mislogged_hidden": partial(
        bandit, logger=np.array([0.1] * 7 + [0.02, 0.08, 0.2]), logged=UNIFORM,
        base=np.array([0.3] * 7 + [0.1, 0.3, 0.5]), knob=TOP3, theta=0.2,
    ),
}  # fmt: skip
