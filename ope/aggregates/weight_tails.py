"""The shape of the uncapped weights: one per row, episode or slate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.data.compiled import compiled, read_only
from ope.weights.units import LARGEST_LOG

LARGEST = 1000  # how many of the largest weights are kept
NEGLIGIBLE = 0.01
OCTAVES = 20  # the histogram runs from 2^-20 to 2^20; its end bins take everything beyond
_BIN_STARTS = np.r_[0, 1024 - OCTAVES : 1024 + OCTAVES]  # as the exponent bits of a float


def octaves(numbers: Floats) -> Ints:
    """How many numbers have each binary exponent."""
    counts = np.zeros((2048, 4), np.intp)
    _count_exponents(read_only(numbers).view(np.uint64), counts)
    return np.asarray(counts @ np.ones(4, np.intp))


@compiled
def _count_exponents(bits: NDArray[np.uint64], counts: Ints) -> None:
    for row in range(len(bits)):  # Neighbours add to different counts, so that none waits for the one before.
        counts[(bits[row] >> np.uint64(52)) & np.uint64(2047), np.uint64(row & 3)] += 1


@partial(compiled, reorder=True)
def _magnitudes(left: Floats, right: Floats) -> tuple[float, float]:
    """The sums of the products' magnitudes and of their squares."""
    total = squares = 0.0
    for row in range(len(left)):
        product = left[row] * right[row]
        total, squares = total + abs(product), squares + product * product
    return total, squares


@dataclass(frozen=True)
class Tails:
    log_largest: Floats  # in falling order, each times the number of units that it stands for
    log_max_weight: float
    histogram: Floats  # bin i holds weights in [2^(i - OCTAVES), 2^(i - OCTAVES + 1))
    negligible: int
    log_reward_sum: float  # log sum |w r|
    log_reward_squares: float  # log sum (w r)^2

    @classmethod
    def of(cls, weight: Floats, earned: tuple[Floats, Floats], sample_weight: Floats | None) -> Self:
        """`weight` holds magnitudes, and `earned` two factors of w r."""
        largest = weight if sample_weight is None else weight * sample_weight
        weight = weight if sample_weight is None else np.minimum(weight, largest)  # A canary makes its units lighter.
        exponents = octaves(weight)
        if len(weight) > LARGEST:
            # Only weights in the top octaves can be among the largest, and those are few.
            octave = 2047 - exponents[::-1].cumsum().searchsorted(LARGEST)
            if octave > 0 and sample_weight is None:
                largest = weight.compress(weight >= 2.0 ** (octave - 1023))
            largest = np.partition(largest, -LARGEST)[-LARGEST:]
        reward_sum, reward_squares = _magnitudes(*map(read_only, earned))
        return cls(
            log_largest=np.log(np.sort(largest[largest > 0])[::-1]),
            log_max_weight=float(np.log((largest if sample_weight is None else weight).max())),
            histogram=np.add.reduceat(exponents, _BIN_STARTS).astype(np.float64),
            negligible=int(np.count_nonzero(weight < NEGLIGIBLE)),
            log_reward_sum=float(np.log(reward_sum)),
            log_reward_squares=float(np.log(reward_squares)),
        )

    @classmethod
    def of_logs(
        cls, log_weight: Floats, earned: tuple[Floats, Floats], sample_weight: Floats | None, log_scale: float
    ) -> Self:
        """The same for weights that may overflow or vanish. `earned` is in units of exp(log_scale)."""
        tails = cls.of(np.exp(log_weight.clip(max=LARGEST_LOG)), earned, sample_weight)
        if not log_scale:
            return tails
        largest = np.sort(log_weight if sample_weight is None else log_weight + np.log(sample_weight))[::-1][:LARGEST]
        return replace(
            tails,
            log_largest=largest[largest > -np.inf],
            log_max_weight=float(log_weight.max()),
            log_reward_sum=tails.log_reward_sum + log_scale,
            log_reward_squares=tails.log_reward_squares + 2 * log_scale,
        )

    def __add__(self, other: Self) -> "Tails":
        return Tails(
            np.sort(np.concatenate([self.log_largest, other.log_largest]))[: -LARGEST - 1 : -1],
            max(self.log_max_weight, other.log_max_weight),
            self.histogram + other.histogram,
            self.negligible + other.negligible,
            float(np.logaddexp(self.log_reward_sum, other.log_reward_sum)),
            float(np.logaddexp(self.log_reward_squares, other.log_reward_squares)),
        )

    @property
    def reward_ess(self) -> float:
        """(sum |w r|)^2 / sum (w r)^2: about how many rewards the estimate rests on."""
        return float(np.nan_to_num(np.exp(2 * self.log_reward_sum - self.log_reward_squares)))

    @property
    def pareto_k(self) -> float | None:
        """The shape of a generalised Pareto fit to the largest weights, by the method of Zhang and Stephens (2009).

        Absent when the tail is short or has many ties, as it has with tabular policies.
        """
        units = self.histogram.sum()
        size = int(min(units / 5, 3 * np.sqrt(units), len(self.log_largest) - 1))
        tail = np.exp(self.log_largest[: size + 1] - self.log_largest[:1])[::-1]
        if size < 20 or np.count_nonzero(np.diff(tail) > 1e-9 * tail[1:]) < 0.9 * size:
            return None
        excess, points = tail[1:] - tail[0], 30 + int(np.sqrt(size))
        grid = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[(size + 2) // 4 - 1])
        shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
        log_likelihood = size * (np.log(-grid / shapes) - shapes - 1)
        best = np.average(grid, weights=np.exp(log_likelihood - log_likelihood.max()))
        return float(np.log1p(-best * excess).mean())
