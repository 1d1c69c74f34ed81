"""Bring the rows of each id together, whatever their order, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from tempfile import SpooledTemporaryFile

import numpy as np
import polars as pl

from ope.data.clusters import ODD, Hashes
from ope.tasks.sources.coerce import as_text, lists_from_text
from ope.tasks.sources.threads import in_order

ROWS_IN_MEMORY = 250_000
_SEED = 1  # Samples take the rows with the least hashes of seed 0, and every range should have its share of those.
_USUAL_ROW_BYTES = 48
_UNSPILLED_BYTES = 8 << 20
_SHARD_BITS = 5
_DEEPEST = 3  # Past this, the rows share so few ids that another split cannot help.


class Spill:
    """Frames that wait under a number, in a temporary file unless they are small."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_UNSPILLED_BYTES, prefix="ope-")  # noqa: SIM115
        self._pieces: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # where each starts and ends

    def write(self, rows: pl.DataFrame, number: int = 0) -> None:
        start = self._file.tell()
        rows.write_ipc_stream(self._file)
        self._pieces[number].append((start, self._file.tell()))

    def read(self, number: int = 0) -> Iterator[pl.DataFrame]:
        """In the order of writing, which must be over."""
        for start, end in self._pieces[number]:
            self._file.seek(start)
            yield pl.read_ipc_stream(self._file.read(end - start))

    def close(self) -> None:
        self._file.close()


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame, in types that hold the values of all."""
    first, *rest = every = list(frames)
    if all(rows.columns == first.columns and rows.dtypes == first.dtypes for rows in rest):
        return pl.concat(every)
    with suppress(pl.exceptions.PolarsError):
        return pl.concat(every, how="diagonal_relaxed")
    names = dict.fromkeys(name for rows in every for name in rows.columns)
    absent = pl.Series(dtype=pl.Null)
    pieces = {name: [rows.get_column(name, default=absent.clear(rows.height)) for rows in every] for name in names}
    return pl.DataFrame({name: _joined(columns) for name, columns in pieces.items()})


def _joined(columns: Sequence[pl.Series]) -> pl.Series:
    """As they are if Polars finds a common type, or else in plainer types, or else as text."""

    def in_one(pieces: Iterable[pl.Series]) -> pl.Series:
        return pl.concat([each.to_frame("values") for each in pieces], how="vertical_relaxed").to_series()

    for pieces in (columns, map(_plainer, columns)):
        with suppress(pl.exceptions.PolarsError):
            return in_one(pieces)
    return in_one(map(_spelled, columns))


def _plainer(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pl.List | pl.Array):
        return column.cast(pl.List(pl.String if dtype.inner in (pl.Categorical, pl.Enum) else dtype.inner))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return column.dt.convert_time_zone("UTC")
    return lists_from_text(column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column)


def _spelled(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return pl.Series([None if value is None else str(value) for value in column.to_list()], dtype=pl.String)
    return as_text(column)


def hashed(rows: pl.DataFrame, keys: Iterable[str]) -> Hashes:
    """The same for 7 and "7", so that an id typed differently in two files still meets itself. "007" is another id."""
    digest = np.zeros(rows.height, np.uint64)
    for ids in map(rows.get_column, keys):
        hashes = ids.hash(_SEED)
        if ids.dtype == pl.String:
            numbers = ids.cast(pl.Int64, strict=False)
            hashes = numbers.hash(_SEED).zip_with(numbers.cast(pl.String).eq_missing(ids), hashes)
        digest = digest * ODD + hashes.to_numpy()
    return digest


def shuffle(batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Frames in which every value of the keys is complete, with its rows in their first order."""
    return in_ranges(batches, lambda rows: hashed(rows, keys))


def in_ranges(
    batches: Iterable[pl.DataFrame], place_of: Callable[[pl.DataFrame], Hashes], depth: int = 0
) -> Iterator[pl.DataFrame]:
    """Frames that each hold one range of the rows' places, lowest first. Places should spread over all 64 bits.

    It reads every batch before it yields. What does not fit in memory is split by its places' leading bits.
    """
    loads = _loads(batches, ROWS_IN_MEMORY // 2)
    first = list(islice(loads, 3))
    if len(first) < 3 or depth == _DEEPEST:
        yield from [stack([*first, *loads])] if first else ()
        return
    with closing(Spill()) as spill:

        def split(rows: pl.DataFrame) -> None:
            shards = (place_of(rows) >> np.uint64(64 - _SHARD_BITS * (depth + 1))).astype(np.uint8) % 2**_SHARD_BITS
            rows, sizes = rows.rechunk()[np.argsort(shards, kind="stable")], np.bincount(shards)
            for shard, end in enumerate(sizes.cumsum()):
                if sizes[shard]:
                    spill.write(rows[end - sizes[shard] : end], shard)

        list(in_order(split, chain((first.pop(0) for _ in range(3)), loads), threads=1))
        ranges = (rows for shard in range(2**_SHARD_BITS) for rows in in_ranges(spill.read(shard), place_of, depth + 1))
        yield from _loads(ranges, ROWS_IN_MEMORY // 4)  # Each frame has a fixed cost downstream.


def _loads(batches: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Frames of about so many rows, or of fewer if they are wide."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for batch in batches:
        held.append(batch)
        size += max(batch.height, batch.estimated_size() / _USUAL_ROW_BYTES)
        if size >= rows:
            yield stack(held)
            held, size = [], 0
    if held:
        yield stack(held)
