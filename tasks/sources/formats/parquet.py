"""Parquet files."""

from collections.abc import Iterator, Sequence
from itertools import islice
from os import SEEK_END

import numpy as np
import polars as pl

from ope.data import columns as c
from ope.tasks.sources.base import BATCH_ROWS, FULL_ROWS, Request, numbered
from ope.tasks.sources.files import open_bytes
from ope.tasks.sources.listing import Part
from ope.tasks.sources.threads import one_ahead

_MOST_AT_ONCE = 4 * BATCH_ROWS
_BYTES_AT_ONCE = 48 << 20
_CHUNK_BYTES = 50  # less than a footer spends on one column of one row group
_BUFFER_BYTES = 4 << 20


def _scan(names: list[str], include_file_paths: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(names, glob=False, hive_partitioning=False, include_file_paths=include_file_paths)


def header(request: Request, index: int) -> list[str]:
    part = request.parts[index]
    if part.remote:
        from pyarrow.parquet import read_schema

        with open_bytes(part) as file:
            return list(read_schema(file).names)
    return _scan([part.name]).collect_schema().names()


def _frames(part: Part, request: Request) -> tuple[Iterator[pl.DataFrame], int]:
    """The file's rows, and how many of them make a batch."""
    if part.remote:  # through the client that listed it, so that one set of credentials serves both
        return _streamed(part, request), BATCH_ROWS
    scan = _scan([part.name])
    names, rows = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    if rows > _MOST_AT_ONCE and _footer_bytes(part) < _CHUNK_BYTES * len(names) * rows / BATCH_ROWS:
        return _streamed(part, request), BATCH_ROWS  # its row groups are large, and every slice would read a whole one
    picked = scan.select(pl.nth([names.index(name) for name in request.pick(names)] or [0]))
    if rows <= BATCH_ROWS:
        return _sliced(picked, rows, BATCH_ROWS), BATCH_ROWS
    group, *_ = picked.select(pl.nth(0)).head(2 * BATCH_ROWS).collect().to_series().chunk_lengths()
    size = group if FULL_ROWS <= group < 2 * BATCH_ROWS else BATCH_ROWS  # whole row groups need no copying
    return one_ahead(_sliced(picked, rows, size)), size


def _sliced(scan: pl.LazyFrame, rows: int, size: int) -> Iterator[pl.DataFrame]:
    """Polars' own stream reads hundreds of megabytes ahead, and slices do not. A row group decodes on one core."""
    start, batches = 0, 1
    while start < rows:
        frame = scan.slice(start, batches * size).collect()
        start += batches * size
        fitting = _BYTES_AT_ONCE * batches // max(frame.estimated_size(), 1)
        batches = int(max(min(fitting, pl.thread_pool_size()), 1))
        yield frame


def _footer_bytes(part: Part) -> int:
    with open_bytes(part) as file:
        file.seek(-8, SEEK_END)
        return int.from_bytes(file.read(4), "little")


def _streamed(part: Part, request: Request) -> Iterator[pl.DataFrame]:
    from pyarrow.parquet import ParquetFile

    with open_bytes(part) as file:
        parquet = ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        names = parquet.schema_arrow.names
        for group in range(parquet.num_row_groups):
            for rows in parquet.iter_batches(BATCH_ROWS, [group], list(request.pick(names)) or names[:1]):
                yield pl.DataFrame(rows)


def stream(request: Request, index: int) -> Iterator[pl.DataFrame]:
    part, before = request.parts[index], 0
    frames, size = _frames(part, request)
    for rows in frames:
        rows, before = numbered(rows, index, before), before + rows.height
        batch = request.batch(rows.filter(~pl.col(c.ROW).is_in(part.deleted)) if part.deleted else rows)
        yield from (piece.rechunk() for piece in batch.iter_slices(size))


def together(request: Request, indexes: Sequence[int]) -> pl.DataFrame | None:
    """Small files in one scan, which raises if their columns differ. None if they hold too many rows for that."""
    if request.parts[indexes[0]].remote:  # these come one to a group
        frames = list(islice(stream(request, indexes[0]), 2))
        return frames[0] if len(frames) == 1 else None
    index_of = {request.parts[index].name: index for index in indexes}
    names = header(request, indexes[0])
    picked = pl.nth([names.index(name) for name in request.pick(names)] or [0])
    scan = _scan(list(index_of), c.PART).select(picked, c.PART)
    rows = next(iter(scan.collect_batches(chunk_size=_MOST_AT_ONCE)), None)
    if rows is None or rows.height >= _MOST_AT_ONCE:
        return None
    lengths, paths = rows.drop_in_place(c.PART).rle().struct.unnest()
    counts = lengths.to_numpy().astype(np.int64)
    part = np.repeat(np.array([index_of[path] for path in paths], np.uint32), counts)
    row = np.arange(1, rows.height + 1) - np.repeat(counts.cumsum() - counts, counts)
    return request.batch(rows.hstack([pl.Series(c.PART, part), pl.Series(c.ROW, row)]))
