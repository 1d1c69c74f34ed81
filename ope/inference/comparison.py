"""Paired differences between candidates. Two intervals can overlap while one candidate clearly beats the other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.aggregates.sums import Tally
from ope.data.pairs import PAIR_GROUPS
from ope.estimators import wpdis
from ope.inference.analysis import RewardAnalysis
from ope.inference.bounds import Statistic
from ope.inference.interval import ALPHA


@dataclass(frozen=True)
class PairedEstimate:
    """A candidate's self-normalised value and the one to beat, with influences in groups that all candidates share."""

    analysis: RewardAnalysis
    value: Mean
    to_beat: Mean  # production's, unless an incumbent's takes its place
    units: Floats

    @classmethod
    def of(cls, analysis: RewardAnalysis, pairs: Tally | None) -> "PairedEstimate":
        terms, steps = analysis.uncapped, analysis.summary.steps
        value, units = wpdis(terms), terms.independent_by_step
        if pairs is not None:
            terms = replace(terms, tally=pairs)
            return cls(analysis, wpdis(terms), terms.logged, np.minimum(units, PAIR_GROUPS))
        if not steps:
            return cls(analysis, value, terms.logged, units)
        logged = Mean(terms.logged.value, terms.of_totals(steps.plain, "", units).influence[0])
        if terms.metric.companions or not terms.steps:
            weighted = steps.weighted[[-1]]
            pooled = (weighted.values * np.exp(weighted.log_scale)[..., None]).sum(axis=1)
            tally = Tally(weighted.names, pooled, np.zeros(pooled.shape[:2]), grouped=True)
            ratio = terms.of_totals(tally, "weighted_", units)
            value = Mean(value.value, ratio.influence * np.nan_to_num(value.value / ratio.value, nan=1)[:, None])
        return cls(analysis, value, logged, units)

    @cached_property
    def lift(self) -> Mean:
        return self.value - self.to_beat

    @property
    def differs(self) -> bool:
        """Whether its lift has any error, which that of a copy of the policy to beat does not."""
        return not self.lift.stderr[0] <= 1e-9 * self.to_beat.stderr[0]

    def unseen(self, side: int) -> float:
        return float(np.max(self.analysis.lift.unseen(side)))

    @cached_property
    def slack(self) -> dict[int, float]:
        """For each side, how much further than sampling error the value may lie, for want of support."""
        analysis, slack = self.analysis, {}
        for side in (1, -1):
            if known := analysis.known:
                lost = known.sums.sample(known.lost).mean[-1]
                beyond = lost * abs(analysis.rewards.plausible(side) - self.value.value[0] / known.steps)
            else:
                sampled = Statistic(mean=self.value.value, stderr=self.value.stderr, units=self.units, unseen=0.0)
                beyond = side * (self.value.value[0] - analysis.value.limit(side)) - sampled.reach(ALPHA / 2)[0]
            slack[side] = float(np.fmax(beyond, 0)) + analysis.smoothing_bias
        return slack


def correlation(first: PairedEstimate, second: PairedEstimate) -> float:
    """Of two candidates' lifts; NaN if their groups differ, as they do when their horizons do."""
    one, other = first.lift, second.lift
    if one.influence.shape != other.influence.shape:
        return np.nan
    return float(one.covariance(other)[0] / (one.stderr[0] * other.stderr[0]))


def difference(first: PairedEstimate, second: PairedEstimate, tail: float) -> tuple[float, float, float]:
    """The first's value less the second's, and bounds that each err with probability `tail`."""
    if first.value.influence.shape != second.value.influence.shape:
        return np.nan, np.nan, np.nan
    gap, units = first.value - second.value, np.minimum(first.units, second.units)
    (low, high), (other_low, other_high) = first.analysis.uncapped.ends, second.analysis.uncapped.ends

    def bound(side: int) -> float:
        unseen = max(first.unseen(side), second.unseen(-side))
        statistic = Statistic(mean=side * gap.value, stderr=gap.stderr, units=units, unseen=unseen)
        return float(side * (statistic.lower(tail)[0] - first.slack[side] - second.slack[-side]))

    value = float(gap.value[0])
    return value, max(bound(1), min(low - other_high, value)), min(bound(-1), max(high - other_low, value))
