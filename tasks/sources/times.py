"""Times as logs spell them, to UTC."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import polars as pl

from ope.errors import ConfigError
from ope.tasks.sources.coerce import as_text, leftovers
from ope.tasks.sources.faults import Unreadable, first_line

UTC = pl.Datetime("us", "UTC")
_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
_PLAUSIBLE = (1e8, 5e9)  # epoch seconds, 1973 to 2128: narrow enough to tell the units apart
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?(Z| UTC|[-+][01]\d(?::?[0-5]\d)?)?)?", re.ASCII)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%I:%M:%S%.f %p", "%I:%M:%S%.f%p")
_MONTHS = {m: str(n) for n, m in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
_DAY_FIRST_OR_NOT = r"^(\d\d?)[/-](\d\d?)[/-](\d{4})"
_TO_ISO = (
    (r"\s+", " "),
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3} ${4}:${5}:${6}"),
    (r"^(\d{4})[/.]?(\d\d)[/.]?(\d\d)$", "${1}-${2}-${3}"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", "${1}-${2}-${3}"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", "${3}-${2}-${1}"),
    (r"^(\d\d?)[ /-]([a-z]{3})[a-z]*[ /-](\d{4})", "${3}-${2}-${1}"),
    (r"^([a-z]{3})[a-z]* (\d\d?),? (\d{4})", "${3}-${1}-${2}"),
    (r"^(\d{4}-\w+-\d\d?)(t|,? |:)", "${1} "),
    (r"^(\d{4}-\w+-\d\d?)$", "${1} 00:00"),
    (r"( \d\d?:\d\d)($|[^:])", "${1}:00${2}"),
    (r"(:\d\d),(\d)", "${1}.${2}"),
    (r" ?(z|utc|gmt)$", "+00:00"),
    (r" ([-+][\d:]+)$", "${1}"),
)


def as_time(
    series: pl.Series, spelling: str | None, timezone: str, rows: pl.Series
) -> tuple[pl.Series, pl.Series | None]:
    """The times, and the text of those that are none."""
    if isinstance(series.dtype, pl.Datetime | pl.Date):
        times = _in_utc(series, timezone)
    elif spelling and spelling not in _PER_SECOND:
        series = as_text(series)
        try:
            times = _parse(series, spelling, timezone)
        except pl.exceptions.PolarsError as error:
            raise ConfigError(f"time_format {spelling!r} cannot be used: {first_line(error)}.") from None
    else:
        series = series if series.dtype.is_numeric() else as_text(series)
        times = _read_each_its_way(series, spelling, timezone, rows)
    return times, leftovers(as_text(series), times) if times.null_count() > series.null_count() else None


def _in_utc(times: pl.Series, timezone: str) -> pl.Series:
    """An hour that the clocks repeat is taken as its first pass. A time that they skip is null, midnight aside."""
    if getattr(times.dtype, "time_zone", None):
        return times.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    naive = times.cast(pl.Datetime("us"))
    local = naive.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    if local.null_count() > naive.null_count():
        day_start = (naive + timedelta(hours=1)).dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
        local = day_start.zip_with((local.is_null() & (naive == naive.dt.truncate("1d"))).fill_null(False), local)
    return local.dt.convert_time_zone("UTC")


def _parse(text: pl.Series, spelling: str, timezone: str) -> pl.Series:
    times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    # %Y also takes the 01 of 01-02-03, which could be any of the three.
    return _in_utc(times.set(early, None) if (early := times.dt.year() < 1000).any() else times, timezone)


def _from_epoch(numbers: pl.Series, unit: str | None) -> pl.Series:
    number = pl.first() if numbers.dtype.is_integer() else pl.first().cast(pl.Float64)
    options = []
    for name, per_second in _PER_SECOND.items():
        low, high = (-1e10, 1e11) if unit else _PLAUSIBLE
        wide = number.cast(pl.Int64, strict=False) if numbers.dtype.is_integer() else number
        micros = wide // 1000 if name == "epoch_ns" else wide * (10**6 // per_second)
        if unit in (None, name):
            fits = number.cast(pl.Float64).is_between(low * per_second, high * per_second)
            options.append(pl.when(fits).then(micros.round().cast(pl.Int64, strict=False)))
    return numbers.to_frame().select(pl.coalesce(options).cast(UTC)).to_series()


def _read_each_its_way(series: pl.Series, unit: str | None, timezone: str, rows: pl.Series) -> pl.Series:
    """Tries parsers that never disagree, the likeliest first, each on what the earlier ones left."""
    times = pl.Series(dtype=UTC).clear(len(series))
    left = series.is_not_null().arg_true()

    def epoch(values: pl.Series) -> pl.Series:
        whole = values if values.dtype.is_numeric() else values.cast(pl.Int64, strict=False)
        return _from_epoch(whole.cast(pl.Float64) if whole.dtype.is_decimal() else whole, unit)

    def fractional_epoch(values: pl.Series) -> pl.Series:
        return _from_epoch(values.cast(pl.Float64, strict=False), unit)

    def any_spelling(values: pl.Series) -> pl.Series:
        iso = _to_iso(as_text(values), rows.gather(left))
        return pl.select(pl.coalesce(_parse(iso, f"%Y-%m-%d {clock}", timezone) for clock in _CLOCKS)).to_series()

    alike: list[Callable[[pl.Series], pl.Series | None]] = [partial(_like_the_first, timezone=timezone)] * 4
    for parse in [epoch, fractional_epoch] if unit else [*alike, epoch, fractional_epoch, any_spelling]:
        if not len(left):
            break
        parsed = parse(series if len(left) == len(series) else series.gather(left))
        if parsed is not None:
            times = parsed if len(left) == len(series) else times.scatter(left, parsed)
            left = left.filter(parsed.is_null())
    return times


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


def _to_iso(text: pl.Series, rows: pl.Series) -> pl.Series:
    iso = text.str.to_lowercase()
    one, two = (iso.str.extract(_DAY_FIRST_OR_NOT, group).cast(pl.Int8, strict=False) for group in (1, 2))
    day_first, month_first = (one > 12).any(), (two > 12).any()
    if day_first == month_first and len(unsure := (one != two).arg_true()):
        raise Unreadable(
            f"has {text[unsure[0]]!r} in column {text.name}, row {rows[unsure[0]]:,}: "
            "either the day or the month could come first.",
            'Set time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y".',
        )
    iso = iso.str.replace(_DAY_FIRST_OR_NOT, "${3}-${2}-${1}" if day_first else "${3}-${1}-${2}")
    for pattern, replacement in _TO_ISO:
        iso = iso.str.replace_all(pattern, replacement)
    return iso.str.replace_many(_MONTHS)
