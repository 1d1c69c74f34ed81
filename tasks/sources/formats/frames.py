"""Frames that the caller holds in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from ope.config.source import Source
from ope.tasks.sources.base import BATCH_ROWS, Request, names_in, struct_fields
from ope.tasks.sources.parts import Part


def claims(source: Source, part: Part) -> bool:
    return part.origin == "frame"


def header(request: Request, index: int) -> list[str]:
    frame = request.parts[index].frame
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return names_in(frame.collect_schema())
    objects = ((name, column) for name, column in frame.head(100).items() if column.dtype.kind == "O")
    structs = (_from_pandas(str(name), column) for name, column in objects if dict in map(type, column))
    return [*_names(frame), *(each.name for each in struct_fields(structs))]


def _names(frame: Any) -> list[str]:
    if isinstance(frame, pl.LazyFrame):
        return frame.collect_schema().names()
    return [str(name) for name in (*frame.columns, *_index_names(frame))]


def _index_names(frame: Any) -> list[Any]:
    """The named levels of a pandas index, which are read as columns."""
    names = () if isinstance(frame, pl.DataFrame) else frame.index.names
    return [name for name in names if name is not None and name not in frame.columns]


def _pandas_column(rows: Any, place: int) -> Any:
    if place < len(rows.columns):
        return rows.iloc[:, place]
    return rows.index.get_level_values(_index_names(rows)[place - len(rows.columns)]).to_series()


def _from_pandas(name: str, column: Any) -> pl.Series:
    values = getattr(column.dtype, "categories", column)
    if str(values.dtype).startswith(("interval", "period")):  # Polars has no such types.
        column = column.astype(object).map(str, na_action="ignore")
    try:
        return pl.Series(column.rename("column")).alias(name)
    except (ValueError, TypeError, OverflowError):  # Arrow refuses to mix numbers with text, or arrays' types.
        if any(isinstance(value, np.ndarray) for value in column):
            return _from_pandas(name, column.map(lambda value: np.asarray(value).tolist(), na_action="ignore"))
        return _from_pandas(name, column.astype("string"))


def stream(request: Request, index: int) -> Iterator[pl.DataFrame]:
    frame = request.parts[index].frame
    places = request.places(names) if (names := _names(frame)) else []
    pieces: Iterator[pl.DataFrame]
    if isinstance(frame, pl.LazyFrame):
        pieces = frame.select(pl.nth(places)).collect_batches(chunk_size=BATCH_ROWS)
    elif isinstance(frame, pl.DataFrame):
        pieces = pl.DataFrame([frame.to_series(place) for place in places]).iter_slices(BATCH_ROWS)
    else:
        slices = (frame.iloc[start : start + BATCH_ROWS] for start in range(0, len(frame), BATCH_ROWS))
        pieces = (pl.DataFrame([_from_pandas(names[i], _pandas_column(rows, i)) for i in places]) for rows in slices)
    return request.batches(index, pieces)
