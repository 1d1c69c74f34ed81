"""Sources of rows. Every kind lists its `Part`s, and `read` streams any of them in the columns asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from ope import columns as c
from ope.columns import Column, Kind
from ope.ledger import Ledger
from ope.settings.source import Source


@dataclass(frozen=True)
class Part:
    name: str
    version: str
    day: date | None = None
    modified: float | None = None
    size: int = 0
    data: Any = None


def list_parts(source: Source, timezone: str = "UTC") -> list[Part]:
    return [Part(source.path, "", data=pl.scan_parquet(source.path))]


def frame_part(frame: Any) -> Part:
    return Part("the frame", "", data=frame)


def column_names(source: Source, part: Part) -> list[str]:
    return list(part.data.collect_schema())


def read(
    source: Source,
    parts: Sequence[Part],
    columns: Mapping[str, Column],
    ledger: Ledger,
    *,
    timezone: str = "UTC",
    everything: bool = False,
) -> Iterator[pl.DataFrame]:
    for index, part in enumerate(parts):
        names = column_names(source, part)
        wanted = [
            (pl.col(column.name).cast(pl.Float64) if column.kind is Kind.NUMBER else pl.col(column.name)).alias(alias)
            for alias, column in columns.items()
            if column.name in names
        ]
        rows = part.data.with_row_index(c.ROW, 1).select(
            *wanted, pl.col(c.ROW).cast(pl.Int64), pl.lit(index, pl.UInt32).alias(c.PART)
        )
        yield from [rows] if isinstance(rows, pl.DataFrame) else rows.collect_batches(chunk_size=250_000)
