"""Days in the study's time zone."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ope.config.study import Study
from ope.errors import require

_EARLIEST = date(1970, 1, 1)


def today(study: Study, now: datetime) -> date:
    return now.astimezone(ZoneInfo(study.window.timezone)).date()


def last_complete_day(study: Study, now: datetime) -> date:
    return today(study, now) - timedelta(1)


def end_of(study: Study, day: date) -> datetime:
    """In UTC, where sums and differences are right on days when the clocks change."""
    return datetime.combine(day + timedelta(1), time(), ZoneInfo(study.window.timezone)).astimezone(UTC)


def day_to_run(study: Study, asked: date | None, now: datetime) -> date:
    day, limit = asked or last_complete_day(study, now), today(study, now)
    require(_EARLIEST <= day <= limit, f"The date is {day}; give a day from {_EARLIEST} up to today, {limit}.")
    return day


def window_days(study: Study, last: date) -> list[date]:
    require(1900 <= last.year < 9000, f"The date is {last}; give a day that the logs could hold.")
    return [last - timedelta(back) for back in reversed(range(study.window.days))]
