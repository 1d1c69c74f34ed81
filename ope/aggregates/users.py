"""How units are shared among users, in a fixed space however many users there are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope._base import Additive, Floats
from ope.data.clusters import Hashes, count_with_signs

_COUNTS = 1 << 14  # The effective number then has a relative error of about sqrt(2 / _COUNTS), or 1%.


@dataclass(frozen=True)
class Users(Additive):
    """A count sketch (Charikar, Chen and Farach-Colton, 2002): users who share a count cancel out on average."""

    units: int
    counts: Floats

    @classmethod
    def of(cls, users: Hashes) -> Self:
        counts = np.zeros(_COUNTS)
        count_with_signs(users, counts)
        return cls(len(users), counts)

    @property
    def effective(self) -> float:
        """(sum n)^2 / sum n^2 over users of n units each: the number of equally active users that they amount to."""
        return self.units**2 / max(float(self.counts @ self.counts), self.units)

    @property
    def largest_share(self) -> float:
        """Of all units. Where no user stands out, those who share a count make it somewhat too high."""
        return max(float(np.abs(self.counts).max()), 1) / self.units
