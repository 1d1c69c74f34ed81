"""Parquet files."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from os import SEEK_END
from typing import Any

import numpy as np
import polars as pl

from ope.config.source import Source
from ope.data import columns as c
from ope.tasks.sources.base import BATCH_BYTES, BATCH_ROWS, FULL_ROWS, Request, names_in
from ope.tasks.sources.files import open_bytes
from ope.tasks.sources.formats import iceberg
from ope.tasks.sources.parts import Part
from ope.tasks.sources.threads import one_ahead

_MOST_AT_ONCE = 4 * BATCH_ROWS
_BYTES_AT_ONCE = 48 << 20
_FEW_ROWS = 2000
_CHUNK_BYTES = 50  # less than a footer spends on one column of one row group
_VALUE_BYTES = {"BYTE_ARRAY": 25, "FLOAT": 5, "INT32": 5}  # with its share of the offsets; any other takes 9
_LOCAL_BUFFER, _REMOTE_BUFFER = 1 << 18, 4 << 20  # bytes, for each column
_MOST_DIGITS = 38  # of a decimal that Polars can read; BigQuery's BIGNUMERIC has 76
_LIST_LEVELS = re.compile(r"\.(list\.(element|item)|bag\.array(_element)?|array)(?=\.|$)")  # in a column's path
_TEXT_SUFFIXES = tuple(f".{kind}{packed}" for kind in ("csv", "tsv", "json", "jsonl") for packed in ("", ".gz"))


def claims(source: Source, part: Part) -> bool:
    """Names such as .parquet.gz, or none at all, say too little, so the first bytes decide."""
    if part.origin != "file" or source.format:
        return part.origin != "file" or source.format == "parquet"
    if part.name.endswith((".parquet", *_TEXT_SUFFIXES)):
        return part.name.endswith(".parquet")
    with open_bytes(part) as file:
        return file.read(4) == b"PAR1"


def _naive_times(dtype: Any, path: str) -> Iterator[str]:
    """The paths of the times with no zone in a column of this type. A list's items go by the list's own path."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _naive_times(field.dtype, f"{path}.{field.name}")
    elif isinstance(dtype, pl.List):
        yield from _naive_times(dtype.inner, path)
    elif isinstance(dtype, pl.Datetime) and not dtype.time_zone:
        yield path


def _utc_columns(part: Part, rows: pl.DataFrame, timezone: str) -> set[str]:
    """The columns and fields that come with no zone and yet hold UTC, as Spark's INT96 times do."""
    naive = {path for name, dtype in rows.schema.items() for path in _naive_times(dtype, name)}
    if not naive or timezone == "UTC":
        return set()
    from pyarrow.parquet import read_metadata

    with open_bytes(part) as file:
        schema = read_metadata(file).schema
    int96 = (_LIST_LEVELS.sub("", column.path) for column in schema if column.physical_type == "INT96")
    return naive & {*part.in_utc, *int96}


def _with_utc(rows: pl.DataFrame, paths: set[str]) -> pl.DataFrame:
    def zoned(dtype: Any, path: str) -> Any:
        if isinstance(dtype, pl.Struct):
            return pl.Struct({field.name: zoned(field.dtype, f"{path}.{field.name}") for field in dtype.fields})
        if isinstance(dtype, pl.List):
            return pl.List(zoned(dtype.inner, path))
        return pl.Datetime(dtype.time_unit, "UTC") if path in paths else dtype

    return pl.DataFrame([column.cast(zoned(column.dtype, column.name)) for column in rows]) if paths else rows


def _zoned(frames: Iterator[pl.DataFrame], part: Part, timezone: str) -> Iterator[pl.DataFrame]:
    in_utc = None
    for rows in frames:
        in_utc = _utc_columns(part, rows, timezone) if in_utc is None else in_utc
        yield _with_utc(rows, in_utc)


def _scan(names: list[str], include_file_paths: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(names, glob=False, hive_partitioning=False, include_file_paths=include_file_paths)


def header(request: Request, index: int) -> list[str]:
    part = request.parts[index]
    if part.origin == "iceberg":
        return names_in(pl.Schema(iceberg.arrow_schema(part)))
    if part.remote:
        from pyarrow.parquet import read_schema

        with open_bytes(part) as file:
            return names_in(pl.Schema(read_schema(file)))
    return names_in(_scan([part.name]).collect_schema())


def _frames(part: Part, request: Request) -> tuple[Iterator[pl.DataFrame], int]:
    """The file's rows, and how many of them make a batch."""
    if _needs_resolving(part, request):
        return map(_from_arrow, iceberg.resolved(part, request.places)), BATCH_ROWS
    if part.remote:  # The client that listed it reads it too, so one set of credentials serves both.
        return _streamed(part, request), BATCH_ROWS
    scan = _scan([part.name])
    names, rows = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    if rows > _MOST_AT_ONCE and _footer_bytes(part) < _CHUNK_BYTES * len(names) * rows / BATCH_ROWS:
        return _streamed(part, request), BATCH_ROWS  # Its row groups are large, and every slice would read a whole one.
    picked = scan.select(pl.nth(request.places(names)))
    if any(map(_has_long_decimals, picked.collect_schema().dtypes())):
        return _streamed(part, request), BATCH_ROWS
    if request.glance:
        return iter([picked.head(request.glance).collect()]), BATCH_ROWS
    if rows > _FEW_ROWS and any(dtype.is_nested() for dtype in picked.collect_schema().dtypes()):
        return _with_lists(part, request, picked), BATCH_ROWS
    if rows <= BATCH_ROWS:
        return _sliced(picked, rows, BATCH_ROWS), BATCH_ROWS
    group, *_ = picked.select(pl.nth(0)).head(2 * BATCH_ROWS).collect().to_series().chunk_lengths()
    size = group if FULL_ROWS <= group < 2 * BATCH_ROWS else BATCH_ROWS  # Whole row groups need no copying.
    return one_ahead(_sliced(picked, rows, size)), size


def _needs_resolving(part: Part, request: Request) -> bool:
    return part.origin == "iceberg" and not iceberg.is_plain(part, request.places)


def _has_long_decimals(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_long_decimals(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List):
        return _has_long_decimals(dtype.inner)
    return isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > _MOST_DIGITS


def _with_lists(part: Part, request: Request, scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Polars decodes lists twice as fast as Arrow, but a whole row group at a time, which may be too much."""
    from pyarrow.parquet import read_metadata

    metadata, names = read_metadata(part.name), scan.collect_schema().names()
    groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
    largest = max(_decoded_bytes(group, names) for group in groups)
    if largest > _BYTES_AT_ONCE:
        return one_ahead(_streamed(part, request))
    ends = list(accumulate((group.num_rows for group in groups), initial=0))
    cuts = [*ends[: -1 : max(BATCH_BYTES // largest, 1)], ends[-1]]
    frames = (scan[start:end].collect() for start, end in pairwise(cuts) if end > start)
    return one_ahead(frames) if 2 * largest < _BYTES_AT_ONCE else frames


def _decoded_bytes(group: Any, names: Sequence[str]) -> int:
    """About how much memory these columns of a row group will take."""
    prefixes = tuple(f"{name}." for name in names)
    leaves = (group.column(leaf) for leaf in range(group.num_columns))
    picked = [leaf for leaf in leaves if f"{leaf.path_in_schema}.".startswith(prefixes)]
    return 1 + sum(int(leaf.num_values) * _VALUE_BYTES.get(leaf.physical_type, 9) for leaf in picked)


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
        parquet = ParquetFile(file, buffer_size=_REMOTE_BUFFER if part.remote else _LOCAL_BUFFER, pre_buffer=False)
        names = parquet.schema_arrow.names
        picked = [names[place] for place in request.places(names)]
        for place in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(place)
            size = min(request.glance or BATCH_ROWS, 1 + BATCH_BYTES * group.num_rows // _decoded_bytes(group, picked))
            for rows in parquet.iter_batches(size, [place], picked, use_threads=False):
                yield _from_arrow(rows)


def _from_arrow(rows: Any) -> pl.DataFrame:
    """Decimals that are too long for Polars become floats."""
    import pyarrow as pa

    def shortened(kind: Any) -> Any:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(shortened(field.type)) for field in kind])
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.large_list(shortened(kind.value_type))
        return pa.float64() if pa.types.is_decimal256(kind) else kind

    for place, field in enumerate(rows.schema):
        if "decimal256" in str(field.type):
            rows = rows.set_column(place, field.name, rows.column(place).cast(shortened(field.type)))
    return pl.DataFrame(rows)


def stream(request: Request, index: int) -> Iterator[pl.DataFrame]:
    frames, size = _frames(request.parts[index], request)
    for batch in request.batches(index, _zoned(frames, request.parts[index], request.timezone)):
        yield from (piece.rechunk() for piece in batch.iter_slices(size))


def together(request: Request, indexes: Sequence[int]) -> pl.DataFrame | None:
    """Small files in one scan, which raises if their columns differ. None if they hold too many rows for that."""
    if request.parts[indexes[0]].remote:  # These come one to a group.
        frames = list(islice(stream(request, indexes[0]), 2))
        return frames[0] if len(frames) == 1 else None
    if any(_needs_resolving(request.parts[index], request) for index in indexes):
        return None
    index_of = {request.parts[index].name: index for index in indexes}
    names = _scan([request.parts[indexes[0]].name]).collect_schema().names()
    scan = _scan(list(index_of), c.PART).select(pl.nth(request.places(names)), c.PART)
    rows = next(iter(scan.collect_batches(chunk_size=_MOST_AT_ONCE)), None)
    if rows is None or rows.height >= _MOST_AT_ONCE:
        return None
    in_utc, *others = (_utc_columns(request.parts[index], rows, request.timezone) for index in indexes)
    if any(other != in_utc for other in others):
        return None
    lengths, paths = rows.drop_in_place(c.PART).rle().struct.unnest()
    counts = lengths.to_numpy().astype(np.int64)
    part = np.repeat(np.array([index_of[path] for path in paths], np.uint32), counts)
    row = np.arange(1, rows.height + 1) - np.repeat(counts.cumsum() - counts, counts)
    return request.batch(_with_utc(rows, in_utc).hstack([pl.Series(c.PART, part), pl.Series(c.ROW, row)]))
