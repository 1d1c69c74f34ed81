"""Rows from a database. `database` is imported on use, since SQLAlchemy is an extra."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import polars as pl

from ope.config.source import Source
from ope.tasks.sources.base import Request, match
from ope.tasks.sources.formats.jsonl import read_values
from ope.tasks.sources.parts import Part


def claims(source: Source, part: Part) -> bool:
    return part.origin == "sql"


def header(request: Request, index: int) -> list[str]:
    from ope.tasks.sources.database import column_names

    return column_names(request.source)


def _plain(value: Any) -> Any:
    """A `numeric` may be NaN, or longer than any decimal type. Whole ones stay exact, since they may be ids."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    return str(value) if isinstance(value, UUID) else value


def _series(values: Sequence[Any]) -> pl.Series:
    """Through Arrow, which types a column by all of its values where Polars goes by the first."""
    import pyarrow as pa

    if isinstance(next((value for value in values if value is not None), None), Decimal | list):
        values = [_plain(value) for value in values]
    try:
        return pl.Series(pa.array(values))
    except (pa.ArrowException, TypeError, OverflowError):  # The types are mixed, or a number is too long.
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _decoded(texts: Sequence[str | None], is_named: bool) -> pl.Series:
    lines = "".join('{"v":' + (text or "null").replace("\n", " ") + "}\n" for text in texts)
    return read_values(lines.encode(), "v", is_named)


def stream(request: Request, index: int) -> Iterator[pl.DataFrame]:
    from ope.tasks.sources.database import fetch

    def column(name: str, values: Sequence[Any], is_json: bool) -> pl.Series:
        return (_decoded(values, bool(match([name], request.names))) if is_json else _series(values)).alias(name)

    pieces = fetch(request.source, request.parts[index].day, request.timezone, request.places)
    return request.batches(index, (pl.DataFrame([column(*each) for each in columns]) for columns in pieces))
