"""Sums of per-unit terms, with just enough beside them to give the error of any combination."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.delta_method import Mean
from ope.data.clusters import GROUPS

NO_WEIGHT = -1e18  # the log scale of a term that is zero throughout; finite, so that scales can be subtracted

# A tally leaves out a term that equals another.
_SAME_AS = {"mass": "count", "final_weight": "weight", "final_return": "weighted_reward"}


@dataclass(frozen=True)
class Tally:
    """`values[..., term, 0]` is a term's total, and the rest of that axis holds independent pieces of it.

    Grouped, a piece is the sum over one hash group of units. Otherwise the pieces are a square root of the terms'
    Gram matrix: a few pseudo-units with exactly the second moments of all the real ones. Either way a linear map of
    terms is the same map of `values`. True values are `values * exp(log_scale)`, which lets weights overflow a float.
    """

    names: tuple[str, ...]
    values: Floats  # [..., term, 1 + piece]
    log_scale: Floats  # [..., term]
    grouped: bool

    @classmethod
    def of_units(cls, names: Sequence[str], terms: Floats, log_scale: Floats, group: Ints | None) -> Self:
        """One cell, from `terms[term, unit]`."""
        if group is None:
            pieces = _compress(np.hstack([terms, np.zeros((len(names), len(names)))]))
        else:
            pieces = np.array([np.bincount(group, term, GROUPS) for term in terms])
        values = np.hstack([terms.sum(axis=1, keepdims=True), pieces])
        return cls(tuple(names), values[None], log_scale[None], group is not None)

    @classmethod
    def stack(cls, tallies: Sequence[Self]) -> Self:
        values, log_scale = np.concatenate([t.values for t in tallies]), np.concatenate([t.log_scale for t in tallies])
        return replace(tallies[0], values=values, log_scale=log_scale)

    def __getitem__(self, cells: Ints | list[int]) -> Self:
        return replace(self, values=self.values[cells], log_scale=self.log_scale[cells])

    def __add__(self, other: Self) -> Self:
        log_scale = np.maximum(self.log_scale, other.log_scale)
        left, right = self._rescaled(log_scale), other._rescaled(log_scale)
        values = left + right
        if not self.grouped:
            values[..., 1:] = _compress(np.concatenate([left[..., 1:], right[..., 1:]], axis=-1))
        return replace(self, values=values, log_scale=log_scale)

    def spread(self, cells: list[int], count: int) -> Self:
        """These cells at the given places, among empty ones."""
        values, log_scale = np.zeros((count, *self.values.shape[1:])), np.full((count, len(self.names)), NO_WEIGHT)
        values[cells], log_scale[cells] = self.values, self.log_scale
        return replace(self, values=values, log_scale=log_scale)

    def _rescaled(self, log_scale: Floats) -> Floats:
        change = self.log_scale - log_scale
        return self.values * np.exp(change)[..., None] if change.any() else self.values

    def _index(self, name: str) -> int:
        return self.names.index(name if name in self.names else _SAME_AS[name])

    def term(self, name: str) -> Floats:
        """The term's total and pieces, in its own scale."""
        return self.values[..., self._index(name), :]

    def scale(self, name: str) -> Floats:
        return self.log_scale[..., self._index(name)]

    def ratio(self, name: str, per: str, pieces: Floats) -> Mean:
        """sum(name) / sum(per), for a sample of so many independent pieces."""
        top, bottom = self.term(name), self.term(per)
        value = top[..., 0] / bottom[..., 0]
        unbias = np.sqrt(pieces / (pieces - 1)) / bottom[..., 0]
        influence = (top[..., 1:] - value[..., None] * bottom[..., 1:]) * unbias[..., None]
        return Mean(value, influence) * np.exp(self.scale(name) - self.scale(per))


def _compress(pieces: Floats) -> Floats:
    """As many pieces as terms, with the same second moments."""
    return np.asarray(np.linalg.qr(pieces.mT, mode="r"), np.float64).mT


def square_root(gram: Floats) -> Floats:
    """Pieces whose second moments are the given Gram matrices. Directions that hold only rounding error are dropped."""
    norm = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1).clip(0))[..., None]
    unit = np.where(norm > 0, norm, 1)
    sizes, directions = np.linalg.eigh(gram / unit / unit.mT)
    return np.asarray(norm * directions * np.sqrt(np.where(sizes > 1e-14, sizes, 0))[..., None, :])
