"""One-sided bounds on a mean, and the level that each must keep. docs/reference/statistics.md has the equations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log, sqrt

import numpy as np
from scipy.special import ndtr, ndtri, owens_t, stdtrit

from ope._base import Floats

Figure = Floats | float


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """A mean at each of some caps, signed so that a bound from below is wanted."""

    mean: Floats
    stderr: Floats
    units: Figure  # how many independent ones
    unseen: Figure  # how far one more unit of the worst kind would move the mean
    skewness: Figure | None = None  # of the mean; if unknown, as if the error came from such units alone
    last_cap_only: bool = False  # if what the other caps clip may have earned more than its price
    luck: Figure = 0.0  # the part of the mean that comes from the mean weight's missing 1 by chance

    def reach(self, tail: float, growth: float = 1) -> Floats:
        """How far below the mean its bound lies, on `growth` times these logs. Infinite when it cannot be known.

        The quantile is Student's, with the first Cornish-Fisher term for skewness (Johnson, 1978). A sample holds none
        of -log(tail) expected units with probability `tail`, so that many of the worst kind may have been missed.
        Those act as skewness does, through their cube.
        """
        z = -stdtrit(self.units * growth - 1, tail)
        lower_tail = np.fmin(self.unseen / self.stderr, 1) if self.skewness is None else np.maximum(-self.skewness, 0)
        z = z + lower_tail * (2 * z**2 + 1) / (6 * sqrt(growth))
        reach = np.cbrt((z * self.stderr / sqrt(growth)) ** 3 + (-log(tail) * self.unseen / growth) ** 3)
        return np.where(np.isnan(reach), np.inf, reach)

    def lower(self, tail: float, growth: float = 1) -> Floats:
        bound = self.mean - self.luck * (1 - 1 / sqrt(growth)) - self.reach(tail, growth)
        return np.where(np.isnan(bound), -np.inf, bound)[-1 if self.last_cap_only else 0 :]


def _new_errors(z: float, correlation: Figure) -> Figure:
    """The chance that a normal test errs at z although the one before it, so correlated with it, did not."""
    chance: Figure = 2 * owens_t(z, np.sqrt((1 - correlation) / (1 + correlation)))
    return chance


@lru_cache(maxsize=256)
def tail_per_look(alpha: float, looks: int, window_days: int) -> float:
    """The one-sided level for each look, such that any of `looks` nightly ones errs with probability `alpha` at most.

    Neighbouring windows share all but one day, so their tests mostly err together. Hunter's (1976) bound counts only
    the nights on which an error starts; with a one-day window it is nearly Bonferroni's.
    """
    low, high = -ndtri(alpha), -ndtri(alpha / looks)
    for _ in range(30):
        middle = (low + high) / 2
        errs = ndtr(-middle) + (looks - 1) * _new_errors(middle, 1 - 1 / window_days)
        low, high = (middle, high) if errs > alpha else (low, middle)
    return float(ndtr(-high))


def effective_tests(correlations: Sequence[float], tail: float) -> float:
    """How many independent tests a chain of them amounts to at that level, by Hunter's bound.

    `correlations` are those of neighbours. One that is unknown counts as a whole test.
    """
    new_errors = _new_errors(-ndtri(tail), np.clip(correlations, -1 + 1e-12, 1))
    return 1 + float(np.sum(np.fmin(new_errors / tail, 1)))
