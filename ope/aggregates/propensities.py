"""How often each action was logged, beside how often its propensities say. `ope.gate.audit` tests these sums.

If the propensities are right, the mean of 1[action = A] / propensity is the share of rows on which A could be taken,
so it cannot exceed 1. That holds in any place that was known before the draw: a day, a position or a segment.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ope._base import Floats, Ints, add
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, ODD
from ope.data.compiled import compiled, read_only
from ope.data.groups import Codes, Index, numbered
from ope.data.rules import ROUNDING

MAX_CELLS = 100_000  # Beyond so many sums the rarest actions are forgotten, and go untested.
MAX_ARMS = 10  # Up to so many actions are the arms of a test, whose shares are tested in each position and segment.
USER_GROUPS = 64  # With users declared, an action's sums are kept for each of so many groups of them.
EVERYWHERE = ""  # the one place of an audit that is not split
_FIGURES = ("rows", "total", "squares", "least", "most")

Places = tuple[tuple[str, ...], Index]  # some labels, and which of them each row has


@dataclass(frozen=True)
class Audit:
    # For each place, action and group of users: the number, sum and sum of squares of 1 / propensity, and the least
    # and the greatest propensity.
    cells: pl.DataFrame
    sizes: dict[str, Floats]  # by place: the sample weight of each group of users
    weight_squares: dict[str, float]  # by place: of the sample weights, summed over rows
    complete: bool = True  # whether every logged action is still there

    @classmethod
    def of(cls, batch: Batch, propensity: Floats, places: Places | None = None) -> Self:
        action, users, sample_weight = batch.frame[c.ACTION], batch.user_group, batch.sample_weight
        inverses = (1 if sample_weight is None else sample_weight) / propensity
        if c.EXAMINATION in batch:  # The propensities are then shares of exposure.
            inverses = inverses * batch[c.EXAMINATION]
        labels, groups = places[0] if places else (EVERYWHERE,), 1 if users is None else USER_GROUPS
        stratum = np.zeros(len(batch), np.intp) if users is None else users // (GROUPS // USER_GROUPS)
        if places:  # A stratum is one group of users in one place.
            stratum += places[1].astype(np.intp) * groups
        first_rows, figures = _sums(action, stratum, (None, inverses, None, propensity, propensity))
        place, group = np.divmod(stratum[first_rows], groups)
        keys = {"place": pl.Series(labels).gather(place), "action": action.gather(first_rows).cast(str), "group": group}

        counted = (stratum[first_rows], figures["rows"]) if sample_weight is None else (stratum, sample_weight)
        sizes = squares = np.bincount(*counted, len(labels) * groups).reshape(-1, groups).astype(np.float64)
        if sample_weight is not None:
            squares = np.bincount(stratum, sample_weight**2, sizes.size).reshape(sizes.shape).astype(np.float64)
        by_place = dict(zip(labels, sizes, strict=True)), dict(zip(labels, squares.sum(axis=1).tolist(), strict=True))
        return cls(pl.DataFrame(keys | figures), *by_place)._trimmed()

    @classmethod
    def side_by_side(cls, audits: Mapping[str, Self]) -> Self:
        """Audits that are not split, each as one place of a single audit."""
        return cls(
            pl.concat(audit.cells.with_columns(place=pl.lit(place)) for place, audit in audits.items()),
            {place: audit.sizes[EVERYWHERE] for place, audit in audits.items()},
            {place: audit.weight_squares[EVERYWHERE] for place, audit in audits.items()},
            all(audit.complete for audit in audits.values()),
        )

    def _trimmed(self) -> Self:
        if self.cells.height <= MAX_CELLS:
            return self
        return replace(self, cells=self.cells.top_k(MAX_CELLS, by=["rows", "total"]), complete=False)

    def __add__(self, other: Self) -> Self:
        both = pl.concat([self.cells, other.cells], rechunk=True)
        stratum = (both["place"].hash().to_numpy() + both["group"].to_numpy().astype(np.uint64)).view(np.intp)
        first_rows, figures = _sums(both["action"], stratum, tuple(both[name].to_numpy() for name in _FIGURES))
        keys = {name: both[name].gather(first_rows) for name in ("place", "action", "group")}
        sizes, squares = add(self.sizes, other.sizes), add(self.weight_squares, other.weight_squares)
        return type(self)(pl.DataFrame(keys | figures), sizes, squares, self.complete and other.complete)._trimmed()

    @property
    def actions(self) -> pl.Series:
        return self.cells["action"].unique()

    @property
    def group_sizes(self) -> Floats:
        """[group of users]: over all the places."""
        return np.asarray(np.sum([*self.sizes.values()], axis=0))

    @property
    def fixed_split(self) -> dict[str, float]:
        """Production's probability of each action, if the logs prove them, as in a test with all its arms present.

        They do when each action has one propensity wherever it is logged, and those sum to 1. Otherwise it is empty.
        """
        least, most = self.cells["least"].to_numpy(), self.cells["most"].to_numpy()
        if not (self.complete and np.allclose(least, most, rtol=1e-6, atol=0)):
            return {}
        actions = self.cells.group_by("action").agg(pl.min("least"), pl.max("most")).sort("action")
        least, most = actions["least"].to_numpy(), actions["most"].to_numpy()
        is_proven = np.allclose(least, most, rtol=1e-6, atol=0) and abs(least.sum() - 1) <= ROUNDING
        return dict(zip(actions["action"], least.tolist(), strict=True)) if is_proven else {}

    @property
    def proven_floor(self) -> float | None:
        return min(self.fixed_split.values(), default=None)


def _sums(action: pl.Series, stratum: Ints, figures: tuple[Floats | None, ...]) -> tuple[Ints, dict[str, Floats]]:
    """The first row of each action in each stratum, and the `_FIGURES` of them all.

    Single rows leave out the figures that follow from the others: their number, and the square of their total.
    """
    cell, first_rows = numbered(action.hash().to_numpy() + stratum.view(np.uint64) * ODD)
    merged = np.tile([0, 0, 0, np.inf, 0], (len(first_rows), 1))
    _merge(cell, tuple(map(read_only, figures)), merged)
    return first_rows, dict(zip(_FIGURES, merged.T, strict=True))


@compiled
def _merge(cell: Codes, figures: tuple[Floats, ...], merged: Floats) -> None:
    rows, total, squares, least, most = figures
    for row in range(len(cell)):
        own = np.uint32(cell[row])
        merged[own, 0] += rows[row] if len(rows) else 1.0
        merged[own, 1] += total[row]
        merged[own, 2] += squares[row] if len(squares) else total[row] ** 2
        merged[own, 3] = min(merged[own, 3], least[row])
        merged[own, 4] = max(merged[own, 4], most[row])
