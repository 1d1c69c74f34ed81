"""Moments of single decisions. Clipping is a linear map of a weight bucket's terms, so every cap follows from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.sums import Tally, square_root

PLAIN = {"weight": "mass", "weighted_reward": "return", "weighted_residual": "residual"}  # each without its weight
SHIFTED = {"return": "mass", "model": "mass", "weighted_reward": "weight"}  # what a shift of rewards adds to each


def places(names: tuple[str, ...]) -> dict[str, int]:
    """Unless rows are down-sampled, their mass is their count."""
    return {"mass": 0, "mass_squared": 0} | {name: index for index, name in enumerate(names)}


@dataclass(frozen=True)
class Moments:
    """Of each cell of rows. Empty cells at the end may be left off."""

    names: tuple[str, ...]
    values: Floats  # [cell, term, user group] sums if grouped, or else [cell, term, term] Gram matrices
    grouped: bool
    shift: float  # taken off the rewards, whose second moments would lose digits far from zero

    def __add__(self, other: Self) -> Self:
        shift = min(self.shift, other.shift, key=abs)
        short, long = sorted((self._shifted(shift), other._shifted(shift)), key=len)
        values = long.copy()
        values[: len(short)] += short
        return type(self)(self.names, values, self.grouped, shift)

    def spread(self, cells: list[int], count: int) -> Self:
        """These cells' moments at the given places, among empty ones."""
        values = np.zeros((count, *self.values.shape[1:]))
        values[cells] = self.values
        return replace(self, values=values)

    @property
    def totals(self) -> Floats:
        """[cell, term], less the shift."""
        return self.values.sum(axis=-1) if self.grouped else self.values[:, 0]

    @cached_property
    def tally(self) -> Tally:
        size = places(self.names).get("residual", len(self.names))  # it is last, and no estimator wants it unweighted
        pieces = self.values[:, :size] if self.grouped else square_root(self.values[:, :size, :size])
        unshifted = self._shift_map(0)[:size, :size] @ np.concatenate([self.totals[:, :size, None], pieces], axis=-1)
        return Tally(self.names[:size], unshifted, np.zeros(unshifted.shape[:-1]), self.grouped)

    def mapped(self, matrix: Floats) -> Floats:
        return matrix @ self.values if self.grouped else matrix @ self.values @ matrix.mT

    def _shift_map(self, shift: float) -> Floats:
        matrix, at = np.eye(len(self.names)), places(self.names)
        for name in SHIFTED.keys() & self.names:
            matrix[at[name], at[SHIFTED[name]]] = self.shift - shift
        return matrix

    def _shifted(self, shift: float) -> Floats:
        return self.values if shift == self.shift else self.mapped(self._shift_map(shift))


@dataclass(frozen=True)
class Buckets:
    """Cell i holds the rows whose weight exceeds exactly i of the caps.

    With Gram matrices, cell 0 holds all the rows instead, clipped at the first cap: that takes no picking out.
    """

    moments: Moments
    caps: tuple[float, ...]

    def __add__(self, other: Self) -> "Buckets":
        return Buckets(self.moments + other.moments, self.caps)

    @cached_property
    def _above(self) -> Moments:
        cells = self.moments.values
        return replace(self.moments, values=np.concatenate([cells[:0:-1].cumsum(axis=0)[::-1], 0 * cells[:1]]))

    @property
    def _every_cap(self) -> Ints:
        """The cell for each cap and then for none: caps above the largest weight clip nothing."""
        return np.minimum(np.arange(len(self.caps) + 1), len(self.moments.values) - 1)

    @property
    def clipped(self) -> Floats:
        """The number of rows clipped at each cap."""
        return self._above.totals[:, 0].take(self._every_cap)

    @cached_property
    def by_cap(self) -> Tally:
        names, cells = self.moments.names, self.moments.values
        at, caps = places(names), np.array([*self.caps[: len(cells) - 1], 0])
        clip = np.tile(np.eye(len(names)), (len(caps), 1, 1))
        for name, plain in (PLAIN | {"weight_squared": "mass_squared"}).items():
            if name in names:
                clip[:, at[name]] = 0
                clip[:, at[name], at[plain]] = caps**2 if name == "weight_squared" else caps
        clipped = self._above.mapped(clip)
        lightest = cells[:1] if self.moments.grouped else cells[:1] - clipped[:1]
        unclipped = np.concatenate([lightest, cells[1:]]).cumsum(axis=0)
        return replace(self.moments, values=unclipped + clipped).tally[self._every_cap]
