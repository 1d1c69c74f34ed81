"""A sample of rows by the hash of a key, which holds all the rows of its keys however they were split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import polars as pl

SIZE = 1024
_ENTRY = ("key", "value", "part")


@dataclass(frozen=True)
class Sample:
    """A bottom-k sketch (Cohen and Kaplan, 2007). Only its last key may lack some of its values."""

    entries: pl.DataFrame  # the least of (key, value, part), each with its number of rows

    @classmethod
    def of(cls, keys: pl.Series, describe: Callable[[pl.Series], pl.DataFrame]) -> Self:
        """`keys` are hashes. `describe` gives the value and part of the rows at some places, so few rows need them."""
        share = 2 * SIZE / max(len(keys), 1)
        while True:
            places = (keys <= min(int(share * 2**64), 2**64 - 1)).arg_true()
            entries = describe(places).with_columns(key=keys.gather(places)).group_by(_ENTRY).len("rows")
            if entries.height >= SIZE or share >= 1:
                return cls(entries.sort(_ENTRY).head(SIZE))
            share *= 16

    def __add__(self, other: Self) -> Self:
        entries = pl.concat([self.entries, other.entries]).group_by(_ENTRY).sum()
        return type(self)(entries.sort(_ENTRY).head(SIZE))
