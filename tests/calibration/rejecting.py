"""How many rows it takes to reject a loss, over those that it takes to launch a gain of the same size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

import ope
from tests.calibration import episode_verdicts
from tests.calibration.decisiveness import FEED
from tests.calibration.rows_needed import Z_POWER, draw, keywords
from tests.calibration.trials import seeded
from tests.episodes import declared
from tests.feeds import ASSUME, Feed
from tests.worlds import USUAL_LIFT, WORLDS

WEIGHTINGS = ("whole", "cascade", "independent")
CASES = [*WORLDS, *WEIGHTINGS, *episode_verdicts.TASKS]


def _outcomes(case: str, better: bool, logs: int) -> Iterator[ope.CandidateResult]:
    rng = seeded("rejecting", case, better)
    for _ in range(logs):
        if case in WORLDS:
            world = WORLDS[case](USUAL_LIFT[case] * (1 if better else -1))
            rows, keys = draw(world, 120_000, rng), keywords(world)
        elif case in WEIGHTINGS:
            feed = Feed.build(sharper=1.1)
            if not better:  # The items' order of appeal is turned over, so that the same candidate loses.
                feed = replace(feed, appeal=expit(2 * logit(feed.appeal).mean() - logit(feed.appeal)))
            rows = feed.draw(30_000, rng)
            keys = FEED | {"reward": "clicks", "looks": 1, "weighting": case, "assume": ASSUME}
        else:
            _, horizon, epsilon, limits = episode_verdicts.TASKS[case]
            world = episode_verdicts.world_of(case)
            production, candidate = (world.epsilon_greedy(epsilon * each) for each in (1, 0.8 if better else 1.2))
            rows = world.draw(production, 500, rng)
            keys = {"episode": "episode", "step": "step", "action": "action", "horizon": horizon} | limits
            keys |= {"production": declared(production), "candidates": {"new": declared(candidate)}}
        yield ope.evaluate(rows, **keys).candidates["new"]


def _error_to_clear(case: str, better: bool, logs: int) -> float:
    """For 80% power, the lift must exceed the bound's reach by 0.84 of the estimate's spread."""
    outcomes = list(_outcomes(case, better, logs))
    is_lower = better == (outcomes[0].goal == "maximize")
    reaches = [abs(each.lift - (each.lift_lower if is_lower else each.lift_upper)) for each in outcomes]
    return float(np.median(reaches) + Z_POWER * np.std([each.lift for each in outcomes], ddof=1))


def rows_to_reject(case: str, logs: int) -> float:
    """Errors are taken to shrink with the root of the rows, which flatters a bound that missing support holds open."""
    return (_error_to_clear(case, False, logs) / _error_to_clear(case, True, logs)) ** 2
