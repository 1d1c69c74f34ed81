"""Dynamic programming on a Markov chain whose moves are the same at every step, up to a horizon."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ope._base import Floats, Ints

_NOBODY = 1e-12  # the share of episodes still running at which the rest of the horizon adds only rounding


@dataclass(frozen=True)
class Chain:
    """What a state's chances lack of 1 is the chance that the episode ends there."""

    moves: Any  # a sparse matrix [state, next state] of chances, times the discount
    horizon: int

    @classmethod
    def of(cls, leaves: Ints, reaches: Ints, chances: Floats, states: int, discount: float, horizon: int) -> Self:
        """Moves that are listed more than once add up."""
        from scipy.sparse import csr_array  # slow to import

        return cls(csr_array((discount * chances, (leaves, reaches)), (states, states)), horizon)

    def visits(self, start: Floats) -> Floats:
        """[state]: the discounted number of times that an episode is expected to be there."""
        present, visits, onward = start, np.zeros_like(start), self.moves.T.tocsr()
        for _ in range(self.horizon):
            visits += present
            present = onward @ present
            if present.sum() < _NOBODY:
                break
        return visits

    def values(self, rewards: Floats) -> Iterator[Floats]:
        """[state, ...]: the return that is expected from each, with 1, 2, 3, ... steps of the horizon left."""
        values = np.zeros_like(rewards)
        for _ in range(self.horizon):
            values = rewards + self.moves @ values
            yield values
