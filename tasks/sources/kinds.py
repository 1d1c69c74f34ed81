"""Ids, and the natural type of text."""

import polars as pl

from ope.tasks.sources.cells import as_text
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.numbers import respell

WHOLE_FLOAT = r"^(-?\d+)\.0+$"
_SAMPLE = 1000


def as_key(series: pl.Series) -> pl.Series:
    """An id as Int64 or String, spelled the same whether it came as 7, 7.0 or "7". "007" is another id."""
    if series.dtype.is_float():
        series = series.fill_nan(None)
        if (series.abs() > (2**24 if series.dtype == pl.Float32 else 2**53)).any():
            raise Unreadable(
                f"holds the ids in column {series.name} as floats, too long to have kept their last digits.",
                "Write them as integers or text.",
            )
    if series.dtype.is_numeric():
        whole = series.cast(pl.Int64, strict=False)
        if whole.null_count() == series.null_count() and (series.dtype.is_integer() or (whole == series).all()):
            return whole
    if series.dtype == pl.String and series.head(_SAMPLE).n_unique() < _SAMPLE / 2 < len(series) / 4:
        distinct = series.gather(series.hash().arg_unique())  # few, and nearly always spelled right already
        if _spelled(distinct).equals(distinct):
            return series
    return _spelled(series)


def _spelled(ids: pl.Series) -> pl.Series:
    text = as_text(ids)
    return text.str.replace(WHOLE_FLOAT, "${1}") if text.str.contains(".0", literal=True).any() else text


def as_natural(series: pl.Series, mark: str | None) -> pl.Series:
    """Text as whole numbers, numbers or booleans, where every value is one."""
    if series.dtype != pl.String or series.null_count() == len(series):
        return series
    if len(series) > 100 and (head := series.drop_nulls().head(100)).dtype == as_natural(head, mark).dtype:
        return series
    text = as_text(series)
    if text.str.contains(r"^(0\d|\d{19,}$)").any():  # ids, which a number would not keep
        return series
    for dtype in (pl.Int64, pl.Float64):
        typed = (respell(text, mark) if mark == "," else text).cast(dtype, strict=False)
        if typed.null_count() == text.null_count():
            return typed
    lower = text.str.to_lowercase()
    return lower == "true" if lower.is_in(["true", "false"]).all() else series
