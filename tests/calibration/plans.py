"""Whether following a plan launches as often as it promises, which is four times in five.

    python -m tests.calibration.plans [TRIALS] [CASE ...]

A plan is made from a small pilot, and each trial draws the logs that one of its options asks for.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

import ope
from tests.calibration.trials import seeded
from tests.canaries import NEW, SCORES, explored, far, feed_with_canary, with_canary
from tests.feeds import CANDIDATE, PRODUCTION, Feed
from tests.worlds import ACTIONS, WORLDS, World

PILOT, PILOTS = 20_000, 4
SHARES = {"today": 0.0, "explore": 0.1, "canary": 0.1}


@dataclass(frozen=True)
class Followed:
    rows: float  # that the plans asked for, on average
    power: float


def _follow(kind: str, trials: int, lift: str, draw: Callable[..., pl.DataFrame], keywords: Callable[..., dict], rng):
    """`draw` and `keywords` take the kind of option last. Several pilots share the trials, since plans vary too."""
    rows, launches, share = [], [], SHARES[kind]
    for _ in range(PILOTS):
        asked = {"explore": [], "canary": []} | ({kind: share} if share else {})
        plan = ope.plan(draw(PILOT, rng, "today"), lift=lift, **asked, **keywords("today")).candidates["new"]
        rows.append(next(option.rows for option in plan.options if option.kind == kind))
        for _ in range(max(trials // PILOTS, 1)):
            result = ope.evaluate(draw(rows[-1], rng, kind), **keywords(kind))
            launches.append(result.candidates["new"].verdict == "launch")
    return Followed(float(np.mean(rows)), float(np.mean(launches)))


def in_world(build: Callable[[float], World], lift: float, scores: bool, kind: str, trials: int) -> Followed:
    """With `scores` both policies are declared; without, the logs have only their probabilities of the action."""
    world, share = build(lift), SHARES[kind]

    def draw(rows, rng, kind):
        logger = explored(world, share) if kind == "explore" else world
        return with_canary(logger, rows, share if kind == "canary" else 0, rng, scores)

    def keywords(kind):
        candidate = (NEW if scores else {"target": "target"}) | {"canary": share if kind == "canary" else None}
        floor = {"exploration_floor": share / ACTIONS} if kind == "explore" and not scores else {}
        known = SCORES if scores else {"action": "action"}
        return (
            known
            | floor
            | {"candidates": {"new": candidate}, "reward_range": world.range, "goal": world.goal, "caps": []}
        )

    return _follow(kind, trials, f"{100 * lift}%", draw, keywords, seeded("plans", kind, lift, scores))


def in_feed(sharper: float, kind: str, trials: int) -> Followed:
    feed, share = Feed.build(sharper=sharper), SHARES[kind]

    def draw(rows, rng, kind):
        return feed_with_canary(feed, rows, share if kind == "canary" else 0, rng)

    def keywords(kind):
        candidates = {"new": CANDIDATE | {"canary": share if kind == "canary" else None}}
        return {
            "shown": "shown",
            "reward": "clicks",
            "user": "user_id",
            "production": PRODUCTION,
            "candidates": candidates,
        }

    lift = feed.value("candidate") / feed.value("production") - 1
    return _follow(kind, trials, f"{100 * lift}%", draw, keywords, seeded("plans", kind, sharper))


_ALL = ("today", "explore", "canary")
CASES: dict[str, Callable[[int], Followed]] = {
    f"{name}, {kind}": partial(case, kind)
    for name, case, kinds in [
        ("clicks", partial(in_world, WORLDS["clicks"], 0.05, False), _ALL),
        ("watch_time", partial(in_world, WORLDS["watch_time"], 0.01, True), _ALL),
        ("watch_time without scores", partial(in_world, WORLDS["watch_time"], 0.015, False), _ALL),
        ("payment_success", partial(in_world, WORLDS["payment_success"], 0.003, True), _ALL),
        ("complaints", partial(in_world, WORLDS["complaints"], 0.11, True), ("today",)),
        ("latency", partial(in_world, WORLDS["latency"], 0.01, True), _ALL),
        ("far", partial(in_world, far, 0.3, False), ("explore", "canary")),
        ("half unsupported", partial(in_world, partial(far, retrieved=6), 0.3, True), ("explore", "canary")),
        ("feed", partial(in_feed, 1.3), ("today", "canary")),
        ("far feed", partial(in_feed, 3.0), ("canary",)),
    ]
    for kind in kinds
}

if __name__ == "__main__":
    print("| Case | Rows planned | Launched |\n|---|---|---|")
    for name in (name for name in CASES if any(word in name for word in sys.argv[2:] or [""])):
        followed = CASES[name](int(sys.argv[1]) if sys.argv[1:] else 200)
        print(f"| {name} | {followed.rows:,.0f} | {followed.power:.0%} |", flush=True)
