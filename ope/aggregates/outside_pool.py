"""What the pools of a sampled production miss of a candidate, and how more draws would shrink that."""

from dataclasses import dataclass

import numpy as np

from ope._base import Additive, Floats
from ope.data.batch import Batch

_PARTS = (1, 1 / 2, 1 / 4)  # of a pool


def _alias(candidate: str, part: float) -> str:
    return f"@outside_pool:{part}:{candidate}"


def missed_by_smaller_pools(candidate: str, probabilities: Floats, members: Floats) -> dict[str, Floats]:
    """Each item's probability, times the chance that a part of the pool has none of the `members` that show it."""
    return {_alias(candidate, part): probabilities * (1 - part) ** members for part in _PARTS}


@dataclass(frozen=True)
class OutsidePool(Additive):
    missed: Floats  # the candidate's probability that each of `_PARTS` misses, summed over the rows

    @classmethod
    def of(cls, batch: Batch, candidate: str) -> "OutsidePool | None":
        aliases = [_alias(candidate, part) for part in _PARTS]
        return cls(np.array([batch[alias].sum() for alias in aliases])) if aliases[0] in batch else None

    def share_left(self, doublings: int) -> float:
        """Of what is missed now, after doubling the draws so many times.

        Each doubling is taken to gain the same share of the gain before it. An item that production never shows gains
        nothing, so it stays. No item's chance of being missed can fall faster than exponentially.
        """
        now, half, quarter = self.missed
        if not 0 < now < half < quarter:
            return 1.0
        decay = min((half - now) / (quarter - half), 1)
        gained = (half - now) * np.sum(decay ** np.arange(1, doublings + 1))
        return float(max(1 - gained / now, (now / half) ** (2 ** (doublings + 1) - 2)))
