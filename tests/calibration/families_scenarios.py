"""Logs with exact truth for each estimator family: where its assumption holds, and where it fails.

Each failure is built to flatter the candidate, and its config declares the assumption all the same.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import binom

from tests.calibration.scenarios import (
    GREEDY,
    LAST,
    MILD,
    TOP3,
    UNIFORM,
    Floats,
    Log,
    Rng,
    Scenario,
    _bernoulli,
    _solve,
    chain,
)

SLATES = np.array(list(product(range(4), repeat=3)))  # [slate, position]
GOOD = (SLATES == 0).astype(np.float64)
ABOVE, BELOW = np.c_[np.zeros(64), GOOD[:, :2]], np.c_[GOOD[:, 1:], np.zeros(64)]  # whether that neighbour is good
ASSUMED = {
    "whole": [],
    "cascade": ["top_down"],
    "independent": ["independent_positions"],
    "pseudo_inverse": ["additive_rewards", "independent_draws"],
}


def slates(n: int, rng: Rng, lift=None, *, weighting: str, side: Floats | float, copied: float = 0.0) -> Log:
    """Three positions of four items; the candidate shows item 0 with probability 0.6 at each, the logger with 0.25.

    A position pays 0.4 + theta [item 0] + `side`. With probability `copied`, the logger's second item is its first.
    """
    target = np.where(GOOD, 0.6, 0.4 / 3)
    logger = (1 - copied) / 64 + copied * (SLATES[:, 0] == SLATES[:, 1]) / 16

    def values(theta):
        pays = (0.4 + theta * GOOD + side).sum(axis=1)
        return float(target.prod(axis=1) @ pays), float(logger @ pays)

    theta, shown = _solve(values, 0.2, lift), rng.choice(64, n, p=logger)
    columns = {
        "slate": np.arange(n).repeat(3),
        "position": np.tile(np.arange(3), n),
        "reward": _bernoulli((0.4 + theta * GOOD + side)[shown].ravel(), rng),
        "propensity": np.full(3 * n, 0.25),
        "target": target[shown].ravel(),
    }
    return Log(columns, *values(theta), settings={"weighting": weighting, "assume": ASSUMED[weighting]})


def continuous(n: int, rng: Rng, lift=None, *, max_slope: float) -> Log:
    """Actions are uniform on [0, 1]. The candidate's, 0.5, lies at the bottom of a notch of slope 1, so smoothing adds
    exactly the most that this slope allows."""

    def values(theta):
        return 0.4, 0.4 + 0.09 - 0.16 * theta

    theta, action = _solve(values, 1.0, lift), rng.random(n)
    distance = np.abs(action - 0.5)
    columns = {
        "action": action,
        "reward": _bernoulli(0.4 + distance.clip(max=0.1) - theta * (distance - 0.1).clip(0), rng),
        "propensity": np.ones(n),
        "target": np.full(n, 0.5),
    }
    return Log(columns, *values(theta), settings={"kernel": "epanechnikov", "bandwidth": 0.1, "max_slope": max_slope})


def categories(n: int, rng: Rng, lift=None, *, direct: float) -> Log:
    """Ten categories of 1,000 items. The candidate takes a category's first item, which pays `direct` more."""

    def values(theta):
        return 0.3 + 0.6 * theta + direct, 0.3 + 0.3 * theta + direct / 1000

    theta, action = _solve(values, 0.2, lift), rng.integers(10_000, size=n)
    category, item = np.divmod(action, 1000)
    columns = {
        "action": action,
        "category": category,
        "reward": _bernoulli(0.3 + theta * TOP3[category] + direct * (item == 0), rng),
        "propensity": UNIFORM[category],
        "target": MILD[category],
    }
    return Log(columns, *values(theta), settings={"embedding": "category", "assume": ["no_direct_effect"]})


def two_loggers(n: int, rng: Rng, lift=None, *, second: Floats = MILD, production: float = 0.5) -> Log:
    """A uniform logger and a second one log half each. The policy to beat is the second with weight `production`."""
    candidate, loggers = (GREEDY + UNIFORM) / 2, np.array([UNIFORM, second])

    def values(theta):
        pays = 0.3 + 0.2 * TOP3 + theta * LAST
        return float(candidate @ pays), float([1 - production, production] @ loggers @ pays)

    theta, logger = _solve(values, 0.2, lift), np.arange(n) % 2
    action = np.where(logger, rng.choice(10, n, p=second), rng.integers(10, size=n))
    columns = {
        "logger": logger,
        "reward": _bernoulli((0.3 + 0.2 * TOP3 + theta * LAST)[action], rng),
        "propensity": loggers[logger, action],
        "mixture": loggers.mean(axis=0)[action],
        "target": candidate[action],
    }
    settings = {"logger": "logger", "mixture_propensity": "mixture", "assume": ["mixed_baseline"]}
    return Log(columns, *values(theta), settings=settings)


# A family that may decide, and whether its assumption holds.
DECIDING: dict[tuple[str, bool], Scenario] = {
    ("whole", True): partial(slates, weighting="whole", side=-0.2 * BELOW - 0.2 * ABOVE * GOOD),
    ("cascade", True): partial(slates, weighting="cascade", side=-0.2 * ABOVE),
    ("cascade", False): partial(slates, weighting="cascade", side=-0.2 * BELOW),
    ("independent", True): partial(slates, weighting="independent", side=0.0),
    ("independent", False): partial(slates, weighting="independent", side=-0.2 * ABOVE),
    ("pseudo_inverse", True): partial(slates, weighting="pseudo_inverse", side=-0.2 * BELOW),
    ("pseudo_inverse", False): partial(slates, weighting="pseudo_inverse", side=-0.5 * ABOVE * GOOD),
    ("pseudo_inverse, linked draws", False): partial(
        slates, weighting="pseudo_inverse", side=GOOD * [0.5, 0.5, 0], copied=0.8
    ),
    ("kernel", True): partial(continuous, max_slope=1.0),
    ("kernel", False): partial(continuous, max_slope=0.1),
    ("embedding", True): partial(categories, direct=0.0),
    ("embedding", False): partial(categories, direct=-0.05),
    ("loggers", True): two_loggers,
    ("loggers", False): partial(two_loggers, production=1.0),
}


def modelled(n: int, rng: Rng, *, right: bool) -> Log:
    """Weights reach 9.1. The reward model is the truth, or a constant."""
    pays, action = 0.3 + 0.3 * LAST, rng.integers(10, size=n)
    model = pays if right else np.full(10, 0.33)
    columns = {
        "reward": _bernoulli(pays[action], rng),
        "propensity": UNIFORM[action],
        "target": GREEDY[action],
        "q_logged": model[action],
        "v_target": np.full(n, GREEDY @ model),
    }
    lambdas = {"switch": [5], "shrinkage": [100], "sub_gaussian": [0.01], "log_smoothing": [0.01]}
    return Log(columns, float(GREEDY @ pays), float(UNIFORM @ pays), settings=lambdas)


def walk(n: int, rng: Rng, *, markov: bool) -> Log:
    """The walk of `chain`, with its state known, or known only as odd or even."""
    log = chain(n // 10, rng, horizon=20, logger=0.5, candidate=0.7)
    seen = log.columns["state"] % (5 if markov else 2)
    return replace(log, columns=log.columns | {"state": seen}, settings={"markov_state": "state"})


def risky(n: int, rng: Rng, *, supported: bool) -> Log:
    """Returns are Binomial(10, p), and action 0 is poor. The candidate's value here is its CVaR at 0.25."""
    chance, logger = np.r_[0.1, np.linspace(0.4, 0.7, 9)], UNIFORM if supported else np.r_[0, np.full(9, 1 / 9)]
    below = (binom.cdf(np.arange(11)[:, None], 10, chance) @ MILD).clip(max=0.25)
    action = rng.choice(10, n, p=logger)
    columns = {"reward": rng.binomial(10, chance[action]), "propensity": logger[action], "target": MILD[action]}
    return Log(
        columns, float(np.diff(below, prepend=0) @ np.arange(11) / 0.25), np.nan, (0, 10), None, {"risk": [0.25]}
    )


_TAMED = ("switch_dr", "shrinkage_dr", "sub_gaussian_dr", "sub_gaussian_ips", "log_smoothing_ips")
_POOLED = ("weighted_ips", "balanced_ips")

# Figures that are only reported: the case, its logs and the estimators to measure there.
REPORTED: dict[str, tuple[Callable[[int, Rng], Log], tuple[str, ...]]] = {
    "right model": (partial(modelled, right=True), _TAMED),
    "wrong model": (partial(modelled, right=False), _TAMED[:3]),
    "both loggers explore": (two_loggers, _POOLED),
    "one logger never explores": (partial(two_loggers, second=np.eye(10)[0]), _POOLED),
    "Markov state": (partial(walk, markov=True), ("state_ips",)),
    "hidden state": (partial(walk, markov=False), ("state_ips",)),
    "full support": (partial(risky, supported=True), ("cvar",)),
    "worst action never logged": (partial(risky, supported=False), ("cvar",)),
}
