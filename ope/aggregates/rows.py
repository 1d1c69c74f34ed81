"""The hot loop: single decisions to their moments, by weight bucket or by segment."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, pairwise
from math import ceil

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.moments import PLAIN, SHIFTED, Buckets, Moments
from ope.data.clusters import GROUPS
from ope.data.groups import Cells, Index, buckets
from ope.data.pairs import PAIR_GROUPS
from ope.weights.units import WeightedRows

BLOCK = 65_536  # rows whose terms are built at once: enough to hide Python, few enough for the cache


def by_cell(rows: WeightedRows, cells: Cells) -> Moments:
    """The uncapped moments of each cell."""
    terms = _Terms(rows)
    if terms.grouped:
        return terms.group_sums(cells.index, len(cells))
    return terms.mirrored(terms.grams(cells, rows.weight, cells.order))


def by_bucket(rows: WeightedRows, caps: tuple[float, ...]) -> Buckets:
    terms, first = _Terms(rows), caps[0] if caps else np.inf
    if terms.grouped:
        return Buckets(terms.group_sums(*buckets(rows.weight, caps)), caps)
    (heavy,) = (rows.weight > first).nonzero()  # most rows are not, and those are never sorted or gathered
    weight = rows.weight.take(heavy)
    cells = Cells.of(*buckets(weight, caps))
    grams = terms.grams(cells, weight, heavy.take(cells.order))
    grams[0] = terms.clipped_gram(first)
    return Buckets(terms.mirrored(grams), caps)


class _Terms:
    """The terms of a batch of rows: the count, then those that hold the weight, then the plain ones."""

    def __init__(self, rows: WeightedRows) -> None:
        self.rows, self.grouped = rows, rows.user_group is not None
        self.shift = rows.reward_span.low if rows.reward_span.low >= 0 else min(rows.reward_span.high, 0.0)
        self.weighted = ("weight", "weighted_reward", *["weighted_residual"] * (rows.residual is not None))
        self.plain = {} if rows.mass is None else {"mass": rows.mass}
        for name, column in (("return", rows.reward), ("model", rows.model), ("residual", rows.residual)):
            if column is not None:
                shifted = column - self.shift if self.shift and name in SHIFTED else column
                self.plain[name] = shifted if rows.mass is None else shifted * rows.mass
        self.names = ("count", *self.weighted, *self.plain)

    def _weigh(self, terms: Floats, plain: dict[str, Floats]) -> None:
        """Fill in the weighted terms, given the weights in the place of the first."""
        for row in range(len(self.weighted), 0, -1):
            if (name := PLAIN[self.names[row]]) in plain:
                np.multiply(terms[1], plain[name], out=terms[row])

    def _blocks(self, cap: float) -> Iterator[tuple[slice, Floats, dict[str, Floats]]]:
        """Blocks of rows, with their count and weighted terms in an array that is reused, and their plain terms."""
        size = len(self.rows.weight)
        step = ceil(size / ceil(size / BLOCK))
        terms = np.empty((0, 0))
        for start in range(0, size, step):
            block = slice(start, min(start + step, size))
            if terms.shape[1] != block.stop - start:
                terms = np.empty((1 + len(self.weighted), block.stop - start))
                terms[0] = 1
            np.minimum(self.rows.weight[block], cap, out=terms[1])
            self._weigh(terms, plain := {name: column[block] for name, column in self.plain.items()})
            yield block, terms, plain

    def grams(self, cells: Cells, weight: Floats, order: Ints) -> Floats:
        """The lower half of each cell's Gram matrix. The cells sort these weights, and `order` gives their rows."""
        size = len(self.names)
        terms, grams = np.empty((size, len(order))), np.zeros((len(cells), size, size))
        terms[0], grams[:, 0, 0] = 1, np.diff(cells.bounds)
        weight.take(cells.order, out=terms[1], mode="wrap")
        plain = zip(self.plain.items(), terms[-len(self.plain) :], strict=True)
        self._weigh(terms, {name: column.take(order, out=term, mode="wrap") for (name, column), term in plain})
        for cell, (start, end) in enumerate(pairwise(cells.bounds)):
            if start < end:
                run = terms[:, start:end]
                grams[cell, 1:, :4] = np.matvec(run[:4], run[1:])  # BLAS is fastest on four terms at a time
                grams[cell, 4:, -4:] = np.matvec(run[-4:], run[4:])
        return grams

    def clipped_gram(self, cap: float) -> Floats:
        """The same of all the rows at a cap. Only clipping needs the plain residual, so it is left at 0."""
        gram = np.zeros((len(self.names), len(self.names)))
        gram[0, 0] = len(self.rows.weight)
        for _, terms, plain in self._blocks(cap):
            columns = [column for name, column in plain.items() if name != "residual"]
            # Unlike `@`, `dot` lets other threads run.
            gram[1 : len(terms) + len(columns), : len(terms)] += [terms.dot(term) for term in (*terms[1:], *columns)]
            for (i, one), (j, other) in combinations_with_replacement(enumerate(columns, len(terms)), 2):
                gram[j, i] += one.dot(other)
        return gram

    def mirrored(self, halves: Floats) -> Moments:
        place = np.arange(len(self.names))
        return Moments(self.names, np.where(place[:, None] >= place, halves, halves.mT), False, self.shift)

    def group_sums(self, index: Index, cells: int) -> Moments:
        """The sum of each term, and of the squares of weight and mass, in each cell and user group."""
        assert self.rows.user_group is not None
        squared = ["weight", *["mass"] * ("mass" in self.plain)]
        names = (*self.names[:2], *(f"{name}_squared" for name in squared), *self.names[2:])
        sums = np.zeros((len(names), cells * GROUPS))
        for block, terms, plain in self._blocks(np.inf):
            place = index[block].astype(np.intp) * GROUPS + self.rows.user_group[block]
            named = dict(zip(self.names, terms, strict=False)) | plain
            named |= {f"{name}_squared": np.square(named[name]) for name in squared}
            for name, total in zip(names, sums, strict=True):
                np.add.at(total, place, named[name])
        return Moments(names, sums.reshape(-1, cells, GROUPS).swapaxes(0, 1), True, self.shift)


def pair_sums(rows: WeightedRows, groups: Ints | int) -> Floats:
    """The sums of w and w r in each group."""
    terms = rows.weight if rows.mass is None else rows.weight * rows.mass, rows.weighted_reward
    if not isinstance(groups, int):
        return np.array([np.bincount(groups, term, PAIR_GROUPS) for term in terms])
    sums, (cycles, rest) = np.empty((2, PAIR_GROUPS)), divmod(len(rows.weight), PAIR_GROUPS)
    for total, term in zip(sums, terms, strict=True):
        np.ones(cycles).dot(term[: cycles * PAIR_GROUPS].reshape(cycles, PAIR_GROUPS), out=total)
        total[:rest] += term[cycles * PAIR_GROUPS :]
    return np.concatenate([sums[:, -groups:], sums[:, :-groups]], axis=1)
