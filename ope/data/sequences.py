"""Episodes and slates, each a run of neighbouring rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from ope._base import Floats, Ints, once
from ope.data.compiled import compiled, read_only

MAX_HORIZON = 20_000
NUMBER = "@sequence_number"  # which sequence of the frame a row belongs to
FIRST = "@first"  # whether the row opens its sequence
LAST_DAY = "@last_day"


@dataclass(frozen=True)
class Sequences:
    """Where the episodes or slates lie among a batch's rows."""

    bounds: Ints  # the first row of each, and then the number of rows

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @once
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @once
    def horizon(self) -> int:
        return int(self.lengths.max())

    @once
    def last_rows(self) -> Ints:
        return self.bounds[1:] - 1

    @once
    def steps(self) -> Ints:
        """Each row's place in its sequence, from 0."""
        return np.arange(self.bounds[-1]) - self.bounds[:-1].repeat(self.lengths)

    def discounts(self, discount: float) -> Floats | None:
        """[row]; or None if there is no discount."""
        return None if discount == 1 else (discount ** np.arange(self.horizon, dtype=np.float64))[self.steps]

    def running_total(self, column: Floats) -> Floats:
        """[row]: the sum of the column from the start of its sequence."""
        return self._accumulated(column, largest=False)

    def total(self, column: Floats) -> Floats:
        """[sequence]"""
        return totals(self.bounds, column)

    def largest(self, column: Floats) -> Floats:
        """[sequence]"""
        return self._accumulated(column, largest=True).take(self.last_rows)

    def _accumulated(self, column: Floats, largest: bool) -> Floats:
        running = np.empty(len(column))
        _accumulate(self.bounds, read_only(column), largest, running)
        return running


def totals(bounds: Ints, column: Floats) -> Floats:
    """Of each run of numbers from one bound up to the next."""
    return _totals(bounds, read_only(column))


@partial(compiled, reorder=True)
def _totals(bounds: Ints, column: Floats) -> Floats:
    sums = np.empty(len(bounds) - 1)
    for run in range(len(sums)):
        total = 0.0
        for row in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            total += column[row]
        sums[run] = total
    return sums


@compiled
def _accumulate(bounds: Ints, column: Floats, largest: bool, running: Floats) -> None:
    for sequence in range(len(bounds) - 1):
        so_far = -np.inf if largest else 0.0
        for row in range(np.uint64(bounds[sequence]), np.uint64(bounds[sequence + 1])):
            so_far = max(so_far, column[row]) if largest else so_far + column[row]
            running[row] = so_far


def first_rows(arranged: pl.DataFrame) -> Ints:
    """Of each sequence."""
    return arranged[FIRST].arg_true().to_numpy().astype(np.intp)


def split(arranged: pl.DataFrame, rows: int) -> Iterable[pl.DataFrame]:
    """Slices of about so many rows, cut between sequences."""
    if arranged.height < rows:
        return [arranged]
    starts = np.append(first_rows(arranged), arranged.height)
    cuts = np.unique(starts[starts.searchsorted(np.linspace(0, arranged.height, 2 + arranged.height // rows))])
    return (arranged[start:end] for start, end in pairwise(cuts.tolist()))
