"""Rankings whose positions are weighted independently: no one weight speaks for the slate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope._base import Floats
from ope.weights.units import WeightedSequences


@dataclass(frozen=True)
class Positions:
    sums: Floats  # [cap, position, (w, w^2)]; the last cap is none

    @classmethod
    def of(cls, units: WeightedSequences, caps: tuple[float, ...]) -> Self:
        weight, mass = np.exp(units.log_weight), 1 if units.mass is None else units.mass
        capped = (np.minimum(weight, cap) * mass for cap in (*caps, np.inf))
        return cls(np.array([np.column_stack([each.sum(axis=1), np.vecdot(each, each)]) for each in capped]))

    def __add__(self, other: Self) -> "Positions":
        short, long = sorted((self.sums, other.sums), key=lambda sums: sums.shape[1])
        return Positions(long + short.take(np.arange(long.shape[1]), axis=1, mode="clip"))  # short slates are padded

    @property
    def ess(self) -> Floats:
        """At each cap, that of the position where it is least."""
        total, squares = self.sums.T
        return np.asarray(np.where(squares > 0, total**2 / squares, 0).min(axis=0))
