"""Paired differences between candidates. Two intervals can overlap while one candidate clearly beats the other."""

from dataclasses import dataclass

import numpy as np

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.estimators import wpdis
from ope.inference.analysis import RewardAnalysis
from ope.inference.interval import margin, tight


@dataclass(frozen=True)
class PairedEstimate:
    """A candidate's self-normalised value, with influences in groups that every candidate shares."""

    estimate: Mean
    units: Floats
    worst: float  # how far one unit can move the estimate
    slack: tuple[float, float]  # how much further than sampling error its own interval reaches, below and above
    possible: Span  # the values that the reward's range allows

    @classmethod
    def of(cls, measure: RewardAnalysis, pairs: Floats | None) -> "PairedEstimate":
        terms = measure.uncapped
        estimate, units = wpdis(terms), terms.independent_by_step
        if pairs is not None:
            weight, weighted_reward = pairs
            units = np.minimum(units, len(weight))
            estimate = Mean(estimate.value, (weighted_reward - estimate.value * weight)[None] / weight.sum())
        elif measure.summary.steps and not terms.steps:
            steps = measure.summary.steps.weighted[[-1]].ratio("weighted_reward", "weight", units)
            estimate = Mean(estimate.value, steps.influence[0])
        lower, upper = tight(terms, measure.largest_share)
        slack = max(lower - measure.headline.lower, 0), max(measure.headline.upper - upper, 0)
        possible = Span(*terms.ends.tolist())
        worst = max(measure.largest_share, 1 / measure.users) * (possible.high - possible.low)
        return cls(estimate, units, worst, slack, possible)


def difference(first: PairedEstimate, second: PairedEstimate, tail: float) -> tuple[float, float, float]:
    """The first's value less the second's, and bounds that each err with probability `tail`."""
    if first.estimate.influence.shape != second.estimate.influence.shape:  # horizons differ, and so do the groups
        return np.nan, np.nan, np.nan
    gap = first.estimate - second.estimate
    half = margin(gap.stderr, np.minimum(first.units, second.units), tail, max(first.worst, second.worst))[0]
    value = gap.value[0]
    lower, upper = value - half - first.slack[0] - second.slack[1], value + half + first.slack[1] + second.slack[0]
    least, most = first.possible.low - second.possible.high, first.possible.high - second.possible.low
    return value, np.maximum(lower, min(least, value)), np.minimum(upper, max(most, value))
