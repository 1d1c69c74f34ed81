"""Rows sorted into cells: the buckets between neighbouring caps, or the values of a column."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ope._base import Floats, Ints, once

Index = NDArray[np.uint8]  # [row]: its cell


@dataclass(frozen=True)
class Cells:
    order: Ints  # the rows, cell after cell
    bounds: list[int]  # where in that order each cell starts, and the last one ends

    @classmethod
    def of(cls, index: Index, count: int) -> Self:
        order = index.argsort(kind="stable")
        return cls(order, index.searchsorted(np.arange(count + 1, dtype=index.dtype), sorter=order).tolist())

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @once
    def index(self) -> Index:
        index = np.empty(len(self.order), np.uint8)
        index[self.order] = np.arange(len(self), dtype=np.uint8).repeat(np.diff(self.bounds))
        return index

    @property
    def members(self) -> list[Ints]:
        return np.split(self.order, self.bounds[1:-1])


def buckets(weight: Floats, caps: tuple[float, ...]) -> tuple[Index, int]:
    """How many caps each weight exceeds, and the number of buckets up to the heaviest's.

    A table look-up on the weights' leading bits is far faster than a search.
    """
    table, edges, crowding = _bucket_table(caps)
    bucket = table.take(weight.view(np.int64) >> 48, mode="clip")
    for _ in range(crowding):
        bucket += weight > edges.take(bucket)
    return bucket, int(bucket.max(initial=0)) + 1


@lru_cache(maxsize=16)
def _bucket_table(caps: tuple[float, ...]) -> tuple[Index, Floats, int]:
    within = np.bincount(np.array(caps, np.float64).view(np.int64) >> 48, minlength=1 << 15)
    table = (within.cumsum() - within).astype(np.min_scalar_type(len(caps) + 1))
    return table, np.array([*caps, np.inf]), int(within.max())
