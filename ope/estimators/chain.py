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
        return self._summed(self.moves.T.tocsr(), start, 1)

    def values(self, rewards: Floats) -> Iterator[Floats]:
        """[state, ...]: the return that is expected from each, with 1, 2, 3, ... steps of the horizon left."""
        values = np.zeros_like(rewards)
        for _ in range(self.horizon):
            values = rewards + self.moves @ values
            yield values

    def whole_values(self, rewards: Floats) -> Floats:
        """[state]: the last of `values`, without the steps that no episode lasts for."""
        return self._summed(self.moves, rewards, np.abs(rewards).max(initial=0))

    def _summed(self, step: Any, first: Floats, scale: float) -> Floats:
        """first + step @ first + step @ step @ first + ..., up to the horizon or until the terms have died away."""
        term, total = first, np.zeros_like(first)
        for _ in range(self.horizon):
            total += term
            term = step @ term
            if np.abs(term).sum() <= _NOBODY * scale:
                break
        return total
