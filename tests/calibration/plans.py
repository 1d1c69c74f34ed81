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

TIES: dict[str, Callable[[], tuple[World, int, float]]] = {
    "half unsupported, 10%": lambda: (far(0.0, retrieved=6), 5000, 0.1),
    "half unsupported, 1%": lambda: (far(0.0, retrieved=6), 15_000, 0.01),
    "payment_success, 50%": lambda: (WORLDS["payment_success"](0.0), 5000, 0.5),
    "complaints, 5%": lambda: (WORLDS["complaints"](0.0), 10_000, 0.05),
}


def tied_canary(name: str, trials: int) -> tuple[float, float, float]:
    """How often it launches, how often an audit fails, and the bias of production's value in its standard errors."""
    (world, rows, share), rng = TIES[name](), seeded("tied canary", name)
    keywords = SCORES | {
        "candidates": {"new": NEW | {"canary": share}},
        "goal": world.goal,
        "reward_range": world.range,
    }
    results = [
        ope.evaluate(with_canary(world, rows, share, rng), propensity="served", **keywords) for _ in range(trials)
    ]
    errors = np.array([result.logged_value for result in results]) - world.production_value
    return (
        float(np.mean([result.candidates["new"].verdict == "launch" for result in results])),
        float(np.mean([any(check.kind == "audit" and not check.passed for check in each.checks) for each in results])),
        float(errors.mean() / errors.std() * np.sqrt(trials)),
    )


if __name__ == "__main__":
    trials, words = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or [""]
    print("| Case | Rows planned | Launched |\n|---|---|---|")
    for name in (name for name in CASES if any(word in name for word in words)):
        followed = CASES[name](trials)
        print(f"| {name} | {followed.rows:,.0f} | {followed.power:.0%} |", flush=True)
    print("\n| Tied canary | Launched | Audit failed | Bias of production, in standard errors |\n|---|---|---|---|")
    for name in (name for name in TIES if any(word in f"tie {name}" for word in words)):
        print("| {} | {:.1%} | {:.1%} | {:+.1f} |".format(name, *tied_canary(name, trials)), flush=True)
