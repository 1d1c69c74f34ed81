"""The hot loop: single decisions to their moments, by weight bucket or by segment."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ope.hashing import GROUPS
from ope.mean import Floats, Ints
from ope.moments import PLAIN, SHIFTED, Moments, places
from ope.tally import Tally
from ope.units import Rows

BLOCK = 32_768  # rows whose terms are built at once: enough to hide Python, few enough for the cache


@dataclass(frozen=True)
class Cells:
    """Rows assigned to cells."""

    index: NDArray[np.uint8]  # [row]
    count: int

    @classmethod
    def of(cls, members: list[Ints], rows: int) -> Self:
        cells = cls(np.empty(rows, np.uint8), len(members))
        for number, cell in enumerate(members):
            cells.index[cell] = number
        vars(cells)["members"] = members  # spares the sort
        return cells

    @cached_property
    def members(self) -> list[Ints]:
        order = np.argsort(self.index, kind="stable")
        return np.split(order, self.index.take(order).searchsorted(np.arange(1, self.count, dtype=self.index.dtype)))


def by_cell(rows: Rows, cells: Cells) -> Tally:
    """The uncapped tally of each cell."""
    terms = _Terms(rows)
    return terms.moments(terms.group_sums(cells) if terms.grouped else terms.grams(cells.members)).by_cell


def by_bucket(rows: Rows, caps: tuple[float, ...]) -> Moments:
    terms, weight = _Terms(rows), rows.weight
    if terms.grouped:
        return terms.moments(terms.group_sums(_buckets(weight, caps)), caps)
    over = weight > (caps[0] if caps else np.inf)  # most rows are not, and those need no sorting
    heavy = np.flatnonzero(over)
    _, *buckets = _buckets(weight.take(heavy), caps).members
    return terms.moments(terms.grams([np.flatnonzero(~over), *(heavy.take(bucket) for bucket in buckets)]), caps)


def _buckets(weight: Floats, caps: tuple[float, ...]) -> Cells:
    """How many caps each weight exceeds: a table look-up on its leading bits, which is far faster than a search."""
    table, edges, crowding = _bucket_table(caps)
    bucket = table.take(weight.view(np.int64) >> 48, mode="clip")
    for _ in range(crowding):
        bucket += weight > edges.take(bucket)
    return Cells(bucket, int(bucket.max(initial=0)) + 1)


@lru_cache(maxsize=16)
def _bucket_table(caps: tuple[float, ...]) -> tuple[NDArray[np.uint8], Floats, int]:
    within = np.bincount(np.array(caps, np.float64).view(np.int64) >> 48, minlength=1 << 15)
    table = (within.cumsum() - within).astype(np.min_scalar_type(len(caps) + 1))
    return table, np.array([*caps, np.inf]), int(within.max())


class _Terms:
    """The terms of a batch of rows, and their moments: sums per user group, or else a Gram matrix."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.grouped = rows.user_group is not None
        least = rows.reward.min()
        self.shift = float(least if least >= 0 else min(rows.reward.max(), 0))
        self.names = ["count", "return", "weight", "weighted_reward"]
        if rows.model is not None:
            self.names += ["model", "residual", "weighted_residual"]
        if rows.mass is not None or (rows.model is not None and not self.grouped):
            self.names += ["mass"]  # BLAS is twice as fast on eight terms as on seven
        if self.grouped:
            self.names += ["weight_squared"] + ["mass_squared"] * (rows.mass is not None)
        self.at = places(tuple(self.names))
        given = {"return": rows.reward, "weight": rows.weight, "model": rows.model, "residual": rows.residual}
        self.given = {name: column for name, column in (given | {"mass": rows.mass}).items() if column is not None}
        self.buffer = np.empty(len(self.names) * min(BLOCK, len(rows.weight)))

    def _terms(self, block: slice | Ints) -> Floats:
        """`terms[term, row]` of at most a block of rows. The next call reuses the array."""
        at, size = self.at, len(self.rows.weight[block] if isinstance(block, slice) else block)
        terms = self.buffer[: len(self.names) * size].reshape(-1, size)
        terms[0] = terms[at["mass"]] = 1
        for name, column in self.given.items():
            if isinstance(block, slice):
                terms[at[name]] = column[block]
            else:
                column.take(block, out=terms[at[name]], mode="wrap")
            if self.shift and name in SHIFTED:
                terms[at[name]] -= self.shift
        for weighted in ("weighted_reward", "weighted_residual"):
            if weighted in at:
                np.multiply(terms[at["weight"]], terms[at[PLAIN[weighted]]], out=terms[at[weighted]])
        if "mass" in self.given:
            terms[1 : at["mass"]] *= terms[at["mass"]]
        for name in ("weight", "mass") if self.grouped else ():
            if name in self.given:
                np.square(terms[at[name]], out=terms[at[f"{name}_squared"]])
        return terms

    def grams(self, members: list[Ints]) -> Floats:
        """The Gram matrix of each cell's rows."""
        grams = np.zeros((len(members), len(self.names), len(self.names)))
        for gram, cell in zip(grams, members, strict=True):
            for start in range(0, len(cell), BLOCK):
                terms = self._terms(cell[start : start + BLOCK])
                gram += np.dot(terms, terms.T)  # unlike `@`, it lets other threads run
        return grams

    def group_sums(self, cells: Cells) -> Floats:
        assert self.rows.user_group is not None
        sums = np.zeros((len(self.names), cells.count * GROUPS))
        for start in range(0, len(cells.index), BLOCK):
            block = slice(start, start + BLOCK)
            place = cells.index[block].astype(np.intp) * GROUPS + self.rows.user_group[block]
            for total, term in zip(sums, self._terms(block), strict=True):
                np.add.at(total, place, term)
        return sums.reshape(-1, cells.count, GROUPS).swapaxes(0, 1)

    def moments(self, values: Floats, caps: tuple[float, ...] = ()) -> Moments:
        return Moments(tuple(self.names), values, self.grouped, self.shift, caps)
