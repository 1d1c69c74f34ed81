"""Scenarios aimed at the rule's weak points. They were in view while the rule was chosen."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.calibration.scenarios import (
    GREEDY,
    MILD,
    SCENARIOS,
    TOP3,
    UNIFORM,
    Floats,
    ImpossibleLift,
    Log,
    Rng,
    Scenario,
    _bernoulli,
    _solve,
    bandit,
    tiny_epsilon,
)  # fmt: skip


def _steady(mean: Floats, rng: Rng) -> Floats:
    if mean.max() > 0.98:
        raise ImpossibleLift("this lift needs rewards above 1")
    return mean + rng.uniform(-0.02, 0.02, mean.size)


def near_constant(n: int, rng: Rng, lift: float | None = None, *, mass: float) -> Log:
    """Logged actions all pay about 0.8, and the candidate gives `mass` to an unlogged one that pays nothing."""
    seen = (np.arange(10) > 0).astype(np.float64)
    candidate = np.where(seen == 1, (1 - mass) * np.where(TOP3 == 1, 0.8 / 3, 0.2 / 6), mass)
    log = bandit(n, rng, lift, logger=seen / 9, candidate=candidate, base=0.8 * seen, knob=TOP3, theta=0, draw=_steady)
    return log if mass else replace(log, floor=1 / 9)


def few_users(n: int, rng: Rng, lift: float | None = None, *, users: int, skew: float = 0) -> Log:
    """One user in twenty hates what the candidate prefers. The k-th user's traffic is in proportion to k^-skew."""
    theta = _solve(lambda t: (0.6 + 0.6 * (t - 0.03), 0.6 + 0.3 * (t - 0.03)), 0.2, lift)
    traffic = np.arange(1.0, users + 1) ** -skew
    user, action = rng.choice(users, n, p=traffic / traffic.sum()), rng.integers(10, size=n)
    taste = np.where(rng.random(users) < 0.05, -0.6, 0)[user]
    reward = _bernoulli(0.6 + TOP3[action] * (theta + taste), rng)
    columns = {"reward": reward, "propensity": UNIFORM[action], "target": MILD[action], "action": action}
    ids = rng.integers(2**40, size=users)
    return Log(
        columns | {"user": ids[user]},
        0.6 + 0.6 * (theta - 0.03),
        0.6 + 0.3 * (theta - 0.03),
        floor=0.1,
        policies=(UNIFORM, MILD),
    )


def sticky_users(n: int, rng: Rng, lift: float | None = None, *, users: int) -> Log:
    """Each user keeps one action throughout, as in an A/B test, and the k-th has traffic in proportion to 1 / k."""
    theta = _solve(lambda t: (0.3 + 0.6 * t, 0.3 + 0.3 * t), 0.2, lift)
    traffic = 1 / np.arange(1.0, users + 1)
    user = rng.choice(users, n, p=traffic / traffic.sum())
    action = rng.integers(10, size=users)[user]
    reward = _bernoulli(0.3 + theta * TOP3[action], rng)
    columns = {"reward": reward, "propensity": UNIFORM[action], "target": MILD[action], "action": action, "user": user}
    return Log(columns, 0.3 + 0.6 * theta, 0.3 + 0.3 * theta, floor=0.1, policies=(UNIFORM, MILD))


def hidden_path(n: int, rng: Rng, lift: float | None = None, *, horizon: int = 12) -> Log:
    """The logger tosses a coin. In a tenth of episodes the candidate always takes action 1, and a run of 1s from the
    start earns nothing at the last two steps; in the rest it leans to action 1, which pays theta more."""
    dead = 0.5 ** np.arange(horizon - 1, horizon + 1)

    def values(t: float) -> tuple[float, float]:
        candidate = horizon * (0.5 + 0.9 * 0.55 * t) - 0.1 * 0.5 * 2
        return candidate, horizon * (0.5 + 0.9 * 0.5 * t) - 0.1 * 0.5 * dead.sum()

    theta = _solve(values, 0.3, lift)
    special, action = rng.random((n, 1)) < 0.1, rng.integers(2, size=(n, horizon))
    lost = special & (action.cumprod(axis=1) == 1) & (np.arange(horizon) >= horizon - 2)
    columns = {
        "reward": _bernoulli(np.where(lost, 0, 0.5 + theta * action * ~special).ravel(), rng),
        "propensity": np.full(n * horizon, 0.5),
        "target": np.where(special, action, 0.45 + 0.1 * action).ravel(),
        "action": action.ravel(),
        "episode": np.repeat(np.arange(n), horizon),
        "step": np.tile(np.arange(horizon), n),
    }
    candidate = np.where(special.repeat(horizon)[:, None], [0, 1.0], [0.45, 0.55])
    return Log(columns, *values(theta), floor=0.5, policies=(np.full(2, 0.5), candidate))


def offset(n: int, rng: Rng, lift: float | None = None) -> Log:
    """`easy`, with a million added to every reward. `lift` is relative to the value before that."""
    log = SCENARIOS["easy"](n, rng, lift)
    columns = log.columns | {"reward": log.columns["reward"] + 1e6}
    return Log(
        columns, log.candidate_value + 1e6, log.logger_value + 1e6, (1e6, 1e6 + 1), log.floor, policies=log.policies
    )


def rare_cost(n: int, rng: Rng, lift: float | None = None, *, events: float, candidate: Floats) -> Log:
    """So many costly events are expected in the whole log. `lift` is the share of them that the candidate saves."""
    log = bandit(n, rng, lift and -lift, candidate=candidate, base=events / n, knob=TOP3, theta=-0.3 * events / n)
    return replace(log, settings={"goal": "minimize"})


def rare_failure(n: int, rng: Rng, lift: float | None = None, *, events: float) -> Log:
    """The same events, seen as a success rate near 1."""
    return bandit(n, rng, lift, candidate=GREEDY, base=1 - events / n, knob=TOP3, theta=0.3 * events / n)


def false_floor(n: int, rng: Rng, lift: float | None = None, *, scenario: str) -> Log:
    """Support is missing, but the least logged propensity is declared as a floor, which no row contradicts."""
    log = SCENARIOS[scenario](n, rng, lift)
    return replace(log, floor=float(log.columns["propensity"].min()))


STRESSES: dict[str, Scenario] = {
    "near_constant_0": partial(near_constant, mass=0.0),
    "near_constant_1": partial(near_constant, mass=0.01),
    "near_constant_3": partial(near_constant, mass=0.03),
    "near_constant_10": partial(near_constant, mass=0.10),
    "high_base_rate": partial(bandit, base=0.8, knob=TOP3, theta=0.1),
    "small_epsilon": partial(tiny_epsilon, theta=-0.15, epsilon=0.05),
    "users_20": partial(few_users, users=20),
    "users_unequal": partial(few_users, users=2000, skew=1.2),
    "sticky_users": partial(sticky_users, users=300),
    "hidden_path": hidden_path,
    "rare_cost_20": partial(rare_cost, events=20, candidate=MILD),
    "rare_cost_200": partial(rare_cost, events=200, candidate=GREEDY),
    "rare_failure_50": partial(rare_failure, events=50),
    "offset_million": offset,
}

FALSE_FLOORS: dict[str, Scenario] = {
    f"{name}, false floor": partial(false_floor, scenario=name)
    for name in ("deficient_5", "deficient_30", "lognormal_2.5")
}
