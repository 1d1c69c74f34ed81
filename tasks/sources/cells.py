"""Cells as text."""

import polars as pl

from ope.tasks.sources.faults import Unreadable


def as_text(series: pl.Series) -> pl.Series:
    """Any column as text without surrounding spaces, null where that leaves nothing."""
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise Unreadable(
            f"has {series.dtype.base_type()} values in column {series.name}, where single values are required.",
            "Name a column with one value a row.",
        )
    if series.dtype == pl.Duration:
        return series.dt.to_string("polars")
    text = series.bin.encode("hex") if series.dtype == pl.Binary else series.cast(pl.String).str.strip_chars()
    return text.replace("", None) if text.str.len_bytes().min() == 0 else text


def leftovers(text: pl.Series, parsed: pl.Series) -> pl.Series | None:
    """The text that gave no value, if there is any."""
    return text.set(parsed.is_not_null(), None) if parsed.null_count() > text.null_count() else None
