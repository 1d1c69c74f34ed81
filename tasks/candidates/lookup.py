"""A number for each key, for tables of any size."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from weakref import finalize

import numpy as np
import polars as pl

from ope.data.clusters import Hashes
from ope.tasks.candidates.policy import like
from ope.tasks.sources.shuffle import stack

VALUE = "@value"
ROWS_IN_MEMORY = 200_000  # past this, hashing the table anew for each batch's join costs more than the index
_SHARDS = 64
_RECORD = np.dtype([("key", np.uint64), ("value", np.float64)])


class InMemory:
    """A join by value. The table takes on the types of the logs' ids, since it is the smaller side."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table
        self._typed: dict[tuple[pl.DataType, ...], pl.DataFrame] = {}

    def __call__(self, keys: pl.DataFrame) -> pl.Series:
        types = tuple(keys.dtypes)
        if types not in self._typed:
            typed = self._table.with_columns(like(self._table[name], dtype) for name, dtype in keys.schema.items())
            kept = [typed[name].is_null() == self._table[name].is_null() for name in keys.columns]
            self._typed[types] = typed.filter(*kept)
        joined = keys.join(self._typed[types], on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
        return joined[VALUE]


class OnDisk:
    """Sorted 64-bit digests of the keys, in temporary files of which one is mapped at a time."""

    def __init__(self, frames: Iterable[pl.DataFrame], keys: list[str]) -> None:
        self._folder = Path(mkdtemp(prefix="ope-"))
        finalize(self, rmtree, self._folder, ignore_errors=True)
        for frame in frames:
            digests = _digests(frame.select(keys))
            order = digests.argsort()
            records = np.empty(len(order), _RECORD)
            records["key"], records["value"] = digests[order], frame[VALUE].to_numpy()[order]
            for shard, rows in _shards(records["key"]).items():
                with (self._folder / str(shard)).open("ab") as file:
                    records[rows].tofile(file)
        for path in list(self._folder.iterdir()):
            records = np.fromfile(path, _RECORD)
            records = records[records["key"].argsort(kind="stable")]
            np.stack([records["key"], records["value"].view(np.uint64)]).tofile(path)

    def __call__(self, keys: pl.DataFrame) -> pl.Series:
        digests = _digests(keys)
        order, numbers = digests.argsort(), np.full(len(digests), np.nan)
        digests = digests[order]
        for shard, rows in _shards(digests).items():
            if (path := self._folder / str(shard)).exists():
                stored, values = np.memmap(path, np.uint64, "r").reshape(2, -1)
                at = stored.searchsorted(digests[rows]).clip(max=len(stored) - 1)
                numbers[order[rows]] = np.where(stored[at] == digests[rows], values[at].view(np.float64), np.nan)
        return pl.Series(numbers, nan_to_null=True)


def head_of(frames: Iterator[pl.DataFrame]) -> tuple[pl.DataFrame, bool]:
    """Take the first rows, and say whether they are the whole of a small table."""
    head = [next(frames)]
    while sum(map(len, head)) <= ROWS_IN_MEMORY:
        if (frame := next(frames, None)) is None:
            return stack(head), True
        head.append(frame)
    return stack(head), False


def lookup_of(frames: Iterator[pl.DataFrame], keys: list[str]) -> InMemory | OnDisk:
    head, whole = head_of(frames)
    return InMemory(head) if whole else OnDisk(chain([head], frames), keys)


def _digests(keys: pl.DataFrame) -> Hashes:
    return keys.cast(pl.String).hash_rows().to_numpy()


def _shards(rising: Hashes) -> dict[int, slice]:
    starts = rising.searchsorted(np.arange(_SHARDS, dtype=np.uint64) * np.uint64(2**64 // _SHARDS))
    return {shard: slice(a, b) for shard, (a, b) in enumerate(pairwise([*starts, len(rising)])) if a < b}
