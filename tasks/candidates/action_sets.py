"""The actions that rows offer, and sums over each row's actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.tasks.candidates.policy import like
from ope.tasks.sources.coerce import as_key


def items_of(lists: pl.Series) -> pl.Series:
    return lists.filter(lists.list.len().fill_null(0) > 0).explode()


def _rows_of(lengths: pl.Series) -> Ints:
    return np.repeat(np.arange(len(lengths)), lengths.to_numpy())


def _places(actions: pl.Series, among: pl.Series) -> Ints:
    """Where each action is among those, or else one past their end."""
    known = like(among, actions.dtype).to_frame("action").with_row_index().drop_nulls()
    found = actions.to_frame("action").join(known, on="action", how="left", maintain_order="left")
    return found["index"].fill_null(len(among)).to_numpy().astype(np.intp)


@dataclass(frozen=True)
class Grid:
    """Every row offers the same actions. Arrays are [action, row]."""

    actions: pl.Series

    def arranged(self, row_after_row: Floats) -> Floats:
        return np.ascontiguousarray(row_after_row.reshape(-1, len(self.actions)).T)

    def total(self, numbers: NDArray[Any]) -> Floats:
        """Over each row's actions, in a shape that can be combined with `numbers`."""
        return np.asarray(numbers.sum(axis=0), np.float64)

    def largest(self, numbers: Floats) -> Floats:
        return np.asarray(numbers.max(axis=0))

    def probabilities(self, shares: Floats, logged: pl.Series, others: Sequence[str]) -> list[pl.Series]:
        """A row with a share of NaN gets null."""
        shares, blank = np.vstack([shares, np.zeros(len(logged))]), 0 * self.total(shares)
        found = [shares[_places(logged, self.actions), np.arange(len(logged))]]
        found += list(shares[_places(pl.Series(others), self.actions)]) if others else []
        return [pl.Series(column + blank, nan_to_null=True) for column in found]


@dataclass(frozen=True)
class Ragged:
    """Each row offers its own. Arrays hold them end to end, so that no row pays for another's."""

    row: Ints
    action: pl.Series

    @classmethod
    def listed(cls, lists: pl.Series) -> Self:
        return cls(_rows_of(lists.list.len().fill_null(0)), as_key(items_of(lists)))

    @classmethod
    def numbered(cls, lengths: pl.Series) -> Self:
        row = _rows_of(lengths)
        return cls(row, pl.Series(np.arange(len(row)) - (lengths.cum_sum() - lengths).to_numpy()[row]))

    def arranged(self, row_after_row: Floats) -> Floats:
        return row_after_row

    def total(self, numbers: NDArray[Any]) -> Floats:
        return np.asarray(np.bincount(self.row, numbers)[self.row], np.float64)

    def largest(self, numbers: Floats) -> Floats:
        best = np.full(self.row.max(initial=0) + 1, -np.inf)
        np.maximum.at(best, self.row, numbers)
        return best[self.row]

    def probabilities(self, shares: Floats, logged: pl.Series, others: Sequence[str]) -> list[pl.Series]:
        """A row that offers nothing, or has a share of NaN, gets null."""
        rows, dtype = len(logged), self.action.dtype
        taken = (self.action == like(logged, dtype).gather(self.row)).fill_null(False).to_numpy()
        found = [np.where(np.bincount(self.row, minlength=rows), np.bincount(self.row, shares * taken, rows), np.nan)]
        if others:
            cell = _places(self.action, pl.Series(others)) * rows + self.row
            found += list(np.bincount(cell, shares, (len(others) + 1) * rows).reshape(-1, rows)[:-1])
        return [pl.Series(column, nan_to_null=True) for column in found]


ActionSet = Grid | Ragged
