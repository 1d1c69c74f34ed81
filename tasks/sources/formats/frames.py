"""Frames and arrays that the caller holds in memory."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from ope.config.source import Source
from ope.formatting import described
from ope.tasks.sources.base import BATCH_ROWS, Request, names_in, struct_fields
from ope.tasks.sources.faults import bad_source, first_line
from ope.tasks.sources.parts import Part

_REMEDY = "Pass a path, a Polars or pandas frame, or a dictionary from columns' names to arrays."


def as_frame(given: Any) -> Any:
    """A Polars frame, eager or lazy, or a pandas frame, as it is. A dictionary of arrays becomes a Polars frame."""
    if isinstance(given, Mapping):
        return _from_arrays(given)
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if not libraries & {"polars", "pandas"} or not hasattr(type(given), "columns"):
        raise bad_source(f"The rows were passed as {described(given)}.", _REMEDY)
    return given


def _from_arrays(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """A single value stands for every row."""
    columns = {str(name): _from_array(str(name), values) for name, values in arrays.items()}
    lengths = {len(column): name for name, column in reversed(columns.items()) if isinstance(column, pl.Series)}
    if len(lengths) != 1:
        found = ", ".join(f"{name!r} has {length:,}" for length, name in reversed(lengths.items())) or "there are none"
        raise bad_source(f"The dictionary's arrays must have equally many rows, but {found}.", "Give one entry a row.")
    return pl.DataFrame(columns)


def _from_array(name: str, values: Any) -> Any:
    if isinstance(values, np.ndarray) and not values.ndim:
        values = values.tolist()
    if values is None or np.isscalar(values) or isinstance(values, date | pl.Series):
        return values
    if isinstance(values, Mapping | set) or not np.iterable(values) or getattr(values, "ndim", 1) > 2:
        remedy = "Give one value a row, or two dimensions for a list a row."
        raise bad_source(f"The dictionary holds {name!r} as {described(values)}.", remedy)
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and values.dtype != "datetime64[D]":
        values = values.astype("datetime64[us]")  # Polars has no seconds, minutes or hours.
    if np.ma.is_masked(values):
        values = values.tolist()  # What is masked becomes empty, where Polars would read the value beneath.
    try:
        if isinstance(values, list | tuple | range) or np.asarray(values).dtype == object:
            import pyarrow as pa  # Arrow types a column by all of its values, where Polars goes by the first.

            cells = [each.tolist() if isinstance(each, np.ndarray) else each for each in values]
            return pl.Series(pa.array(cells, from_pandas=True))
        column = pl.Series(np.asarray(values))
    except (ValueError, TypeError, OverflowError) as error:
        message = f"The dictionary's {name!r} cannot be a column: {first_line(error)}."
        raise bad_source(message, "Give all its values one type.") from None
    return column.arr.to_list() if column.dtype == pl.Array else column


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
