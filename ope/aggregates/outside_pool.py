"""What the pools of a sampled production miss of a candidate, and how more draws would shrink that."""

from dataclasses import dataclass

import numpy as np

from ope._base import Additive, Floats
from ope.data.batch import Batch

_SUMS = ("missed", "missed_by_half", "missed_by_a_quarter", "missed_squares")


def _aliases(candidate: str) -> list[str]:
    return [f"@{name}:{candidate}" for name in _SUMS]


def outside_pool_terms(candidate: str, probabilities: Floats, members: Floats) -> dict[str, Floats]:
    """By column, from the candidate's probability of some items and how many members of the pool show each."""
    missed = [probabilities * (1 - part) ** members for part in (1, 1 / 2, 1 / 4)]
    return dict(zip(_aliases(candidate), [*missed, missed[0] ** 2], strict=True))


@dataclass(frozen=True)
class OutsidePool(Additive):
    """Sums over rows, of the candidate's probability on the items that a pool, or a random part of it, never shows."""

    missed: float
    missed_by_half: float
    missed_by_a_quarter: float
    missed_squares: float

    @classmethod
    def of(cls, batch: Batch, candidate: str) -> "OutsidePool | None":
        aliases = _aliases(candidate)
        return cls(*(float(batch[alias].sum()) for alias in aliases)) if aliases[0] in batch else None

    def shares_left(self, doublings: int) -> Floats:
        """Of what is missed now, after doubling the draws 0, 1, 2, ... times.

        Each doubling is taken to gain the same share of the gain before it, so an item that production never shows
        stays. No item's chance of being missed can fall faster than exponentially in the draws.
        """
        now, half, quarter, steps = self.missed, self.missed_by_half, self.missed_by_a_quarter, np.arange(doublings + 1)
        if not 0 < now < half < quarter:
            return np.ones(doublings + 1)
        decay = min((half - now) / (quarter - half), 1)
        gained = (half - now) * (np.cumsum(decay**steps) - 1)
        return np.asarray(np.maximum(1 - gained / now, (now / half) ** (2.0 ** (steps + 1) - 2)))

    def weight_when_found(self, draws: int) -> float:
        """That of a typical missed item, if one member in so many showed it."""
        return draws * self.missed_squares / self.missed if self.missed else 0.0
