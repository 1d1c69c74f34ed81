"""Tallies of single decisions. A cap sweep costs one pass: rows are tallied by weight bucket, and clipping is a
linear map of a bucket's terms."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ope.hashing import GROUPS
from ope.mean import Floats, Ints
from ope.tally import Tally, square_root
from ope.units import Rows

BLOCK = 32_768  # rows whose terms are built at once: large enough to hide Python, small enough for the cache
_PLAIN = {"weight": "mass", "weighted_reward": "return", "weighted_residual": "residual"}  # without the weight
_SHIFTED = {"return": "mass", "model": "mass", "weighted_reward": "weight"}  # what a shift of rewards adds to each


@dataclass(frozen=True)
class Cells:
    """Rows assigned to cells."""

    index: NDArray[np.uint8]  # [row]
    count: int

    @cached_property
    def members(self) -> list[Ints]:
        # Most rows are in the first cell when cells are weight buckets, and those need no sorting.
        rest = np.flatnonzero(self.index != 0)
        cells = self.index.take(rest)
        order = np.argsort(cells, kind="stable")
        starts = cells.take(order).searchsorted(np.arange(2, self.count, dtype=cells.dtype))
        return [np.flatnonzero(self.index == 0), *np.split(rest.take(order), starts)][: self.count]


def by_cell(rows: Rows, cells: Cells) -> Tally:
    """The uncapped tally of each cell."""
    terms = _Terms(rows)
    return terms.finish(terms.moments(cells))


def by_cap(rows: Rows, caps: tuple[float, ...]) -> tuple[Tally, Floats]:
    """A tally at each cap and then uncapped, and the number of rows clipped at each."""
    edges = np.array(caps)
    active = int(edges.searchsorted(rows.weight.max()))  # later caps clip nothing
    terms = _Terms(rows)
    buckets = terms.moments(Cells(_bucket(rows.weight, caps), active + 1))
    below, above = buckets.cumsum(axis=0), np.zeros_like(buckets)
    above[:-1] = buckets[:0:-1].cumsum(axis=0)[::-1]
    clipped = above[:, 0].sum(axis=-1) if terms.grouped else above[:, 0, 0]
    every = np.minimum(np.arange(len(caps) + 1), active)
    return terms.finish(below + terms.clip(above, np.append(edges[:active], 0)))[every], clipped[every]


def _bucket(weight: Floats, caps: tuple[float, ...]) -> NDArray[np.uint8]:
    """How many caps each weight exceeds: a table look-up on its leading bits, which is far faster than a search."""
    table, edges, crowding = _bucket_table(caps)
    bucket = np.empty(len(weight), table.dtype)
    for start in range(0, len(weight), BLOCK):
        block, found = weight[start : start + BLOCK], bucket[start : start + BLOCK]
        table.take(block.view(np.int64) >> 48, out=found, mode="clip")
        for _ in range(crowding):
            found += block > edges.take(found)
    return bucket


@lru_cache(maxsize=16)
def _bucket_table(caps: tuple[float, ...]) -> tuple[NDArray[np.uint8], Floats, int]:
    leading = np.array(caps).view(np.int64) >> 48
    within = np.bincount(leading, minlength=1 << 15)
    table = (within.cumsum() - within).astype(np.min_scalar_type(len(caps)))
    return table, np.array([*caps, np.inf]), int(within.max())


class _Terms:
    """The terms of a batch of rows, and their moments: sums per user group, or else a Gram matrix."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.grouped = rows.user_group is not None
        # Second moments of rewards far from zero would lose digits.
        self.shift = float(np.clip(0, rows.reward.min(), rows.reward.max()))
        self.names = ["count", "return", "weight", "weighted_reward"]
        if rows.model is not None:
            self.names += ["model", "residual", "weighted_residual"]
        if rows.mass is not None or (rows.model is not None and not self.grouped):
            self.names += ["mass"]  # BLAS is twice as fast on eight terms as on seven
        if self.grouped:
            self.names += ["weight_squared"] + ["mass_squared"] * (rows.mass is not None)
        self.at = {"mass": 0, "mass_squared": 0} | {name: index for index, name in enumerate(self.names)}

    def _build(self, index: Ints, buffer: Floats) -> Floats:
        rows = self.rows
        terms = buffer[:, : len(index)]
        term = dict(zip(self.names, terms, strict=True))
        given = {"return": rows.reward, "weight": rows.weight, "model": rows.model, "residual": rows.residual}
        for name, column in (given | {"mass": rows.mass}).items():
            if column is not None:
                column.take(index, out=term[name], mode="wrap")
                if self.shift and name in _SHIFTED:
                    term[name] -= self.shift
        for weighted in ("weighted_reward", "weighted_residual"):
            if weighted in term:
                np.multiply(term["weight"], term[_PLAIN[weighted]], out=term[weighted])
        if rows.mass is not None:
            terms[1 : self.at["mass"]] *= term["mass"]
        for name in ("weight", "mass"):
            if f"{name}_squared" in term:
                np.square(term[name], out=term[f"{name}_squared"])
        return terms

    def moments(self, cells: Cells) -> Floats:
        size, group = len(self.names), self.rows.user_group
        moments = np.zeros((cells.count, size, GROUPS if self.grouped else size))
        buffer = np.empty((size, min(BLOCK, len(cells.index))))
        buffer[[0, self.at["mass"]]] = 1
        for cell, members in zip(moments, cells.members, strict=True):
            for start in range(0, len(members), BLOCK):
                index = members[start : start + BLOCK]
                terms = self._build(index, buffer)
                if group is None:
                    cell += terms @ terms.T
                else:
                    groups = group.take(index)
                    cell += [np.bincount(groups, term, GROUPS) for term in terms]
        return moments

    def clip(self, moments: Floats, caps: Floats) -> Floats:
        """The moments of rows whose weights all exceed the cell's cap, once clipped to it."""
        clip = np.tile(np.eye(len(self.names)), (len(caps), 1, 1))
        for name, plain in (_PLAIN | {"weight_squared": "mass_squared"}).items():
            if name in self.names:
                clip[:, self.at[name]] = 0
                clip[:, self.at[name], self.at[plain]] = caps**2 if name == "weight_squared" else caps
        return clip @ moments if self.grouped else clip @ moments @ clip.mT

    def finish(self, moments: Floats) -> Tally:
        totals, pieces = (moments.sum(axis=-1), moments) if self.grouped else (moments[:, 0], square_root(moments))
        values = np.concatenate([totals[..., None], pieces], axis=-1)
        for name, base in _SHIFTED.items():
            if self.shift and name in self.names:
                values[:, self.at[name]] += self.shift * values[:, self.at[base]]
        return Tally(tuple(self.names), values, np.zeros(totals.shape), self.grouped)
