"""How many rows a verdict takes in worlds like production's, against the best test and against an A/B test."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

import ope
from tests.calibration.trials import seeded
from tests.worlds import CONTEXTS, USUAL_LIFT, WORLDS, World

Z_LEVEL, Z_POWER = NormalDist().inv_cdf(0.95), NormalDist().inv_cdf(0.8)
USERS = 200_000
ACTIVITY = np.arange(1, USERS + 1) ** -0.8  # The largest user has 1.9% of the rows.
SOFTMAX = {
    "production": {"scores": "production_scores", "temperature": 1},
    "candidates": {"new": {"scores": "candidate_scores", "temperature": 1}},
}


def keywords(world: World, **more) -> dict:
    return SOFTMAX | {"action": "action", "reward_range": world.range, "goal": world.goal, "caps": []} | more


def draw(world: World, rows: int, rng, users: bool = False, sticky: bool = False) -> pl.DataFrame:
    """With `users`, each keeps one context, drawn afresh for each log; if `sticky`, one action too."""
    user = rng.choice(USERS, rows, p=ACTIVITY / ACTIVITY.sum()) if users else np.arange(rows)
    context = rng.integers(CONTEXTS, size=user.max() + 1)[user]
    luck = rng.random(user.max() + 1)[user] if sticky else rng.random(rows)
    limits = (world.production.cumsum(axis=1) + np.arange(CONTEXTS)[:, None]).ravel()
    cell = limits.searchsorted(context + luck * (1 - 1e-9), side="right")
    mean = world.mean.ravel()[cell]
    reward = rng.random(rows) < mean if world.shape is None else rng.gamma(world.shape, mean / world.shape)
    columns = {
        "context": context,
        "history": world.history[context],
        "action": cell % world.mean.shape[1],
        "reward": np.minimum(reward * 1.0, world.range[1]),
        "propensity": world.production.ravel()[cell],
        "target": world.candidate.ravel()[cell],
        "production_scores": world.production_scores[context],
        "candidate_scores": world.candidate_scores[context],
        "lost": (world.candidate * (world.production == 0)).sum(axis=1)[context],
    }
    return pl.DataFrame(columns | ({"user": user} if users else {}))


def clustered_stderr(world: World, logs: pl.DataFrame) -> float:
    """Of a t-test on users' sums of the same terms, with production's true mean as the baseline."""
    mean, worst = world.production_value, world.range[world.goal == "minimize"]
    term = (pl.col("target") / pl.col("propensity") - 1) * (pl.col("reward") - mean) - pl.col("lost") * (mean - worst)
    sums = logs.with_columns(term=term - term.mean()).group_by("user").agg(pl.col("term").sum())["term"]
    return float(np.sqrt((sums**2).sum()) / logs.height)


@dataclass(frozen=True)
class Need:
    power: float  # at the rows that were tried
    tried: float  # these four are multiples of the rival's rows
    rows: float  # for 80% power
    ab_test: float
    rival_rows: float


def rows_needed(name: str, trials: int, users: bool = False, tried: float = 1.15, seed: int = 0, **more) -> Need:
    """The rival is the efficient test, or with `users` a clustered t-test; a model is fitted only against the first.

    The rows for 80% power follow from how far the bound lies below the estimate, and how much it varies.
    """
    world, rng = WORLDS[name](USUAL_LIFT[name], seed=seed), seeded("rows", name, users, seed)
    sign, gain = 1 if world.goal == "maximize" else -1, abs(world.candidate_value - world.production_value)
    rival = world.rows_needed("mean_anchor" if users else "efficient")
    rows, more = round(tried * rival), more or ({"user": "user"} if users else {"features": ["history"]})
    launches, lifts, reaches, errors = [], [], [], []
    for _ in range(trials):
        logs = draw(world, rows, rng, users)
        candidate = ope.evaluate(logs, **keywords(world, **more)).candidates["new"]
        lift = sign * (candidate.lift - candidate.unsupported * (candidate.logged_value - world.range[sign == -1]))
        launches.append(candidate.verdict == "launch")
        lifts.append(lift)
        reaches.append(lift - sign * (candidate.lift_lower if sign == 1 else candidate.lift_upper))
        errors += [clustered_stderr(world, logs)] if users else []
    spread = np.std(lifts, ddof=1)
    if users:
        rival = rows * ((Z_LEVEL * np.mean(errors) + Z_POWER * spread) / gain) ** 2
    needed = rows * ((np.mean(reaches) + Z_POWER * spread) / gain) ** 2
    return Need(float(np.mean(launches)), rows / rival, needed / rival, world.rows_needed("ab_test") / rival, rival)
