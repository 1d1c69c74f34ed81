"""Bounds on the paired lift over the logging policy, at an error rate that holds over candidates and nights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import sqrt

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.estimators.terms import Terms
from ope.inference.interval import PLAUSIBLE, Leverage, largest, margin
from ope.inference.support import SUSPICION, mean_weight_range


@lru_cache(maxsize=256)
def tail_per_look(alpha: float, looks: int, window_days: int) -> float:
    """The one-sided level for each look, such that any of `looks` nightly ones errs with probability `alpha` at most.

    Neighbouring windows share all but one day, so their tests mostly err together. Hunter's (1976) bound counts only
    the nights on which an error starts; with a one-day window it is nearly Bonferroni's.
    """
    slope = sqrt(1 / (2 * window_days - 1))
    low, high = -ndtri(alpha), -ndtri(alpha / looks)
    for _ in range(30):
        middle = (low + high) / 2
        errs = ndtr(-middle) + (looks - 1) * 2 * owens_t(middle, slope)
        low, high = (middle, high) if errs > alpha else (low, middle)
    return float(ndtr(-high))


@dataclass(frozen=True)
class Lift:
    """The lift of one candidate on one reward.

    Every bound is on mean((w - 1)(r - anchor)), which prices weight that is clipped, unseen or unsupported at the
    anchor. Each must hold with production's own mean as the anchor too, which cancels a uniform scale error in the
    propensities.
    """

    cap_grid: Terms  # at the ladder's caps, and last uncapped
    uncapped: Terms
    tail: float
    leverage: Leverage
    sign: int  # 1 if high rewards are good, -1 for costs
    misstated: float  # the relative error that the propensities have been shown to have

    @cached_property
    def usual(self) -> float:
        """Production's mean reward per step."""
        return float(self.uncapped.logged.value[0]) / self.uncapped.length

    @cached_property
    def estimate(self) -> float:
        return float(paired(self.uncapped, self.usual).value[0])

    @cached_property
    def allowance(self) -> float:
        """The bias that `misstated` can cause: that, times the most that rewards can stray from their mean."""
        low, high = self.uncapped.reward_range.low, self.uncapped.reward_range.high
        return self.misstated * 2 * (self.usual - low) * (high - self.usual) / (high - low) * self.uncapped.length

    def bound(self, side: int, growth: float = 1, recovers: bool = False) -> float:
        """The lower (side 1) or upper (side -1) bound.

        With `growth`, as it would be on so many times these logs, on which the mean weight `recovers` to 1 or does not.
        """
        gain, stderr, worst, luck = self._tests[side]
        reach = margin(stderr / sqrt(growth), self.uncapped.independent * growth, self.tail, worst / growth)
        least = gain - recovers * luck * (1 - 1 / sqrt(growth)) - reach
        return side * (largest(least.min(axis=0)) - self.allowance)

    @cached_property
    def _tests(self) -> dict[int, Floats]:
        """For each side, `[part, anchor, test]`: a bound holds if any test passes at both its anchors."""
        return {side: np.concatenate(list(self._pairs(side)), axis=-1) for side in (1, -1)}

    def _pairs(self, side: int) -> Iterator[Floats]:
        rewards, usual = self.cap_grid.reward_range, self.usual
        worst, best = (rewards.low, rewards.high)[::side]
        excess = self.uncapped.weight.value[0] - self.cap_grid.length

        def test(lift: Mean, anchor: float, heavy: float = 0) -> Floats:
            # The worst unit has no weight and the best reward, or else a `heavy` share and the worst reward.
            moved = max(self.leverage.typical * abs(best - anchor), heavy * abs(anchor - worst)) * self.cap_grid.length
            luck = side * (usual - anchor) * excess
            return np.array(np.broadcast_arrays(side * lift.value, lift.stderr, moved, luck))

        def pair(terms: Terms, anchor: float, heavy: float = 0) -> Floats:
            return np.stack([test(paired(terms, anchor), anchor, heavy), test(paired(terms, usual), usual)], axis=1)

        yield pair(self.cap_grid, worst)
        nothing = test(
            self.uncapped.logged * -1.0 + worst * self.cap_grid.length, worst
        )  # it earns the worst throughout
        yield np.stack([nothing * [[1], [1], [1], [0]]] * 2, axis=1)
        if not mean_weight_range(self.uncapped, SUSPICION)[1] >= 1:
            return
        if np.isfinite(self.leverage.possible):
            yield pair(self.uncapped, usual, self.leverage.possible)
        if side != self.sign:
            # A false reject costs less than a false launch, and rare clicks could never be rejected otherwise.
            plausible = np.clip(usual + PLAUSIBLE * (usual - best), rewards.low, rewards.high)
            yield pair(self.uncapped, float(plausible), max(self.leverage.seen, self.leverage.typical))


def paired(terms: Terms, anchor: float) -> Mean:
    """mean((w - 1)(r - anchor)), summed over steps."""
    return terms.weighted_reward - terms.logged - anchor * (terms.weight - terms.length)
