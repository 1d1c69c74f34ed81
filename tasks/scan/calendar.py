"""Days in the study's time zone."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ope.config.study import Window
from ope.errors import require

_EARLIEST = date(1970, 1, 1)


def today(window: Window, now: datetime) -> date:
    return now.astimezone(ZoneInfo(window.timezone)).date()


def last_complete_day(window: Window, now: datetime) -> date:
    return today(window, now) - timedelta(1)


def end_of(window: Window, day: date) -> datetime:
    """In UTC, where sums and differences are right on days when the clocks change."""
    return datetime.combine(day + timedelta(1), time(), ZoneInfo(window.timezone)).astimezone(UTC)


def day_to_run(window: Window, asked: date | None, now: datetime) -> date:
    day, limit = asked or last_complete_day(window, now), today(window, now)
    require(_EARLIEST <= day <= limit, f"The date is {day}; give a day from {_EARLIEST} up to today, {limit}.")
    return day


def window_days(window: Window, last: date) -> list[date]:
    require(1900 <= last.year < 9000, f"The date is {last}; give a day that the logs could hold.")
    return [last - timedelta(back) for back in reversed(range(window.days))]
