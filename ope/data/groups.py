"""Units sorted into cells: the buckets between neighbouring caps, or the values of a column."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints, once
from ope.data.clusters import Hashes
from ope.data.compiled import compiled, read_only

Index = NDArray[np.uint16]
Order = NDArray[np.uint32]
Codes = NDArray[np.int32]

STRETCHES_A_DAY = 144  # of ten minutes
_STRETCH = 86_400 * 10**6 // STRETCHES_A_DAY  # in microseconds
_LANES = 4  # stretches of the units that are sorted side by side, so that no count waits for the one before
_TRAILING_BITS = 48  # of a float; the rest place it within a sixteenth of an octave


@dataclass(frozen=True)
class Cells:
    index: Index  # [unit]: its cell
    count: int

    @classmethod
    def single(cls, units: int) -> Self:
        return cls(np.zeros(units, np.uint16), 1)

    @classmethod
    def by_cap(cls, weight: Floats, caps: tuple[float, ...]) -> Self:
        """Cell i holds the weights that exceed exactly i of the rising caps. The heaviest's is the last."""
        index, weight = np.empty(len(weight), np.uint16), read_only(weight)
        _bucket(weight, weight.view(np.int64), *_bucket_table(caps), index)
        return cls(index, int(index.max()) + 1)

    @classmethod
    def by_value(cls, values: pl.Series, most: int) -> tuple[tuple[str, ...], Self] | None:
        """The sorted labels of the values, and a cell for each; or None if there are too many."""
        codes, first_rows = factorised(values)
        if len(first_rows) > most:
            return None
        seen = list(map(str, values.gather(first_rows)))
        cell_of = {label: cell for cell, label in enumerate(sorted(seen))}
        return tuple(cell_of), cls(np.array([cell_of[label] for label in seen], np.uint16).take(codes), len(seen))

    @once
    def sorted(self) -> tuple[Order, Ints]:
        """The units cell after cell, and where in that order each cell starts and the last one ends."""
        order, counts = np.empty(len(self.index), np.uint32), np.zeros((self.count, _LANES), np.uint32)
        _count(self.index, counts)
        ends = counts.cumsum(dtype=np.uint32).reshape(counts.shape)
        _deal(self.index, ends - counts, order)
        return order, np.append(0, ends[:, -1]).astype(np.intp)


@compiled
def _count(index: Index, counts: Order) -> None:
    length = -(-len(index) // _LANES)
    for place in range(length):
        for lane in range(_LANES):
            unit = np.uint64(lane * length + place)
            if unit < np.uint64(len(index)):
                counts[index[unit], lane] += 1


@compiled
def _deal(index: Index, vacant: Order, order: Order) -> None:
    length = -(-len(index) // _LANES)
    for place in range(length):
        for lane in range(_LANES):
            unit = np.uint64(lane * length + place)
            if unit < np.uint64(len(index)):
                cell = index[unit]
                spot = vacant[cell, lane]
                order[spot], vacant[cell, lane] = unit, spot + 1


@lru_cache(maxsize=16)
def _bucket_table(caps: tuple[float, ...]) -> tuple[Index, Floats]:
    """How many caps are certainly exceeded by a weight with given leading bits. That is far faster than a search."""
    edges = np.array([*caps, np.inf])
    floors = (np.arange(1 << (63 - _TRAILING_BITS)) << _TRAILING_BITS).view(np.float64)
    return edges[:-1].searchsorted(floors, side="right").astype(np.uint16), edges


@compiled
def _bucket(weight: Floats, bits: Ints, table: Index, edges: Floats, index: Index) -> None:
    for unit in range(len(weight)):
        cell = np.uint64(table[np.uint64((max(bits[unit], 1) - 1) >> _TRAILING_BITS)])
        while weight[unit] > edges[cell]:
            cell += np.uint64(1)
        index[unit] = cell


@compiled
def stretches_of(microseconds: Ints) -> Index:
    """Each time's stretch of its day in UTC. A day of another zone holds the same stretches, in another order."""
    stretches = np.empty(len(microseconds), np.uint16)
    for row in range(len(stretches)):
        stretches[row] = np.uint64(microseconds[row]) // np.uint64(_STRETCH) % np.uint64(STRETCHES_A_DAY)
    return stretches


def factorised(values: pl.Series) -> tuple[Codes, Ints]:
    """Number the distinct values as they first appear. Returns each row's number, and each number's first row.

    Hashes stand for the values. Two of 100,000 values share one in under 1 of 10^9 cases.
    """
    return numbered(values.hash().to_numpy())


def numbered(hashes: Hashes) -> tuple[Codes, Ints]:
    codes, first_rows = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.intp)
    table = np.zeros(2 << len(hashes).bit_length(), np.uint32)
    return codes, first_rows[: _number(read_only(hashes), table, codes, first_rows)]


@compiled
def _number(hashes: Hashes, table: Order, codes: Codes, first_rows: Ints) -> int:
    """An open table holds the first row of each hash, counted from 1. Returns the number of distinct hashes."""
    mask, count = np.uint64(len(table) - 1), 0
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while table[slot] and hashes[table[slot] - 1] != hashes[row]:
            slot = (slot + np.uint64(1)) & mask
        if not table[slot]:
            table[slot], codes[row], first_rows[count] = row + 1, count, row
            count += 1
        codes[row] = codes[table[slot] - 1]
    return count
