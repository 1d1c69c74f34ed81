"""Whether a day with few rows was quiet or is only partly there, and what the checks on days share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from math import sqrt
from statistics import median

from ope.config.pipeline import Watch
from ope.errors import Check
from ope.thresholds import ENOUGH_ROWS

SIGMAS = 5  # A day must differ from others by so many standard errors, since days and nights add up to many looks.
_EARLIER_DAYS = 14  # A day is compared with up to so many earlier ones.
_HOUR = 3600


def hold(check: str, observed: float, high: float, message: str, remedy: str = "", column: str | None = None) -> Check:
    """A check on days that holds every verdict if it fails."""
    return Check(
        check=check,
        column=column,
        kind="watch",
        severity="hold",
        observed=observed,
        high=high,
        message=message,
        remedy=remedy,
    )


def warning(check: str, observed: float, high: float, message: str, remedy: str = "") -> Check:
    return replace(hold(check, observed, high, message, remedy), severity="warning")


@dataclass(frozen=True)
class Extent:
    """How much of a day there is."""

    rows: int
    times: tuple[float, float] | None = None  # of the first and the last row, in seconds from the end of the day


@dataclass(frozen=True)
class Shortfall:
    """Of a day against the earlier ones."""

    day: date
    lacking: float  # the share of the usual rows that it surely lacks
    allowed: float
    text: str
    spans_the_day: bool
    as_if_missing: bool


def usual_rows(day: date, rows: Mapping[date, int]) -> tuple[float, float]:
    """The median of the earlier days, and of the other days that fall on its weekday. A day may be like either."""
    typical = median(rows[before] for before in earlier_days(day, rows))
    weekly = [count for other, count in rows.items() if other != day and other.weekday() == day.weekday()]
    return typical, median(weekly) if weekly else typical


def earlier_days(day: date, days: Iterable[date]) -> list[date]:
    return sorted(other for other in days if other < day)[-_EARLIER_DAYS:]


def listed(days: Sequence[date]) -> str:
    return ", ".join(map(str, days[:7])) + (f" and {len(days) - 7} more days" if len(days) > 7 else "")


def shortfalls(watch: Watch, extents: Mapping[date, Extent]) -> Iterator[Shortfall]:
    """Of each day but the first."""
    rows = {day: extent.rows for day, extent in extents.items()}
    for day in sorted(extents)[1:]:
        own, past = extents[day], [extents[before] for before in earlier_days(day, extents)]
        typical, weekly = usual_rows(day, rows)
        usual = min(typical, weekly)
        share = count_bounds(own.rows)[1] / usual
        least = watch.min_volume if len(past) > 1 else watch.min_volume / 2  # One day says little of what is usual.
        cut_off = (hours_early(own, past) or 0) > watch.max_early_hours
        yield Shortfall(
            day,
            lacking=max(1 - share, 0),
            allowed=1 - least,
            text=f"{day} has {own.rows:,} rows, where earlier days have about {typical:,.0f}.",
            spans_the_day=_spans_the_day(own, past),
            as_if_missing=share < least and (cut_off or own.rows <= usual * watch.min_volume / 4),
        )


def count_bounds(seen: int) -> tuple[float, float]:
    """The least and the most that the rate behind a count can be. A count's root has an error of 1/2."""
    return max(sqrt(seen) - SIGMAS / 2, 0) ** 2, (sqrt(seen) + SIGMAS / 2) ** 2


def hours_early(own: Extent, others: Sequence[Extent]) -> float | None:
    """How much earlier in the day its rows stop than those of any other day, if that can be told."""
    ends = [each.times[1] for each in others if each.times and each.rows >= ENOUGH_ROWS]
    if not ends or not own.times or own.rows < ENOUGH_ROWS:
        return None
    return max(min(ends) - own.times[1], 0) / _HOUR


def _spans_the_day(own: Extent, past: Sequence[Extent]) -> bool:
    times = [each.times for each in past if each.times]
    if not own.times or not times:
        return False
    start, end = median(first for first, _ in times), median(last for _, last in times)
    slack = max(_HOUR, SIGMAS * (end - start) / own.rows)
    # Rows that all bear one time, such as midnight, show nothing of how much has arrived.
    return end - start > 2 * slack and own.times[0] <= start + slack and own.times[1] >= end - slack
