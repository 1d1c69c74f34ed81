"""The day on which each time falls."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY = 86_400 * 10**6
_MOST_DAYS = 1000
_LATEST = 100_000 * _DAY


def local_days(times: pl.Series, zone: str) -> pl.Series:
    """Applying a zone to every row is slow, so times within a few years are placed between its midnights."""
    micros = times.to_physical().to_numpy()
    first, last = (micros.min(), micros.max()) if len(micros) and not times.has_nulls() else (-1, -1)
    if not 0 <= first <= last < min(first + _MOST_DAYS * _DAY, _LATEST):
        return times.dt.convert_time_zone(zone).dt.date().clip(date.min, date.max)  # Python has no year 0.
    start, end = ((_EPOCH + int(each) * _MICROSECOND).astimezone(ZoneInfo(zone)).date() for each in (first, last))
    if start >= end:
        return pl.Series([start]).new_from_index(0, len(times))
    days = (start + timedelta(n) for n in range((end - start).days + 3))
    midnights = np.array([(datetime.combine(day, time(), ZoneInfo(zone)) - _EPOCH) // _MICROSECOND for day in days])
    since_start = midnights.searchsorted(micros, "right") - 1
    return pl.Series(since_start + (start - _EPOCH.date()).days, dtype=pl.Int32).cast(pl.Date)
