"""The headline value and its intervals. docs/verdicts.md gives the reasons for each rule."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ope.estimators import beta_ips, wpdis
from ope.mean import Floats
from ope.settings.sweep import LADDER
from ope.terms import Terms

ALPHA = 0.05
MISSED_ROWS = 3.69  # worst-case rows that a sample may hold none of: -log(ALPHA / 2)


@dataclass(frozen=True)
class Headline:
    value: float
    lower: float
    upper: float
    bound_lower: float
    bound_upper: float
    doubt: float  # 0 if the interval trusts the logs' support, rising to 1 where it is the bounds


def margin(stderr: Floats, units: Floats, tail: float, missed: Floats | float) -> Floats:
    """Sampling error, widened for a few worst-case rows that the sample missed. Infinite when it cannot be known."""
    found = np.hypot(stdtrit(units - 1, tail) * stderr, missed)
    return np.where(np.isnan(found), np.inf, found)


def largest(values: Floats) -> float:
    return float(np.fmax.reduce(values, initial=-np.inf))


def bounds(ladder: Terms) -> tuple[float, float]:
    """Limits that need no assumption about support: weight that is clipped or unseen earns the worst reward."""
    low, high = ladder.reward_range.low, ladder.reward_range.high
    missed = MISSED_ROWS * (high - low) / ladder.count
    limits = []
    for anchor, side in ((low, 1), (high, -1)):
        gain = side * (ladder.weighted_reward - anchor * ladder.weight)
        best = largest(gain.value - margin(gain.stderr, ladder.independent, ALPHA / 2, missed))
        limits.append(anchor * ladder.length + side * float(np.clip(best, 0, (high - low) * ladder.length)))
    return min(limits), max(limits)


def tight(uncapped: Terms, largest_share: float) -> tuple[float, float]:
    """The self-normalised estimate and its delta-method margin, which assume support."""
    estimate, rewards = wpdis(uncapped), uncapped.reward_range
    ends = np.array([rewards.low, rewards.high]) * uncapped.length
    missed = MISSED_ROWS * largest_share * np.abs(ends - estimate.value)
    below, above = margin(estimate.stderr, uncapped.independent_by_step, ALPHA / 2, missed)
    return float(max(estimate.value[0] - below, ends[0])), float(min(estimate.value[0] + above, ends[1]))


def doubt(uncapped: Terms, largest_share: float) -> float:
    """How far the weights speak against support: their mean is below 1, or one of them dominates."""
    weight = uncapped.final_weight
    shortfall = (1 - weight.value[0]) / max(weight.stderr[0], 1e-9)
    return float(not (shortfall <= 1.282 and largest_share <= 0.05))


def headline(ladder: Terms, uncapped: Terms, largest_share: float) -> Headline:
    wide, narrow = np.array(bounds(ladder)), np.array(tight(uncapped, largest_share))
    blend = doubt(uncapped, largest_share) if np.isfinite(narrow).all() else 1.0
    lower, upper = wide if blend == 1 else narrow + blend * (wide - narrow)
    cap = np.abs(np.log(LADDER) - np.log(ladder.count[0]) / 2).argmin()
    value = np.clip(beta_ips(ladder).value[cap], lower, upper)
    return Headline(float(value), float(lower), float(upper), float(wide[0]), float(wide[1]), blend)
