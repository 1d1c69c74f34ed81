"""Tallies of single decisions. A cap sweep costs one pass: rows are tallied by weight bucket, and clipping is a
linear map of a bucket's terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ope.hashing import GROUPS
from ope.mean import Floats, Ints
from ope.tally import Tally, square_root
from ope.units import Rows

BLOCK = 16_384  # rows whose terms are built at once: enough to hide Python, few enough for the cache
_PLAIN = {"weight": "mass", "weighted_reward": "return", "weighted_residual": "residual"}  # without the weight
_SHIFTED = {"return": "mass", "model": "mass", "weighted_reward": "weight"}  # what a shift of rewards adds to each

Selection = slice | Ints


@dataclass(frozen=True)
class Cells:
    """Rows assigned to cells."""

    index: NDArray[np.uint8]  # [row]
    count: int

    @cached_property
    def members(self) -> list[Ints]:
        order = np.argsort(self.index, kind="stable")
        return np.split(order, self.index.take(order).searchsorted(np.arange(1, self.count, dtype=self.index.dtype)))


def by_cell(rows: Rows, cells: Cells) -> Tally:
    """The uncapped tally of each cell."""
    terms = _Terms(rows)
    return terms.finish(terms.group_sums(cells) if terms.grouped else np.array([*map(terms.gram, cells.members)]))


def by_cap(rows: Rows, caps: tuple[float, ...]) -> tuple[Tally, Floats]:
    """A tally at each cap and then uncapped, and the number of rows clipped at each."""
    terms = _Terms(rows)
    buckets = terms.by_bucket(caps)
    below, above = buckets.cumsum(axis=0), np.zeros_like(buckets)
    above[:-1] = buckets[:0:-1].cumsum(axis=0)[::-1]
    clipped = above[:, 0].sum(axis=-1) if terms.grouped else above[:, 0, 0]
    tally = terms.finish(below + terms.clip(above, np.array([*caps[: len(buckets) - 1], 0])))
    every = np.minimum(np.arange(len(caps) + 1), len(buckets) - 1)  # caps above the largest weight clip nothing
    return tally[every], clipped[every]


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
        # Second moments of rewards far from zero would lose digits.
        least = rows.reward.min()
        self.shift = float(least if least >= 0 else min(rows.reward.max(), 0))
        self.names = ["count", "return", "weight", "weighted_reward"]
        if rows.model is not None:
            self.names += ["model", "residual", "weighted_residual"]
        if rows.mass is not None or (rows.model is not None and not self.grouped):
            self.names += ["mass"]  # BLAS is twice as fast on eight terms as on seven
        if self.grouped:
            self.names += ["weight_squared"] + ["mass_squared"] * (rows.mass is not None)
        self.at = {"mass": 0, "mass_squared": 0} | {name: index for index, name in enumerate(self.names)}
        given = {"return": rows.reward, "weight": rows.weight, "model": rows.model, "residual": rows.residual}
        self.given = {name: column for name, column in (given | {"mass": rows.mass}).items() if column is not None}
        self.buffer = np.empty((len(self.names), min(BLOCK, len(rows.weight))))
        self.buffer[0] = self.buffer[self.at["mass"]] = 1

    def _blocks(self, members: Ints | None, cap: float = np.inf) -> Iterator[tuple[Selection, Floats]]:
        """`terms[term, row]` of some rows, or of all, a block at a time."""
        at, size = self.at, len(self.rows.weight if members is None else members)
        for start in range(0, size, BLOCK):
            terms = self.buffer[:, : min(BLOCK, size - start)]
            block = slice(start, start + BLOCK) if members is None else members[start : start + BLOCK]
            for name, column in self.given.items():
                if not isinstance(block, slice):
                    column.take(block, out=terms[at[name]], mode="wrap")
                elif name == "weight":
                    column[block].clip(-np.inf, cap, out=terms[at[name]])
                else:
                    terms[at[name]] = column[block]
                if self.shift and name in _SHIFTED:
                    terms[at[name]] -= self.shift
            for weighted in ("weighted_reward", "weighted_residual"):
                if weighted in at:
                    np.multiply(terms[at["weight"]], terms[at[_PLAIN[weighted]]], out=terms[at[weighted]])
            if "mass" in self.given:
                terms[1 : at["mass"]] *= terms[at["mass"]]
            for name in ("weight", "mass") if self.grouped else ():
                if name in self.given:
                    np.square(terms[at[name]], out=terms[at[f"{name}_squared"]])
            yield block, terms

    def gram(self, members: Ints | None, cap: float = np.inf) -> Floats:
        gram = np.zeros((len(self.names), len(self.names)))
        for _, terms in self._blocks(members, cap):
            gram += np.dot(terms, terms.T)
        return gram

    def group_sums(self, cells: Cells) -> Floats:
        assert self.rows.user_group is not None
        sums = np.zeros((len(self.names), cells.count * GROUPS))
        for block, terms in self._blocks(None):
            place = cells.index[block].astype(np.intp) * GROUPS + self.rows.user_group[block]
            for total, term in zip(sums, terms, strict=True):
                np.add.at(total, place, term)
        return sums.reshape(-1, cells.count, GROUPS).swapaxes(0, 1)

    def by_bucket(self, caps: tuple[float, ...]) -> Floats:
        """The moments of the rows between each two neighbouring caps, up to the last bucket that has any."""
        weight = self.rows.weight
        if self.grouped:
            return self.group_sums(_buckets(weight, caps))
        # Most rows lie under the first cap. Rather than pick them out, take all rows clipped to it, less the others.
        first = caps[0] if caps else np.inf
        heavy = np.flatnonzero(weight > first)
        grams = np.array([self.gram(heavy.take(bucket)) for bucket in _buckets(weight.take(heavy), caps).members])
        grams[0] = self.gram(None, first)
        if len(heavy):
            grams[0] -= self.clip(grams[1:].sum(axis=0, keepdims=True), np.array([first]))[0]
        return grams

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
