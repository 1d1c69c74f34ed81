"""The audit of propensities by action: mean(1[action = A] / propensity) cannot exceed 1 if they are right."""

from dataclasses import dataclass, replace
from math import log
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtrit

from ope._base import Floats, Ints, add
from ope.aggregates.meanings import side_sums
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, effective_users
from ope.data.compiled import compiled

MAX_CELLS = 100_000  # past this the rarest actions are forgotten, which only lowers their sums
USER_GROUPS = 64  # with users declared, an action's sums are kept for each of so many groups of them
_SUMS = ("rows", "total", "squares")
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
        inverses = (1 if batch.sample_weight is None else batch.sample_weight) / propensity
        if c.EXAMINATION in batch:  # the propensities are then shares of exposure
            inverses = inverses * batch[c.EXAMINATION]
        action, weights = batch.frame[c.ACTION], np.empty(0) if batch.sample_weight is None else batch.sample_weight
        hashes, users = action.hash().to_numpy(), batch.user_group
        group = np.zeros(len(batch), np.intp) if users is None else users // (GROUPS // USER_GROUPS)
        first_rows, sums = _cell_sums(hashes, group, inverses, propensity)
        cells = pl.DataFrame(
            {"action": action.gather(first_rows).cast(pl.String), "group": group[first_rows]}
            | dict(zip((*_SUMS, "least", "most"), sums.T, strict=True))
        )
        sides = {}
        if cells.height <= 2 * USER_GROUPS and len(named := cells["action"].unique(maintain_order=True)) <= 2:
            sides = dict(zip(named, side_sums(hashes == hashes[0], propensity, weights), strict=False))
        if batch.sample_weight is None:
            by_group, squares = np.bincount(cells["group"].to_numpy(), sums[:, 0], USER_GROUPS), float(len(batch))
        else:
            by_group, squares = (
                np.bincount(group, batch.sample_weight, USER_GROUPS),
                float(batch.sample_weight.dot(batch.sample_weight)),
            )
        return cls(cells, by_group[: 1 if users is None else None].astype(np.float64), squares, sides)._trimmed()

    def _trimmed(self) -> Self:
        if self.cells.height <= MAX_CELLS:
            return self
        return replace(self, cells=self.cells.top_k(MAX_CELLS, by=["rows", "total"]), complete=False)

    def __add__(self, other: Self) -> Self:
        cells = _merged(pl.concat([self.cells, other.cells]), "action", "group")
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
        actions = _merged(self.cells, "action")
        least, most = actions["least"].to_numpy(), actions["most"].to_numpy()
        constant = np.allclose(least, most, rtol=1e-6, atol=0)
        return float(least.min()) if self.complete and constant and abs(least.sum() - 1) <= _ROUNDING else None

    def worst(self, alpha: float) -> Excess | None:
        rows, grouped = self.group_rows.sum(), len(self.group_rows) > 1
        effective = rows**2 / self.weight_squares
        pieces = np.count_nonzero(self.group_rows) if grouped else effective
        if pieces < 2:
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
        stderr, tail = np.sqrt(spread.clip(0) * pieces / (pieces - 1)) / rows, alpha / len(mean)
        # The error reads 0 if a few units all took one action, so allow for some that did not.
        lower = mean * (1 + log(tail) / units) + max(stdtrit(rows**2 / sizes - 1, tail), -1e100) * stderr
        top = np.nan_to_num(lower, nan=-np.inf).argmax()
        name = self.cells["action"].filter(lower[action] == lower[top]).max()  # the same on a tie, in any order
        return Excess(str(name), float(mean[top]), float(lower[top]))


def _merged(cells: pl.DataFrame, *by: str) -> pl.DataFrame:
    return cells.group_by(by).agg(pl.col(_SUMS).sum(), pl.col("least").min(), pl.col("most").max())


@compiled
def _cell_sums(hashes: NDArray[np.uint64], group: Ints, inverses: Floats, propensity: Floats) -> tuple[Ints, Floats]:
    """The first row of each action and group, and its columns of `Audit.cells`, through a hash table."""
    table = np.zeros(2 ** int(np.log2(len(hashes)) + 2), np.int32)  # a cell's number plus 1, or 0 where free
    first_rows, sums, count = np.empty(len(hashes), np.intp), np.empty((len(hashes), 5)), 0
    keys = np.empty(len(hashes), np.uint64)
    for row, inverse in enumerate(inverses):
        key = hashes[row] + np.uint64(group[row])
        slot = np.intp(key & np.uint64(len(table) - 1))
        while table[slot] and keys[table[slot] - 1] != key:
            slot = (slot + 67) & (len(table) - 1)
        if not table[slot]:
            keys[count], first_rows[count], sums[count] = key, row, (0.0, 0.0, 0.0, np.inf, 0.0)
            count += 1
            table[slot] = count
        cell = table[slot] - 1
        sums[cell, 0] += 1
        sums[cell, 1] += inverse
        sums[cell, 2] += inverse * inverse
        sums[cell, 3] = min(sums[cell, 3], propensity[row])
        sums[cell, 4] = max(sums[cell, 4], propensity[row])
    return first_rows[:count], sums[:count].copy()
