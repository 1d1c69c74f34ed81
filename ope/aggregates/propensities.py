"""The audit of propensities by action: mean(1[action = A] / propensity) cannot exceed 1 if they are right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Self

import numpy as np
import polars as pl
from scipy.special import stdtrit

from ope._base import Floats, Ints, add
from ope.aggregates.meanings import side_sums
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, ODD, effective_users
from ope.data.compiled import compiled, read_only
from ope.data.groups import Codes, numbered

MAX_CELLS = 100_000  # past this the rarest actions are forgotten, which only lowers their sums
USER_GROUPS = 64  # with users declared, an action's sums are kept for each of so many groups of them
_FIGURES = ("rows", "total", "squares", "least", "most")
_ROUNDING = 1.5e-3  # what a log may lose of its propensities' sum, as with three arms of 0.333


@dataclass(frozen=True)
class Excess:
    """The action whose propensities look most wrong."""

    action: str
    mean: float
    lower: float  # a bound on that mean which holds for all actions at once


@dataclass(frozen=True)
class Audit:
    cells: pl.DataFrame  # action, group; the number, sum and sum of squares of 1 / propensity; its least and most
    group_rows: Floats  # [group]: the rows in each
    weight_squares: float  # of the sample weights, summed over rows
    sides: dict[str, Floats]  # by action, while there are at most two: see `side_sums`
    complete: bool = True  # whether every logged action is still there

    @classmethod
    def of(cls, batch: Batch, propensity: Floats) -> Self:
        action, users, sample_weight = batch.frame[c.ACTION], batch.user_group, batch.sample_weight
        inverses = (1 if sample_weight is None else sample_weight) / propensity
        if c.EXAMINATION in batch:  # The propensities are then shares of exposure.
            inverses = inverses * batch[c.EXAMINATION]
        group = np.zeros(len(batch), np.intp) if users is None else users // (GROUPS // USER_GROUPS)
        cells = _cells(action, group, (None, inverses, inverses**2, propensity, propensity))
        sides = {}
        if cells.height <= 2 * USER_GROUPS and len(named := cells["action"].unique(maintain_order=True)) <= 2:
            is_first = action.eq_missing(action[0]).to_numpy()
            sides = dict(zip(named, side_sums(is_first, propensity, read_only(sample_weight)), strict=False))
        groups, rows = (cells["group"], cells["rows"]) if sample_weight is None else (group, sample_weight)
        by_group = np.bincount(np.asarray(groups), np.asarray(rows), 1 if users is None else USER_GROUPS).astype(
            np.float64
        )
        squares = len(batch) if sample_weight is None else sample_weight.dot(sample_weight)
        return cls(cells, by_group, float(squares), sides)._trimmed()

    def _trimmed(self) -> Self:
        if self.cells.height <= MAX_CELLS:
            return self
        return replace(self, cells=self.cells.top_k(MAX_CELLS, by=["rows", "total"]), complete=False)

    def __add__(self, other: Self) -> Self:
        cells = _merged(pl.concat([self.cells, other.cells], rechunk=True))
        squares, complete = self.weight_squares + other.weight_squares, self.complete and other.complete
        sides = add(self.sides, other.sides) if self.sides and other.sides else {}
        return type(self)(
            cells, self.group_rows + other.group_rows, squares, sides if len(sides) <= 2 else {}, complete
        )._trimmed()

    @property
    def actions(self) -> pl.Series:
        return self.cells["action"].unique()

    @property
    def rows_per_user(self) -> float:
        """By how much users who keep their action can widen the errors' variance."""
        return float(self.group_rows.sum() / effective_users(self.group_rows)) if len(self.group_rows) > 1 else 1.0

    @property
    def proven_floor(self) -> float | None:
        """The least propensity, if the logs prove what production was, as in a test with all its arms present.

        They do when each action has one propensity wherever it is logged, and those sum to 1.
        """
        actions = _merged(self.cells.with_columns(group=pl.col("group") * 0))
        least, most = actions["least"].to_numpy(), actions["most"].to_numpy()
        constant = np.allclose(least, most, rtol=1e-6, atol=0)
        return float(least.min()) if self.complete and constant and abs(least.sum() - 1) <= _ROUNDING else None

    def worst(self, alpha: float) -> Excess | None:
        rows, grouped = self.group_rows.sum(), len(self.group_rows) > 1
        effective = rows**2 / self.weight_squares
        components = np.count_nonzero(self.group_rows) if grouped else effective
        if components < 2:
            return None
        total, squares, group = (self.cells[name].to_numpy() for name in ("total", "squares", "group"))
        action = self.cells["action"].rank("dense").to_numpy() - 1 if grouped else np.arange(len(total))
        mean = np.bincount(action, total) / rows
        if grouped:
            sizes, units = (
                float(self.group_rows @ self.group_rows),
                min(float(effective_users(self.group_rows)), effective),
            )
            spread = np.bincount(action, total * (total - 2 * mean[action] * self.group_rows[group])) + mean**2 * sizes
        else:
            sizes, units, spread = self.weight_squares, effective, squares - mean**2 * rows
        stderr, tail = np.sqrt(spread.clip(0) * components / (components - 1)) / rows, alpha / len(mean)
        # The error reads 0 if a few units all took one action, so allow for some that did not.
        lower = mean * (1 + log(tail) / units) + max(stdtrit(rows**2 / sizes - 1, tail), -1e100) * stderr
        top = np.nan_to_num(lower, nan=-np.inf).argmax()
        name = self.cells["action"].filter(lower[action] == lower[top]).max()  # A tie then gives the same in any order.
        return Excess(str(name), float(mean[top]), float(lower[top]))


def _merged(cells: pl.DataFrame) -> pl.DataFrame:
    return _cells(cells["action"], cells["group"].to_numpy(), [cells[name].to_numpy() for name in _FIGURES])


def _cells(action: pl.Series, group: Ints, figures: Sequence[Floats | None]) -> pl.DataFrame:
    """One row for each action and group, from the `_FIGURES` of rows or of other cells. None counts 1 for each."""
    cell, first_rows = numbered(action.hash().to_numpy() + group.astype(np.uint64) * ODD)
    merged = np.tile([0, 0, 0, np.inf, 0], (len(first_rows), 1))
    _merge(cell, tuple(map(read_only, figures)), merged)
    keys = {"action": action.gather(first_rows).cast(pl.String), "group": group[first_rows]}
    return pl.DataFrame(keys | dict(zip(_FIGURES, merged.T, strict=True)))


@compiled
def _merge(cell: Codes, figures: tuple[Floats, ...], merged: Floats) -> None:
    rows, total, squares, least, most = figures
    for row in range(len(cell)):
        own = np.uint32(cell[row])
        merged[own, 0] += rows[row] if len(rows) else 1.0
        merged[own, 1] += total[row]
        merged[own, 2] += squares[row]
        merged[own, 3] = min(merged[own, 3], least[row])
        merged[own, 4] = max(merged[own, 4], most[row])
