"""Files that repeat another's rows. Counted twice, they would make every interval too narrow."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from hashlib import file_digest

import numpy as np
import polars as pl

from ope.config.source import Source
from ope.errors import Finding
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.listing import Part
from ope.tasks.sources.readers import read

_TINY_BYTES = 512
_SAMPLE_BYTES = 512
_ROWS_COMPARED = 5000
_RUN, _TELLING_RUNS = 8, 32  # rows are no coincidence if they hold 32 different runs of 8
_MOST_NAMED = 5
_FORMAT = re.compile(r"\.(csv|tsv|txt|json|jsonl|ndjson|parquet|pq)(\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)


def copies(source: Source, parts: Sequence[Part]) -> dict[str, Finding]:
    """By the name of the copy. Files are opened only if another has the same size, or the same name but for format."""
    files = [part for part in parts if part.origin == "file" and part.size >= _TINY_BYTES]
    found: dict[str, Finding] = {}
    for first, *others in (*_identical(source, files), *_alike([files], lambda part: _FORMAT.sub("", part.name))):
        if len(found) >= _MOST_NAMED:
            break
        if _is_telling(rows := _first_rows(source, first)):
            for other in (other for other in others[:_MOST_NAMED] if _agree(rows, _first_rows(source, other))):
                message = f"{other.name} repeats the rows of {first.name}, which would count twice."
                found[other.name] = Finding("copied_file", message, "Remove one, or leave it out with a glob.")
    return found


def _identical(source: Source, files: list[Part]) -> Iterable[list[Part]]:
    """Groups with the same bytes whose rows land on the same days. Each test is dearer than the last."""
    groups = _alike([files], lambda part: (part.size, None if source.time else part.day))
    for test in (lambda part: _content(part, 1), lambda part: _content(part, 16), _content):
        groups = _alike(groups, test)
    return groups


def _alike(groups: Iterable[list[Part]], key: Callable[[Part], Hashable]) -> Iterator[list[Part]]:
    for group in groups:
        by_key = defaultdict(list)
        for part in group:
            by_key[key(part)].append(part)
        yield from (sorted(same, key=lambda part: len(part.name)) for same in by_key.values() if len(same) > 1)


def _content(part: Part, samples: int | None = None) -> Hashable:
    """A digest of evenly spaced samples, or of it all."""
    if part.remote:
        return part.version  # the ETag
    try:
        with open(part.name, "rb", buffering=0) as file:  # noqa: PTH123
            if samples is None:
                return file_digest(file, "sha256").digest()
            pieces = []
            for index in range(samples):
                file.seek((part.size - _SAMPLE_BYTES) * (index + 1) // (samples + 1))
                pieces.append(file.read(_SAMPLE_BYTES))
            return hash(tuple(pieces))
    except OSError:  # reading its rows reports that
        return part.name


def _first_rows(source: Source, part: Part) -> pl.DataFrame:
    rows = next(read(source, [part], {}, ReadLog(), everything=True), pl.DataFrame()).head(_ROWS_COMPARED)
    folders = dict(part.partition)
    return pl.DataFrame([column for column in rows if not column.name.startswith("@") and column.name not in folders])


def _is_telling(rows: pl.DataFrame) -> bool:
    """Whether chance could not give these rows twice, as it could a few rows, or a short pattern over and over."""
    if rows.height < _TELLING_RUNS + _RUN:
        return False
    runs = np.lib.stride_tricks.sliding_window_view(rows.hash_rows().to_numpy(), _RUN)
    return len(np.unique(runs, axis=0)) >= _TELLING_RUNS


def _agree(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    """Formats spell times and text differently, so between two formats only the numbers are compared."""
    if first.schema == second.schema and first.equals(second):
        return True
    numbers = [
        {column.name: column.cast(pl.Float64).to_numpy() for column in rows if column.dtype.is_numeric()}
        for rows in (first, second)
    ]
    shared = sorted(numbers[0].keys() & numbers[1].keys())
    if first.height != second.height or not _is_telling(pl.DataFrame({name: numbers[0][name] for name in shared})):
        return False
    return all(np.allclose(numbers[0][name], numbers[1][name], rtol=1e-6, atol=0, equal_nan=True) for name in shared)
