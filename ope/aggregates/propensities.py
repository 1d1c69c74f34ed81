"""The audit of propensities by action: mean(1[action = A] / propensity) cannot exceed 1 if they are right."""

from dataclasses import dataclass, replace
from math import log
from typing import Self

import numpy as np
import polars as pl
from scipy.special import stdtrit

from ope._base import Floats
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, effective_users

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
    mass: Floats  # [group]: the rows in each
    mass_squares: float  # summed over rows
    complete: bool = True  # whether every logged action is still there

    @classmethod
    def of(cls, batch: Batch, propensity: Floats) -> Self:
        inverses = (1 if batch.mass is None else batch.mass) / propensity
        if c.EXAMINATION in batch:  # the propensities are then shares of exposure
            inverses = inverses * batch[c.EXAMINATION]
        frame = pl.DataFrame({"action": batch.frame[c.ACTION], "inverse": inverses, "propensity": propensity})
        inverse = pl.col("inverse")
        sums = {"rows": pl.len().cast(pl.Int64), "total": inverse.sum(), "squares": (inverse * inverse).sum()}
        sums |= {"least": pl.col("propensity").min(), "most": pl.col("propensity").max()}
        if batch.user_group is None:
            cells = frame.group_by("action").agg(**sums).with_columns(group=pl.lit(0, pl.Int64))
            mass = np.array([len(batch) if batch.mass is None else batch.mass.sum()], np.float64)
        else:
            group = batch.user_group // (GROUPS // USER_GROUPS)
            cells = frame.with_columns(group=group).group_by("action", "group").agg(**sums)
            mass = np.bincount(group, batch.mass, USER_GROUPS).astype(np.float64)
        squares = float(len(batch) if batch.mass is None else batch.mass.dot(batch.mass))
        return cls(cells.select(pl.col("action").cast(pl.String), "group", *sums), mass, squares)._trimmed()

    def _trimmed(self) -> Self:
        if self.cells.height <= MAX_CELLS:
            return self
        return replace(self, cells=self.cells.top_k(MAX_CELLS, by=["rows", "total"]), complete=False)

    def __add__(self, other: Self) -> Self:
        cells = _merged(pl.concat([self.cells, other.cells]), "action", "group")
        squares, complete = self.mass_squares + other.mass_squares, self.complete and other.complete
        return type(self)(cells, self.mass + other.mass, squares, complete)._trimmed()

    @property
    def actions(self) -> pl.Series:
        return self.cells["action"].unique()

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
        rows, grouped = self.mass.sum(), len(self.mass) > 1
        effective = rows**2 / self.mass_squares
        pieces = np.count_nonzero(self.mass) if grouped else effective
        if pieces < 2:
            return None
        total, squares, group = (self.cells[name].to_numpy() for name in ("total", "squares", "group"))
        action = self.cells["action"].rank("dense").to_numpy() - 1 if grouped else np.arange(len(total))
        mean = np.bincount(action, total) / rows
        if grouped:
            sizes, units = float(self.mass @ self.mass), min(float(effective_users(self.mass)), effective)
            spread = np.bincount(action, total * (total - 2 * mean[action] * self.mass[group])) + mean**2 * sizes
        else:
            sizes, units, spread = self.mass_squares, effective, squares - mean**2 * rows
        stderr, tail = np.sqrt(spread.clip(0) * pieces / (pieces - 1)) / rows, alpha / len(mean)
        # The error reads 0 if a few units all took one action, so allow for some that did not.
        lower = mean * (1 + log(tail) / units) + max(stdtrit(rows**2 / sizes - 1, tail), -1e100) * stderr
        top = np.nan_to_num(lower, nan=-np.inf).argmax()
        name = self.cells["action"].filter(lower[action] == lower[top]).max()  # the same on a tie, in any order
        return Excess(str(name), float(mean[top]), float(lower[top]))


def _merged(cells: pl.DataFrame, *by: str) -> pl.DataFrame:
    return cells.group_by(by).agg(pl.col(_SUMS).sum(), pl.col("least").min(), pl.col("most").max())
