"""Moments of single decisions by weight bucket. Clipping is a linear map of a bucket's terms, so every cap follows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ope.mean import Floats, Ints
from ope.tally import Tally, square_root

PLAIN = {"weight": "mass", "weighted_reward": "return", "weighted_residual": "residual"}  # each without its weight
SHIFTED = {"return": "mass", "model": "mass", "weighted_reward": "weight"}  # what a shift of rewards adds to each


def places(names: tuple[str, ...]) -> dict[str, int]:
    """Unless rows are down-sampled, their mass is their count."""
    return {"mass": 0, "mass_squared": 0} | {name: index for index, name in enumerate(names)}


@dataclass(frozen=True)
class Moments:
    """Cell i holds the rows whose weight exceeds exactly i of the caps. Empty cells at the end are left off."""

    names: tuple[str, ...]
    values: Floats  # [cell, term, user group] sums if grouped, or else [cell, term, term] Gram matrices
    grouped: bool
    shift: float  # taken off the rewards, whose second moments would lose digits far from zero
    caps: tuple[float, ...] = ()

    def __add__(self, other: Self) -> Self:
        shift = min(self.shift, other.shift, key=abs)
        short, long = sorted((self._shifted(shift), other._shifted(shift)), key=len)
        return replace(self, values=np.concatenate([long[: len(short)] + short, long[len(short) :]]), shift=shift)

    @cached_property
    def _above(self) -> Floats:
        return np.concatenate([self.values[:0:-1].cumsum(axis=0)[::-1], np.zeros_like(self.values[:1])])

    @property
    def _every_cap(self) -> Ints:
        """The cell for each cap and then for none: caps above the largest weight clip nothing."""
        return np.minimum(np.arange(len(self.caps) + 1), len(self.values) - 1)

    @property
    def clipped(self) -> Floats:
        """The number of rows clipped at each cap."""
        return self._totals(self._above)[:, 0].take(self._every_cap)

    @cached_property
    def by_cap(self) -> Tally:
        at, caps = places(self.names), np.array([*self.caps[: len(self.values) - 1], 0])
        clip = np.tile(np.eye(len(self.names)), (len(caps), 1, 1))
        for name, plain in (PLAIN | {"weight_squared": "mass_squared"}).items():
            if name in self.names:
                clip[:, at[name]] = 0
                clip[:, at[name], at[plain]] = caps**2 if name == "weight_squared" else caps
        return self._tally(self.values.cumsum(axis=0) + self._mapped(clip, self._above))[self._every_cap]

    @property
    def by_cell(self) -> Tally:
        """For cells that are not weight buckets."""
        return self._tally(self.values)

    def _mapped(self, matrix: Floats, values: Floats) -> Floats:
        return matrix @ values if self.grouped else matrix @ values @ matrix.mT

    def _shift_map(self, shift: float) -> Floats:
        matrix, at = np.eye(len(self.names)), places(self.names)
        for name in SHIFTED.keys() & self.names:
            matrix[at[name], at[SHIFTED[name]]] = self.shift - shift
        return matrix

    def _shifted(self, shift: float) -> Floats:
        return self.values if shift == self.shift else self._mapped(self._shift_map(shift), self.values)

    def _totals(self, values: Floats) -> Floats:
        return values.sum(axis=-1) if self.grouped else values[:, 0]

    def _tally(self, values: Floats) -> Tally:
        totals, pieces = self._totals(values), values if self.grouped else square_root(values)
        unshifted = self._shift_map(0) @ np.concatenate([totals[..., None], pieces], axis=-1)
        return Tally(self.names, unshifted, np.zeros(totals.shape), self.grouped)
