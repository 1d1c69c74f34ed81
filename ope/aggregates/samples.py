"""A sample of rows by the hash of a key, which holds all the rows of its keys however they were split."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.data.clusters import Hashes

SIZE = 1024  # How many rows of a day are sampled for copies, and for undeclared slates and episodes.


@dataclass(frozen=True)
class Sample:
    """A bottom-k sketch (Cohen and Kaplan, 2007): the least (key, value, part), each with its number of rows.

    Only its last key may lack some of its values.
    """

    key: Hashes
    value: Floats
    part: Ints  # an index into `parts`
    rows: Ints
    parts: tuple[str, ...]  # in order

    @classmethod
    def of(cls, keys: Hashes, describe: Callable[[Ints], tuple[Floats, Ints]], parts: tuple[str, ...] = ("",)) -> Self:
        """`describe` gives the value and part of the rows at some places, so that few rows need them."""
        share = 1.25 * SIZE / max(len(keys), 1)
        while True:
            places = np.flatnonzero(keys <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
            sample = cls._least(keys[places], *describe(places), np.ones(len(places), np.intp), parts)
            if len(sample.key) == SIZE or share >= 1:
                return sample
            share *= 8

    @classmethod
    def _least(cls, key: Hashes, value: Floats, part: Ints, rows: Ints, parts: tuple[str, ...]) -> Self:
        present = np.flatnonzero(np.bincount(part, minlength=len(parts)))
        names, renumbered = sorted({parts[index] for index in present}), np.zeros(len(parts), np.intp)
        renumbered[present] = [bisect_left(names, parts[index]) for index in present]
        columns: tuple[NDArray[Any], ...] = key, value, renumbered[part]
        order = np.lexsort(columns[::-1])
        is_new = np.ones(len(order), bool)
        is_new[1:] = np.any([each[order[1:]] != each[order[:-1]] for each in columns], axis=0)
        kept = order[is_new][:SIZE]
        counts = np.bincount(is_new.cumsum() - 1, rows[order])[:SIZE].astype(np.intp)
        return cls(key[kept], value[kept], columns[2][kept], counts, tuple(names))

    def __add__(self, other: Self) -> Self:
        key, value = np.append(self.key, other.key), np.append(self.value, other.value)
        part, rows = np.append(self.part, other.part + len(self.parts)), np.append(self.rows, other.rows)
        return self._least(key, value, part, rows, self.parts + other.parts)

    @property
    def repeats(self) -> int:
        """The rows beyond the first of each key."""
        return int(self.rows.sum()) - len(np.unique(self.key))

    @property
    def entries(self) -> pl.DataFrame:
        part = pl.Series(self.parts, dtype=pl.String).gather(self.part)
        return pl.DataFrame({"key": self.key, "value": self.value, "part": part, "rows": self.rows})
