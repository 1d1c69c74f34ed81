"""The headline value and its intervals. docs/verdicts.md says how to read them."""

from dataclasses import dataclass
from math import log

import numpy as np
from scipy.special import stdtrit

from ope._base import Floats
from ope.config.sweep import CAP_GRID
from ope.estimators import beta_ips, wpdis
from ope.estimators.terms import Terms, users_of

ALPHA = 0.05
PLAUSIBLE = 4  # weight that went unseen by chance may earn so many times more again, counted from the end of the range
_SLIGHT, _STRONG = (0.25, 1.25), (1.5, 3.0)  # shortfalls of mean weight, in standard errors, over which doubt grows
_DOMINANT = (0.025, 0.05)  # the same for the largest weight's share of the total


@dataclass(frozen=True)
class Headline:
    value: float
    lower: float
    upper: float
    bound_lower: float
    bound_upper: float


@dataclass(frozen=True)
class Leverage:
    """The share of the estimate that one unit can hold, be it a row, a sequence or a user."""

    typical: float  # with a weight of 1, and of a sequence only the steps that one usually lasts
    seen: float  # with the largest weight in the logs
    possible: float  # with the largest that an exploration floor leaves room for; infinite without one


def margin(stderr: Floats, units: Floats, tail: float, worst: Floats | float) -> Floats:
    """Sampling error, widened for worst-case units that would each move the estimate by `worst`.

    A sample holds none of -log(tail) expected units with probability `tail`. Infinite when it cannot be known.
    """
    found = np.hypot(stdtrit(units - 1, tail) * stderr, log(tail) * worst)
    return np.where(np.isnan(found), np.inf, found)


def largest(values: Floats) -> float:
    return float(np.fmax.reduce(values, initial=-np.inf))


def shortfall(terms: Terms) -> Floats:
    """How many standard errors the mean weight lies below 1, which is its expectation under full support."""
    weight = terms.final_weight
    return np.asarray(np.nan_to_num((1 - weight.value) / np.maximum(weight.stderr, 1e-9), nan=np.inf))


def bounds(cap_grid: Terms, leverage: Leverage) -> Floats:
    """Limits that need no assumption about support: weight that is clipped or unseen earns the worst reward."""
    low, high = cap_grid.reward_range.low, cap_grid.reward_range.high
    spread, limits = (high - low) * cap_grid.length, []
    for anchor, side in ((low, 1), (high, -1)):
        gain = side * (cap_grid.weighted_reward - anchor * cap_grid.weight)
        best = largest(gain.value - margin(gain.stderr, cap_grid.independent, ALPHA / 2, leverage.typical * spread))
        limits.append(anchor * cap_grid.length + side * min(max(best, 0), spread))
    return np.sort(limits)


def tight(uncapped: Terms, largest_share: float) -> Floats:
    """The self-normalised estimate and its delta-method margin, which assume support."""
    estimate, ends = wpdis(uncapped), uncapped.ends
    worst = np.maximum(largest_share, 1 / users_of(uncapped)) * np.abs(ends - estimate.value)
    reach = margin(estimate.stderr, uncapped.independent_by_step, ALPHA / 2, worst)
    return np.clip(estimate.value + reach * [-1, 1], *ends)


def _doubt(uncapped: Terms, leverage: Leverage, gaps: Floats) -> Floats:
    """How far each limit moves from the tight interval (0) to the bounds (1), which lie `gaps` further out."""
    room, short = np.abs(uncapped.ends - wpdis(uncapped).value), shortfall(uncapped)[0]
    plausible = np.array([1, np.fmin(PLAUSIBLE * room[0] / room[1], 1)])  # or rare events would widen it vastly
    slight = np.interp(short, _SLIGHT, (0, 1)) * plausible
    # Under a floor, all that can be missing is the weight of a few units.
    slight = np.fmin(slight, -log(ALPHA / 2) * leverage.possible * room / np.abs(gaps))
    strong = np.interp(short, _STRONG, (0, 1))
    return np.asarray(np.maximum(slight, max(strong, np.interp(leverage.seen, _DOMINANT, (0, 1)))))


def headline(cap_grid: Terms, uncapped: Terms, leverage: Leverage) -> Headline:
    limits = wide = bounds(cap_grid, leverage)
    if np.isfinite(narrow := tight(uncapped, leverage.seen)).all():
        limits = np.sort(wide + (1 - _doubt(uncapped, leverage, wide - narrow)) * (narrow - wide))
    cap = np.abs(np.log(CAP_GRID) - np.log(cap_grid.count[0]) / 2).argmin()
    return Headline(float(np.clip(beta_ips(cap_grid).value[cap], *limits)), *limits.tolist(), *wide.tolist())
