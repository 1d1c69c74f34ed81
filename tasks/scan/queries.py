"""Running an expression on columns that formats type differently."""

import re
from collections.abc import Callable, Collection
from itertools import product

import polars as pl
from polars import selectors

from ope.config import sql
from ope.config.sql_literals import Meeting, meetings
from ope.data import columns as c
from ope.tasks.sources.times import as_time

_NUMBER, _PLAIN_INTEGER, _FLAG = r"-?\d+(?:\.\d+)?", r"0|-?[1-9]\d{0,14}", r"(?i)true|false"
_ISO_DAY, _OFFSET = r"^\d{4}-\d\d-\d\d", r":\d\d(\.\d+)? ?[-+ZU]"
_AS_TIME = " as a time"

# Formats type the same values differently, so an expression that fails is tried with its columns in other types.
_RETYPINGS: tuple[Callable[[pl.DataFrame], pl.DataFrame], ...] = (
    lambda rows: rows,
    lambda rows: rows.cast({selectors.boolean(): pl.Int64}),
    lambda rows: rows.with_columns(each == 1 for each in rows.select(selectors.integer()) if each.is_in([0, 1]).all()),
    lambda rows: rows.with_columns(each.str.to_datetime() for each in rows.select(selectors.string()) if _is_iso(each)),
)


def _is_iso(text: pl.Series) -> bool:
    return text.str.contains(_ISO_DAY).all()


def _meets_times(meeting: Meeting) -> bool:
    return not meeting.needs_text and all(re.match(_ISO_DAY, each) for each in meeting.literals.values())


def with_times(expression: str, values: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Beside each column of ISO text that meets a time are its times, since a T sorts after any clock's space."""
    for name in {f"@{name}" for each in filter(_meets_times, meetings(expression)) for name in each.columns.values()}:
        if (text := values[name]).dtype == pl.String and _is_iso(text):
            times, unparsed = as_time(text, None, "UTC", rows)
            if unparsed is None:
                zone = "UTC" if text.str.contains(_OFFSET).any() else None
                values = values.with_columns(times.dt.replace_time_zone(zone).alias(name + _AS_TIME))
    return values


def _numbers_unquoted(query: str) -> str:
    """As in a database, '10115' is a number where the result of arithmetic meets it."""
    return re.sub(rf"'({_NUMBER})'|'[^']*'", lambda text: text[1] or text[0], query)


def _may_be_numbers(literals: Collection[str]) -> bool:
    """Whether they are spelled as numbers are, and one is whole, which a file may spell 1.0. '007' is meant as text."""
    others = [each for each in literals if not re.fullmatch(_PLAIN_INTEGER, each)]
    are_plain = all(re.fullmatch(rf"(-0|{_PLAIN_INTEGER})\.\d*[1-9]", each) for each in others)
    return are_plain and (len(others) < len(literals) or not literals)


def query_of(expression: str, values: pl.DataFrame, text_if_doubtful: bool) -> str:
    """A column whose type was guessed meets a quoted literal as its text, since 2.10 is not 2.1.

    That is doubtful where 100 sorts before '30', or 1.0 is not '1'. As in a database, a literal takes the type of a
    column that has one.
    """
    changes: dict[int, sql.Token] = {}
    for meeting in meetings(expression):
        texts = {place: c.unparsed(name) for place, name in meeting.columns.items() if f"@{c.unparsed(name)}" in values}
        dtypes = [getattr(dtype := values[f"@{name}"].dtype, "inner", dtype) for name in meeting.columns.values()]
        are_flags = all(dtype == pl.Boolean for dtype in dtypes)
        is_doubtful = meeting.is_ordered or _may_be_numbers(meeting.literals.values())
        as_text = len(texts) == len(meeting.columns) and (text_if_doubtful or not is_doubtful)
        are_numbers = all(dtype.is_numeric() for dtype in dtypes) and not as_text
        fits = all(re.fullmatch(_FLAG if are_flags else _NUMBER, each) for each in meeting.literals.values())
        if _meets_times(meeting) and all(f"@{name}{_AS_TIME}" in values for name in meeting.columns.values()):
            changes |= {place: ("", name + _AS_TIME) for place, name in meeting.columns.items()}
        elif (are_flags or are_numbers) and fits and not meeting.needs_text:
            changes |= {place: (literal, None) for place, literal in meeting.literals.items()}
        else:
            changes |= {place: ("", name) for place, name in texts.items()}
    return f"SELECT ({sql.renamed(expression, lambda column: f'@{column}', changes)}) AS value FROM self"


def outcome_of(query: str, values: pl.DataFrame, dtype: type[pl.DataType]) -> pl.Series | str:
    """A value for each row, or else what went wrong."""
    # Arithmetic on narrow integers would wrap around without an error.
    values = values.cast({selectors.integer() - selectors.by_dtype(pl.UInt64): pl.Int64})
    problems = []
    for retyped, spelled in product(_RETYPINGS, dict.fromkeys((query, _numbers_unquoted(query)))):
        try:
            result: pl.Series = retyped(values).sql(spelled).to_series()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            problems.append(str(error).partition("\n")[0].replace('"@', '"'))
            continue
        if len(result) != values.height:
            problems.append("it looks at a whole column, where a list is required")
        elif result.dtype in (pl.Boolean, pl.Null) or (dtype == pl.Float64 and result.dtype.is_numeric()):
            return result.cast(dtype)
        else:
            problems.append(f"it gives {result.dtype}, not {'a number' if dtype == pl.Float64 else 'true or false'}")
    return problems[0]
