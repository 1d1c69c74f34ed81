"""Bounds on the paired lift over the logging policy, at an error rate that holds over candidates and nights."""

from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from ope.interval import largest, margin
from ope.mean import Mean
from ope.support import mean_weight_range
from ope.terms import Terms

MISSED_ROWS = 3.0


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
    """The lift of one candidate on one reward."""

    ladder: Terms  # at the ladder's caps, and last uncapped
    uncapped: Terms
    tail: float
    largest_possible_weight: float | None = None  # known from a declared exploration floor

    def bound(self, side: int, growth: float = 1) -> float:
        """The lower (side 1) or upper (side -1) bound; with `growth`, as it would be on so many times these logs.

        The first anchor prices clipped, unseen and unsupported weight at the worst reward. The second cancels a
        uniform scale error in the propensities.
        """
        terms, rewards = self.ladder, self.ladder.reward_range
        worst, usual = rewards.low if side == 1 else rewards.high, float(terms.logged.value[0]) / terms.length
        missed = MISSED_ROWS * (rewards.high - rewards.low) / terms.count[0]
        anchored = [self._least(side * paired(terms, anchor), missed, growth) for anchor in (worst, usual)]
        best = largest(np.minimum(*anchored))
        if self.largest_possible_weight and mean_weight_range(self.uncapped)[1] >= 1:
            # With a floor nothing is unsupported, and what the sample missed is a few rows of known weight.
            unseen = MISSED_ROWS * self.largest_possible_weight * abs(usual - worst) * terms.length / terms.count[0]
            best = max(best, largest(self._least(side * paired(terms, usual), max(missed, unseen), growth)[-1:]))
        return side * max(best, side * (worst - usual) * terms.length)

    def _least(self, gain: Mean, missed: float, growth: float) -> np.ndarray:
        units = self.ladder.independent * growth
        return gain.value - margin(gain.stderr / sqrt(growth), units, self.tail, missed / growth)


def paired(terms: Terms, anchor: float) -> Mean:
    """mean((w - 1)(r - anchor)), summed over steps."""
    return terms.weighted_reward - terms.logged - anchor * (terms.weight - terms.length)
