"""Times as logs spell them, to UTC."""

import re
from datetime import datetime, timedelta

import polars as pl
from dateutil.parser import parse as parse_date

from ope.errors import ConfigError
from ope.tasks.sources.coerce import as_text, cell, leftovers
from ope.tasks.sources.faults import Unreadable, first_line

UTC = pl.Datetime("us", "UTC")
_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
_QUARTER_HOUR = 900 * 10**6  # microseconds
_PLAUSIBLE = (1e8, 5e9)  # epoch seconds, 1973 to 2128: narrow enough to tell the units apart
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?(Z| UTC|[-+][01]\d(?::?[0-5]\d)?)?)?", re.ASCII)
_CLOCK = r"[t:,\s]+(\d\d?:\d\d.*)"
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%I:%M:%S%.f%p")
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
# dateutil would find a date in almost anything, so it is given only three fields with a full year at one end.
_WHOLE_DATE = r"^([12]\d{7}|\d{4}[-/.]\w+[-/.]\d\d?|(\d\d?\W+\w+|[a-z]+\W+\d\d?)\W+[0-9]{4})$"
_COMPACT = r"^20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])([0-5]\d)?(\.0)?$"
_FILLERS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
_DAY_FIRST_OR_NOT = r"^(\d\d?)(\W+)(\d\d?)\W+\d{4}$"

# One column may mix ISO times with and without an offset or a fraction. Each quick pass reads one such shape.
_ISO_SHAPES = 4


def as_time(
    series: pl.Series, spelling: str | None, timezone: str, rows: pl.Series | None
) -> tuple[pl.Series, pl.Series | None]:
    """The times, and the text of those that are none."""
    if isinstance(series.dtype, pl.Datetime | pl.Date):
        times = _in_utc(series, timezone)
    elif spelling and spelling not in _PER_SECOND:
        series = as_text(series)
        hourly = "%H" in spelling and "%M" not in spelling  # Polars takes no hour without its minutes.
        try:
            times = _parse(series + "00", f"{spelling}%M", timezone) if hourly else _parse(series, spelling, timezone)
        except pl.exceptions.PolarsError as error:
            raise ConfigError(f"time_format {spelling!r} cannot be used: {first_line(error)}.") from None
    else:
        series = series if series.dtype.is_numeric() else as_text(series)
        times = _from_epoch(series, spelling) if spelling else _recognised(series, timezone, rows)
    return times, leftovers(as_text(series), times) if times.null_count() > series.null_count() else None


def _in_utc(times: pl.Series, timezone: str) -> pl.Series:
    """An hour that the clocks repeat is taken as its first pass. A time that they skip is null, midnight aside."""
    if getattr(times.dtype, "time_zone", None):
        return times.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    naive = times.cast(pl.Datetime("us"))
    if timezone != "UTC" and (offset := _one_offset(naive, timezone)) is not None:
        return (naive - offset).dt.replace_time_zone("UTC")
    local = naive.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    if local.null_count() > naive.null_count():
        day_start = (naive + timedelta(hours=1)).dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
        local = day_start.zip_with((local.is_null() & (naive == naive.dt.truncate("1d"))).fill_null(False), local)
    return local.dt.convert_time_zone("UTC")


def _one_offset(naive: pl.Series, timezone: str) -> timedelta | None:
    """The zone's offset, if the clocks never change within these times. Looking it up for every row is slow."""
    first, last = naive.to_physical().min(), naive.to_physical().max()
    if not isinstance(first, int) or not isinstance(last, int) or last - first > len(naive) // 10 * _QUARTER_HOUR:
        return None
    marks = pl.int_range(first, last + _QUARTER_HOUR, _QUARTER_HOUR, eager=True).cast(naive.dtype)
    local = marks.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    offsets = (marks - local.dt.convert_time_zone("UTC").dt.replace_time_zone(None)).unique()
    return offsets[0] if len(offsets) == 1 else None


def _parse(text: pl.Series, spelling: str, timezone: str) -> pl.Series:
    times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    # %Y also takes the 01 of 01-02-03, which could be any of the three.
    return _in_utc(times.set(early, None) if (early := times.dt.year() < 1000).any() else times, timezone)


def _from_epoch(values: pl.Series, unit: str | None = None) -> pl.Series:
    """Without a unit, each value's size gives it."""
    whole = values.cast(pl.Int64, strict=False)  # A float would lose the last digits of nanoseconds.
    is_whole = values.dtype.is_integer() or (values.dtype == pl.String and whole.count() == values.count())
    numbers = whole if is_whole else values.cast(pl.Float64, strict=False)
    low, high = (-1e10, 1e11) if unit else _PLAUSIBLE
    options = []
    for name in [unit] if unit else _PER_SECOND:
        number, per_second = pl.first(), _PER_SECOND[name]
        micros = number // 1000 if name == "epoch_ns" else number * (10**6 // per_second)
        fits = number.cast(pl.Float64).is_between(low * per_second, high * per_second)
        options.append(pl.when(fits).then(micros.round().cast(pl.Int64, strict=False)))
    return numbers.to_frame().select(pl.coalesce(options).cast(UTC)).to_series()


def _recognised(series: pl.Series, timezone: str, rows: pl.Series | None) -> pl.Series:
    """Tries parsers that never disagree, the quickest first, each on what the earlier ones left."""
    _refuse_compact(series, rows)
    times, left = pl.Series(dtype=UTC).clear(len(series)), series.is_not_null().arg_true()

    def iso(values: pl.Series) -> pl.Series | None:
        return _like_the_first(values, timezone)

    def any_spelling(values: pl.Series) -> pl.Series:
        return _in_any_spelling(as_text(values), timezone, None if rows is None else rows.gather(left))

    for parse in (*[iso] * _ISO_SHAPES, _from_epoch, any_spelling):
        if not len(left):
            break
        values = series if len(left) == len(series) else series.gather(left)
        if (parsed := parse(values)) is not None:
            times = parsed if values is series else times.scatter(left, parsed)
            left = left.filter(parsed.is_null())
    return times


def _refuse_compact(series: pl.Series, rows: pl.Series | None) -> None:
    """2024030412 is an hour in 2024, or a second in 2034."""
    given = series.is_not_null()
    if given.any() and all(as_text(each).str.contains(_COMPACT).all() for each in (series.drop_nulls()[:1], series)):
        raise Unreadable(
            f"has {cell(series, given.arg_true()[0], rows)}: it could be a date and hour, or an epoch.",
            'Set time_format to "%Y%m%d%H" or "%Y%m%d%H%M", or else to "epoch_s" or "epoch_ms".',
        )


def _like_the_first(text: pl.Series, timezone: str) -> pl.Series | None:
    """ISO times of the first one's shape. Polars reads a format of fixed width seven times faster than any other."""
    shape = _ISO.fullmatch(str(text[0]))
    if not shape:
        return None
    between, digits, zone = shape.groups("")
    fraction = f".%{len(digits)}f" if len(digits) in (3, 6, 9) else "%.f" if digits else ""
    spelling = f"%Y-%m-%d{between}%H:%M:%S{fraction}{zone}" if between else "%Y-%m-%d"
    offset = datetime.fromisoformat(f"2000-01-01T00:00{zone.replace(' UTC', 'Z')}").utcoffset()
    return _parse(text, spelling, timezone) if offset is None else _parse(text, spelling, "UTC") - offset


def _in_any_spelling(text: pl.Series, timezone: str, rows: pl.Series | None) -> pl.Series:
    """dateutil is too slow for every row, so it reads the few different days, and Polars reads the clocks."""
    lower = text.str.to_lowercase().str.replace(r"^(\d{8})t?(\d\d)(\d\d)(\d\d)", "${1} ${2}:${3}:${4}")
    days = lower.str.replace(_CLOCK, "").str.replace(_WEEKDAY, "")
    spellings = days.filter(days.str.contains(_WHOLE_DATE)).unique()
    day_first, unsure = _order(spellings)
    if len(doubtful := days.is_in(unsure.implode()).arg_true()):
        raise Unreadable(
            f"has {cell(text, doubtful[0], rows)}: either the day or the month could come first.",
            'Set time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y".',
        )
    iso_days = {day: _iso_day(day, day_first) for day in spellings}
    clocks = (
        lower.str.extract(_CLOCK)
        .fill_null("00:00")
        .str.replace_all(r"\s", "")
        .str.replace_many({",": ".", "z": "+00", "utc": "+00", "gmt": "+00"})
        .str.replace(r"^(\d+:\d\d)($|[^:])", "${1}:00${2}")
    )
    iso = days.replace_strict(iso_days, default=None, return_dtype=pl.String) + " " + clocks
    return pl.select(pl.coalesce(_parse(iso, f"%Y-%m-%d {clock}", timezone) for clock in _CLOCK_FORMATS)).to_series()


def _order(days: pl.Series) -> tuple[bool, pl.Series]:
    """Whether the day comes before the month, as it does between points, and the dates that are left in doubt."""
    one, mark, two = days.str.extract_groups(_DAY_FIRST_OR_NOT).struct.unnest()
    one, two = one.cast(pl.Int8, strict=False), two.cast(pl.Int8, strict=False)
    day_first, month_first = ((one > 12) | mark.str.contains(".", literal=True)).any(), (two > 12).any()
    return day_first, days.filter(one != two) if day_first == month_first else days.clear()


def _iso_day(text: str, day_first: bool) -> str | None:
    """None unless the text gives all of a date. Whatever it lacks, dateutil takes from the filler."""
    text = re.sub(r"(?<=[a-z]{3})[a-z]+", "", text)  # Three letters tell the month.
    day_first = day_first and not text[:4].isdigit()  # dateutil would apply it after a year too.
    try:
        one, other = (parse_date(text, default=filler, dayfirst=day_first).date() for filler in _FILLERS)
    except (ValueError, OverflowError):
        return None
    return one.isoformat() if one == other else None
