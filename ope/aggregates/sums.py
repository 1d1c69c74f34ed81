"""Sums of per-unit terms, with just enough beside them to give the error of any combination."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.delta_method import Mean
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import Cells, Index, Order

NO_WEIGHT = -1e18  # the log scale of a term that is zero throughout; finite, so that scales can be subtracted

# A tally leaves out a term that equals another.
_SAME_AS = {
    "mass": "count",
    "mass_squared": "count",
    "final_weight": "weight",
    "final_return": "weighted_reward",
    "final_denominator": "weighted_denominator",
}
_MOST_TERMS = 12
_BLOCK = 512  # units whose terms fit in the processor's first cache

Product = tuple[Floats | None, Floats | None]  # a term of each unit, as two factors; None is 1


@dataclass(frozen=True)
class Tally:
    """`values[..., term, 0]` is a term's total, and the rest of that axis holds independent components of it.

    Grouped, a component is the sum over one hash group of units. Otherwise the components are the triangular factor
    of the terms' QR decomposition: a few pseudo-units with exactly the second moments of all the real ones, and
    without the digits that squaring would lose. Either way a linear map of terms is the same map of `values`.
    True values are `values * exp(log_scale)`, which lets weights overflow a float.
    """

    names: tuple[str, ...]
    values: Floats  # [..., term, 1 + component]
    log_scale: Floats  # [..., term]
    grouped: bool

    @classmethod
    def of(cls, terms: Mapping[str, Product], cells: Cells, group: Ints | None, groups: int = GROUPS) -> Self:
        """The count and the terms of each cell's units. `group` is below `GROUPS`, and is merged into fewer."""
        names = ("count", *terms)
        factors = [read_only(factor) for product in ((None, None), *terms.values()) for factor in product]
        values = np.zeros((cells.count, len(names), 1 + (len(names) if group is None else groups)))
        if group is None:
            padded = (*factors, *[factors[0]] * (2 * _MOST_TERMS - len(factors)))  # One length compiles once.
            _factorise(padded, *cells.sorted, np.empty((len(names), _BLOCK)), values)
        else:
            group = read_only(group if groups == GROUPS else group // (GROUPS // groups))
            for term in range(len(names)):
                add_by_group(factors[2 * term], factors[2 * term + 1], cells.index, group, term, values)
            values[..., 0] = values[..., 1:].sum(axis=-1)
        return cls(names, values, np.zeros(values.shape[:-1]), group is not None)

    @classmethod
    def stack(cls, tallies: Sequence[Self]) -> Self:
        values, log_scale = np.concatenate([t.values for t in tallies]), np.concatenate([t.log_scale for t in tallies])
        return replace(tallies[0], values=values, log_scale=log_scale)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, cells: Ints | list[int] | slice) -> Self:
        return type(self)(self.names, self.values[cells], self.log_scale[cells], self.grouped)

    def __add__(self, other: Self) -> Self:
        log_scale = np.maximum(self.log_scale, other.log_scale)
        left, right = self._rescaled(log_scale), other._rescaled(log_scale)
        values = left + right
        if not self.grouped:
            values[..., 1:] = _compress(np.concatenate([left[..., 1:], right[..., 1:]], axis=-1))
        return type(self)(self.names, values, log_scale, self.grouped)

    def cumulative(self) -> Self:
        """Each cell with all those before it. The cells must share their scales."""
        values = self.values.cumsum(axis=0)
        if not self.grouped:
            components = np.hstack(list(self.values[..., 1:]))
            included = np.tri(len(self)).repeat(len(self.names), axis=1)
            values[..., 1:] = _compress(components * included[:, None])
        return replace(self, values=values)

    def spread(self, cells: list[int], count: int) -> Self:
        """These cells at the given places, among empty ones."""
        if len(cells) == count:
            return self
        values, log_scale = np.zeros((count, *self.values.shape[1:])), np.full((count, len(self.names)), NO_WEIGHT)
        values[cells], log_scale[cells] = self.values, self.log_scale
        return replace(self, values=values, log_scale=log_scale)

    def folded(self, groups: int) -> Self:
        """With neighbouring groups merged, so that at most so many remain."""
        total, components = self.values[..., :1], self.values[..., 1:]
        if not self.grouped or components.shape[-1] <= groups:
            return self
        merged = components.reshape(*components.shape[:-1], groups, -1).sum(axis=-1)
        return replace(self, values=np.concatenate([total, merged], axis=-1))

    def _rescaled(self, log_scale: Floats) -> Floats:
        change = self.log_scale - log_scale
        return self.values * np.exp(change)[..., None] if change.any() else self.values

    def _index(self, name: str) -> int:
        return self.names.index(name if name in self.names else _SAME_AS[name])

    def term(self, name: str) -> Floats:
        """The term's total and components, in its own scale."""
        return self.values[..., self._index(name), :]

    def scale(self, name: str) -> Floats:
        return self.log_scale[..., self._index(name)]

    def ratio(self, name: str, per: str, components: Floats) -> Mean:
        """sum(name) / sum(per), for a sample of so many independent components."""
        top, bottom = self.term(name), self.term(per)
        value = top[..., 0] / bottom[..., 0]
        unbias = np.sqrt(components / (components - 1)) / bottom[..., 0]
        influence = (top[..., 1:] - value[..., None] * bottom[..., 1:]) * unbias[..., None]
        return Mean(value, influence) * np.exp(self.scale(name) - self.scale(per))


def groups_within(budget: int, cells: int) -> int:
    """How many groups each of so many cells may have. Fewer would leave errors too few degrees of freedom."""
    return min(1 << (max(budget // cells, 16).bit_length() - 1), GROUPS)


def _compress(components: Floats) -> Floats:
    """As many components as terms, with the same second moments."""
    return np.asarray(np.linalg.qr(components.mT, mode="r"), np.float64).mT


@compiled
def add_by_group(left: Floats, right: Floats, cell: Index, group: Ints, term: int, values: Floats) -> None:
    for unit in range(len(group)):
        product = (left[unit] if len(left) else 1.0) * (right[unit] if len(right) else 1.0)
        values[cell[unit], np.uint64(term), np.uint64(1 + group[unit])] += product


@compiled
def _factorise(factors: tuple[Floats, ...], order: Order, bounds: Ints, block: Floats, values: Floats) -> None:
    """Work out the terms of each cell's units, a block at a time, and take them into the cell's values."""
    for cell in range(len(values)):
        for start in range(bounds[cell], bounds[cell + 1], _BLOCK):
            units = order[start : min(start + _BLOCK, bounds[cell + 1])]
            for term in range(len(block)):
                left, right = factors[2 * term], factors[2 * term + 1]
                for i in range(len(units)):
                    block[term, i] = (left[units[i]] if len(left) else 1.0) * (right[units[i]] if len(right) else 1.0)
            _absorb(block, len(units), values[cell])


@partial(compiled, reorder=True)
def _absorb(block: Floats, units: int, values: Floats) -> None:
    """Update a triangular factor with more units, by one Householder reflection for each term."""
    for pivot in range(len(block)):
        before = norm = values[pivot, 1 + pivot]
        for term in range(pivot, len(block)):
            dot = 0.0
            for i in range(units):
                dot += block[pivot, i] * block[term, i]
            if pivot == 0:  # The first term is the count, so this is the term's total.
                values[term, 0] += dot
            if term == pivot:
                if dot == 0:
                    break
                norm = values[pivot, 1 + pivot] = sqrt(before * before + dot)
                continue
            old = values[term, 1 + pivot]
            new = values[term, 1 + pivot] = (before * old + dot) / norm
            share = (old + new) / (before + norm)
            for i in range(units):
                block[term, i] -= share * block[pivot, i]
