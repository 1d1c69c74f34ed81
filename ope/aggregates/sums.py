"""Sums of per-unit terms, with just enough beside them to give the error of any combination."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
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
    "sample_weight": "count",
    "sample_weight_squared": "count",
    "final_weight": "weight",
    "final_reward": "weighted_reward",
}
_MOST_COLUMNS = 12
_BLOCK = 264  # units whose terms fit in the processor's first cache; a power of two would crowd some of its lines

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
        products = [(None, None), *terms.values()]
        if group is None:
            values = _triangular(products, cells)
        else:
            values = np.zeros((cells.count, len(names), 1 + groups))
            group = read_only(group if groups == GROUPS else group // (GROUPS // groups))
            for term, (left, right) in enumerate(products):
                add_by_group(read_only(left), read_only(right), cells.index, group, term, values)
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
        values = running_sums(self.values)
        if not self.grouped:
            components = np.hstack(list(self.values[..., 1:]))
            included = np.tri(len(self)).repeat(len(self.names), axis=1)
            values[..., 1:] = _compress(components * included[:, None])
        return replace(self, values=values)

    def merged(self) -> Self:
        """All the cells as one. They must share their scales."""
        values = self.values.sum(axis=0, keepdims=True)
        if not self.grouped:
            values[..., 1:] = _compress(np.hstack(list(self.values[..., 1:])))
        return replace(self, values=values, log_scale=self.log_scale[-1:])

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

    def total(self, name: str, components: Floats) -> Mean:
        """In the term's own scale. Its influence is not centred, so it serves only in ratios."""
        term = self.term(name)
        return Mean(term[..., 0], term[..., 1:] * np.sqrt(components / (components - 1))[..., None])

    def ratio(self, name: str, per: str, components: Floats) -> Mean:
        """sum(name) / sum(per), for a sample of so many independent components."""
        mean = self.total(name, components) / self.total(per, components)
        factor = np.exp(self.scale(name) - self.scale(per))
        return mean * np.where(np.isinf(factor) & (mean.value == 0), 0, factor)  # 0 stays 0 in any scale.


def running_sums(cells: Floats) -> Floats:
    """Along the first axis, where NumPy's own `cumsum` is several times slower."""
    return np.array([*accumulate(cells)])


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


def same_length(columns: Iterable[Floats | None]) -> tuple[Floats, ...]:
    """The columns, padded with empty ones, since a loop is compiled afresh for each length of a tuple."""
    given = tuple(map(read_only, columns))
    return given + (read_only(None),) * (_MOST_COLUMNS - len(given))


def aligned_ones(rows: int) -> Floats:
    """Room for some terms of a block of units. Loops are faster when each row starts a line of the cache."""
    memory = np.ones(rows * _BLOCK + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: rows * _BLOCK].reshape(rows, _BLOCK)


def _triangular(products: list[Product], cells: Cells) -> Floats:
    """The values of an ungrouped tally. Each column is gathered once, however many terms it is a factor of."""
    distinct = {id(factor): factor for product in products for factor in product}  # The first is the count's None.
    factors = np.array([[list(distinct).index(id(factor)) for factor in product] for product in products])
    columns, scratch = same_length(distinct.values()), aligned_ones(len(distinct) + len(products))
    values = np.zeros((cells.count, len(products), 1 + len(products)))
    gathered, block = scratch[: len(distinct)], scratch[len(distinct) :]
    _factorise(columns, factors, *cells.sorted, gathered, block, np.empty(len(products)), values)
    return values


@partial(compiled, reorder=True)
def _factorise(
    columns: tuple[Floats, ...],
    factors: Ints,
    order: Order,
    bounds: Ints,
    gathered: Floats,
    block: Floats,
    dots: Floats,
    values: Floats,
) -> None:
    """Work out the terms of each cell's units, a block at a time, and take them into the cell's values."""
    for cell in range(len(values)):
        for start in range(bounds[cell], bounds[cell + 1], _BLOCK):
            units = order[start : min(start + _BLOCK, bounds[cell + 1])]
            for place in range(1, len(gathered)):
                column = columns[place]
                for i in range(len(units)):
                    gathered[place, i] = column[units[i]]
            for term in range(len(block)):
                left, right, total = np.uint64(factors[term, 0]), np.uint64(factors[term, 1]), 0.0
                for i in range(len(units)):
                    block[term, i] = product = gathered[left, i] * gathered[right, i]
                    total += product
                dots[term] = total  # The first term is the count, so a total is a dot product with it.
                values[cell, term, 0] += total
            _reflect(block, len(units), dots, values[cell])


@partial(compiled, reorder=True)
def _reflect(block: Floats, units: int, dots: Floats, values: Floats) -> None:
    """Update a triangular factor with more units, by one Householder reflection for each term.

    `dots` holds each term's dot product with the pivot. Those with the next pivot are taken in the same pass.
    """
    for pivot in range(len(block)):
        before = values[pivot, 1 + pivot]
        norm = values[pivot, 1 + pivot] = sqrt(before * before + dots[pivot])
        for term in range(pivot + 1, len(block)):
            share = dot = 0.0
            if norm > 0:
                old = values[term, 1 + pivot]
                new = values[term, 1 + pivot] = (before * old + dots[term]) / norm
                share = (old + new) / (before + norm)
            if term == pivot + 1:  # As a loop of its own, this lets the compiler see that the rows below differ.
                for i in range(units):
                    block[term, i] = rest = block[term, i] - share * block[pivot, i]
                    dot += rest * rest
            else:
                for i in range(units):
                    block[term, i] = rest = block[term, i] - share * block[pivot, i]
                    dot += rest * block[pivot + 1, i]
            dots[term] = dot
