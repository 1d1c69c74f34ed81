"""Verdicts on Gymnasium's episodes with production known and no assumption, against a paired test on returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

import ope
from tests.calibration.trials import seeded
from tests.episodes import World, declared

Z = 1.645
ESS_NEEDED, CLEAR = 400, 5  # a verdict is expected where the paired test is so many standard errors out
TASKS = {  # the environment, its horizon, production's epsilon, and what is declared
    "FrozenLake": ("FrozenLake-v1", 100, 0.2, {"return_range": [0, 1]}),
    "FrozenLake 8x8": ("FrozenLake8x8-v1", 200, 0.15, {"return_range": [0, 1]}),
    "Taxi": ("Taxi-v4", 200, 0.3, {"reward_range": [-10, 20]}),
    "CliffWalking": ("CliffWalking-v1", 50, 0.2, {"reward_range": [-100, 0]}),
}
FACTORS = (0.5, 0.8, 1.2, 1.5)  # of production's epsilon
SIZES = (500, 1000, 2000)  # episodes in a log


@dataclass(frozen=True)
class Trial:
    truth: float
    verdict: str
    ess: float
    paired_z: float
    reach: float  # of the bound that would give the right verdict, over the paired test's
    covers: bool
    names_the_range: bool


@cache
def world_of(task: str) -> World:
    return World.of(*TASKS[task][:2])


def paired_test(logs: pl.DataFrame, production, candidate) -> tuple[float, float]:
    """The mean of (W - 1)(G - mean G), and its standard error."""
    at = logs["state"].to_numpy(), logs["action"].to_numpy()
    steps = logs.with_columns(ratio=candidate[at] / production[at])
    weight, total = steps.group_by("episode").agg(pl.col("ratio").product(), pl.col("reward").sum())[:, 1:].to_numpy().T
    terms = (weight - 1) * (total - total.mean())
    return terms.mean(), terms.std(ddof=1) / np.sqrt(len(terms))


def trials(task: str, candidates: list, logs: int, episodes: int) -> Iterator[Trial]:
    _, horizon, epsilon, limits = TASKS[task]
    world, rng = world_of(task), seeded("episode verdicts", task, episodes, logs)
    production = world.epsilon_greedy(epsilon)
    keys = {"episode": "episode", "step": "step", "action": "action", "horizon": horizon, "caps": []} | limits
    truths = [world.value(candidate) - world.value(production) for candidate in candidates]
    for _ in range(logs):
        rows = world.draw(production, episodes, rng)
        for candidate, truth in zip(candidates, truths, strict=True):
            policies = {"production": declared(production), "candidates": {"new": declared(candidate)}}
            result = ope.evaluate(rows, **keys, **policies).candidates["new"]
            mean, stderr = paired_test(rows, production, candidate)
            bound = result.lift_lower if truth > 0 else result.lift_upper
            yield Trial(
                truth=truth,
                verdict=result.verdict,
                ess=result.ess,
                paired_z=mean / stderr,
                reach=abs(result.lift - bound) / (Z * stderr),
                covers=result.lower <= world.value(candidate) <= result.upper,
                names_the_range="return_range" in [reason.check for reason in result.reasons],
            )


def ties(task: str, count: int = 4) -> list:
    """Each goes a fifth of the way to a policy that differs from production everywhere, and is no better."""
    world = world_of(task)
    production, found = world.epsilon_greedy(TASKS[task][2]), []
    for seed in range(40):
        try:
            near = 0.8 * production + 0.2 * world.tie(production, seed)
        except ValueError:
            continue
        low, high = 0.0, 0.05  # Blending moves the value a little, which a little more or less carelessness undoes.
        toward = world.epsilon_greedy(1.0 if world.value(near) > world.value(production) else 0.0)
        above = world.value(near) > world.value(production)
        for _ in range(25):
            middle = (low + high) / 2
            policy = (1 - middle) * near + middle * toward
            low, high = (middle, high) if (world.value(policy) > world.value(production)) == above else (low, middle)
        found.append(policy)
        if len(found) == count:
            break
    return found


HEADER = [
    "Task",
    "Gains launched",
    "Held for the range",
    "Losses rejected",
    "Reach: gain; loss",
    "Ties launched",
    "Covers",
]


def table(logs: int) -> Iterator[list[str]]:
    for task, (_, _, epsilon, *_) in TASKS.items():
        candidates = [world_of(task).epsilon_greedy(epsilon * factor) for factor in FACTORS]
        near = [each for episodes in SIZES for each in trials(task, candidates, logs, episodes)]
        tied = list(trials(task, ties(task), 5 * logs, SIZES[-1]))
        clear = [each for each in near if each.ess >= ESS_NEEDED and abs(each.paired_z) >= CLEAR]
        gains, losses = [each for each in clear if each.truth > 0], [each for each in clear if each.truth < 0]
        cells = [
            f"{sum(each.verdict == 'launch' for each in gains)} of {len(gains)}",
            f"{sum(each.names_the_range for each in gains)}",
            f"{sum(each.verdict == 'reject' for each in losses)} of {len(losses)}",
            "; ".join(f"{np.median([each.reach for each in side]):.2f}" for side in (gains, losses)),
            f"{sum(each.verdict == 'launch' for each in tied)} of {len(tied)}",
            f"{np.mean([each.covers for each in near + tied]):.1%}",
        ]
        yield [task, *cells]
