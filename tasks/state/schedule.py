"""The schedule's times, in the window's time zone, and the nights that it owes."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ope.config.pipeline import Config
from ope.errors import ConfigError
from ope.tasks.scan.calendar import end_of, last_complete_day, today
from ope.tasks.state.runs import RunStore

MOST_MISSED_DAYS = 31
_TOO_SOON = timedelta(seconds=30)  # for Prefect's scheduler to be sure of a deployment that is new to it


def firings_around(config: Config, now: datetime) -> tuple[datetime, datetime]:
    """When the schedule was last due, and when it is due next."""
    cron, local = config.schedule.cron, now.astimezone(ZoneInfo(config.window.timezone))
    try:
        if len(cron.split()) != 5:  # Libraries disagree on where a sixth goes.
            raise CronSimError("Wrong number of fields")
        return next(CronSim(cron, local, reverse=True)), next(CronSim(cron, local))
    except (CronSimError, StopIteration) as error:
        raise bad_cron(cron, str(error).lower() or "it never comes") from None


def days_by_either_field(cron: str) -> bool:
    """In cron, a day need match only one of the day of month and the weekday, unless either begins with a star.

    Prefect's library must be told so, or it would fire on other days than those that the gate expects.
    """
    _, _, day_of_month, _, weekday = cron.split()
    return not (day_of_month.startswith("*") or weekday.startswith("*"))


def last_day_due(config: Config, now: datetime) -> date:
    """Yesterday, unless today's first run is still to come: until then, its logs may be on their way."""
    last, upcoming = firings_around(config, now + _TOO_SOON)
    yesterday = last_complete_day(config.window, now)
    still_to_come = last.date() < today(config.window, now) == upcoming.date()
    return yesterday - timedelta(1) if still_to_come else yesterday


def bad_cron(cron: str, why: str) -> ConfigError:
    return ConfigError(
        f"schedule.cron is {cron!r}: {why}. "
        'Give minute, hour, day of month, month and day of week, such as "0 3 * * *" for 03:00 every night.'
    )


def missed_days(config: Config, until: date) -> list[date]:
    """The days after the last one that was finished, up to `until`, oldest first. With no history, just `until`."""
    store, last = RunStore(config), until - timedelta(1)
    unfinished = store.unfinished()
    for day in reversed(store.finished()):
        finished = store.finished_at(day)
        last = day - timedelta(1)
        if finished and finished >= end_of(config.window, day) and day not in unfinished:
            last = day
            break
    return [until - timedelta(back) for back in reversed(range(min((until - last).days, MOST_MISSED_DAYS)))]
