"""The type in which values meet, when they are compared or when one is chosen from among them."""

from collections.abc import Sequence

import polars as pl

from ope.tasks.expressions.values import (
    Misfit,
    Value,
    in_one_zone,
    is_mostly_numbers,
    numbers,
    text,
    times,
    without_nan,
)
from ope.tasks.sources.coerce import ID_LIKE

_ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*( ?(Z|UTC|[-+][\d:]+))?)?$"
_WHOLE, _FRACTION = r"0|-?[1-9]\d{0,14}", r"-?(0|[1-9]\d{0,14})\.\d*[1-9]"  # as a program would write a number
_FLAGS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


def comparable(values: list[Value], is_ordered: bool, timezone: str) -> list[Value]:
    """The values in the type in which they are compared."""
    quoted = [each.cells for each in values if each.is_quoted]
    if not all(each.is_text for each in values):
        return alike(values, timezone)
    if quoted and all(each.str.contains(_ISO_TIME).all() for each in quoted):
        if is_ordered:  # As text, a T would sort after any clock's space.
            return in_one_zone([times(each) for each in values], timezone)
        return _respelled_times(values, timezone)
    if quoted:
        are_flags = all(each.str.to_lowercase().is_in(["true", "false"]).all() for each in quoted)
        in_any_case = are_flags and any(each.is_untyped for each in values)
        return [each.holding(each.cells.str.to_lowercase()) for each in values] if in_any_case else values
    if is_ordered:
        if any(map(is_mostly_numbers, values)):
            return [numbers(each) for each in values]
        return alike([times(each) for each in values], timezone) if any(map(holds_times, values)) else values
    return [_respelled_numbers(each) for each in values] if all(each.is_untyped for each in values) else values


def alike(values: list[Value], timezone: str) -> list[Value]:
    """The values in one type. Text takes the type of whatever it meets, as a literal does in a database."""
    typed = [each for each in values if not each.is_text and each.cells.dtype != pl.Null]
    dtypes = {each.cells.dtype.base_type() for each in typed}
    if dtypes & {pl.Date, pl.Datetime}:
        return in_one_zone([times(each) for each in values], timezone)
    are_flags = dtypes == {pl.Boolean} and not any(each.is_text for each in values)
    if not typed or are_flags or not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes):
        return values
    words = [each for each in values if each.is_quoted and not _spells_numbers(each)]
    if words and all(each.is_untyped for each in typed):  # JSON may hold "N/A" in other lines of the column.
        return [text(each) for each in values]
    values = [each.holding(without_nan(each.cells)) for each in map(numbers, values)]  # Polars has 0 / 0 > 1.
    if any(each.cells.dtype == pl.Float32 for each in values):  # Its 0.1 is not that of double precision.
        singles = [each.is_constant and each.cells.dtype == pl.Float64 for each in values]
        return [
            each.holding(each.cells.cast(pl.Float32)) if is_single else each
            for each, is_single in zip(values, singles, strict=True)
        ]
    return values


def in_common_type(one: pl.Series, other: pl.Series) -> tuple[pl.Series, pl.Series]:
    if one.dtype == other.dtype:
        return one, other
    dtype = pl.concat([each.clear().to_frame("v") for each in (one, other)], how="vertical_relaxed").dtypes[0]
    return one.cast(dtype), other.cast(dtype)


def holds_times(value: Value) -> bool:
    if not value.is_text:
        return value.cells.dtype.is_temporal()
    return value.cells.drop_nulls().head(10).str.contains(_ISO_TIME).any()


def _spells_numbers(quoted: Value) -> bool:
    try:
        numbers(quoted)
    except Misfit:
        return False
    return True


def may_mean_numbers(quoted: Value, column: Value, is_ordered: bool) -> bool:
    """100 sorts before '30', and a file may spell '1' as 1.0. But '007' and '2.10' can only be meant as text."""
    if is_ordered:
        return is_mostly_numbers(quoted) and is_mostly_numbers(column)
    are_plain = quoted.cells.str.contains(f"^({_WHOLE}|{_FRACTION})$").all()
    return are_plain and quoted.cells.str.contains(f"^({_WHOLE})$").any() and is_mostly_numbers(column)


def _respelled_numbers(value: Value) -> Value:
    """Text in which equal numbers look alike, as 1, 1.0 and true do. Ids such as 007 stay as they are."""
    cells = value.cells.replace(_FLAGS)
    has_point = cells.str.contains(".", literal=True)
    if not has_point.any():
        return value.holding(cells)
    as_floats = cells.cast(pl.Float64, strict=False)
    is_number = has_point & (as_floats.abs() < 2**53) & ~cells.str.contains(ID_LIKE)
    respelled = as_floats.cast(pl.String).str.strip_suffix(".0")
    return value.holding(respelled.zip_with(is_number.fill_null(False), cells))


def _respelled_times(values: Sequence[Value], timezone: str) -> list[Value]:
    """Text in which equal times look alike. Other text, such as a campaign's name, stays as it is."""
    only_times = (
        each.holding(each.cells.set(~each.cells.str.contains(_ISO_TIME).fill_null(False), None)) for each in values
    )
    moments = in_one_zone([times(each) for each in only_times], timezone)
    return [
        each.holding(moment.cells.dt.epoch().cast(pl.String).fill_null(each.cells))
        for each, moment in zip(values, moments, strict=True)
    ]
