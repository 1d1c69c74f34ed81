"""Logs in which production shared its traffic: with a canary, or with uniform exploration."""

from dataclasses import replace

import numpy as np
import polars as pl

from tests.feeds import Feed
from tests.worlds import World, softmax

SCORES = {
    "action": "action",
    "production": {"scores": "production_scores", "temperature": 1},
}
NEW = {"scores": "candidate_scores", "temperature": 1}


def far(lift: float, rate: float = 0.1, retrieved: int = 12, seed: int = 0) -> World:
    """A sharp production, and a candidate that prefers what it avoids. Unretrieved actions earn as others do."""
    rng = np.random.default_rng(seed)
    scores, history = rng.normal(size=(400, 12)), rng.normal(size=400)
    old = np.where(scores >= np.sort(scores, axis=1)[:, [-retrieved]], 2 * scores, -np.inf)
    new = -scores + rng.normal(size=scores.shape)
    level, taste = rate * np.exp(0.2 * history)[:, None], np.tanh(-scores)

    def at(theta: float) -> World:
        return World(old, new, history, level * (1 + theta * taste), None, (0.0, 1.0), "maximize")

    gap0, gap1 = (at(theta).candidate_value - (1 + lift) * at(theta).production_value for theta in (0.0, 1.0))
    return at(gap0 / (gap0 - gap1))


def with_canary(world: World, rows: int, share: float, rng, scores: bool = True) -> pl.DataFrame:
    """`propensity` is production's probability, `served` that of the policy which acted, and `mixture` that of both."""
    context, in_canary = rng.integers(len(world.mean), size=rows), rng.random(rows) < share
    old, new = world.production[context], world.candidate[context]
    action = (np.where(in_canary[:, None], new, old).cumsum(axis=1) > rng.random((rows, 1)) * (1 - 1e-9)).argmax(axis=1)
    mean, old, new = world.mean[context, action], old[np.arange(rows), action], new[np.arange(rows), action]
    reward = rng.random(rows) < mean if world.shape is None else rng.gamma(world.shape, mean / world.shape)
    columns = {
        "history": world.history[context],
        "action": action,
        "reward": np.minimum(reward * 1.0, world.range[1]),
        "propensity": old,
        "target": new,
        "served": np.where(in_canary, new, old),
        "mixture": (1 - share) * old + share * new,
    }
    lists = {"production_scores": world.production_scores, "candidate_scores": world.candidate_scores}
    return pl.DataFrame(columns | {name: table[context] for name, table in lists.items() if scores})


def explored(world: World, rate: float) -> World:
    mixed = (1 - rate) * softmax(world.production_scores) + rate / world.mean.shape[1]
    return replace(world, production_scores=np.log(mixed))


def feed_with_canary(feed: Feed, requests: int, share: float, rng) -> pl.DataFrame:
    served = rng.binomial(requests, share)
    swapped = replace(feed, scores={"production": feed.scores["candidate"], "candidate": feed.scores["production"]})
    names = {"production_scores": "candidate_scores", "candidate_scores": "production_scores"}
    arms = [feed.draw(requests - served, rng), swapped.draw(served, rng).rename(names)]
    return pl.concat(arms, how="diagonal").drop("request_id")
