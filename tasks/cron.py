"""The schedule's times, in the window's time zone."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ope.errors import ConfigError
from ope.settings.config import Config


def firings_around(config: Config, now: datetime) -> tuple[datetime, datetime]:
    """When the schedule was last due, and when it is due next."""
    cron, local = config.schedule.cron, now.astimezone(ZoneInfo(config.window.timezone))
    try:
        if len(cron.split()) != 5:  # libraries disagree on where a sixth goes
            raise CronSimError("Wrong number of fields")
        return next(CronSim(cron, local, reverse=True)), next(CronSim(cron, local))
    except (CronSimError, StopIteration) as error:
        raise bad_cron(config, str(error).lower() or "it never comes") from None


def bad_cron(config: Config, why: str) -> ConfigError:
    return ConfigError(
        f"schedule.cron is {config.schedule.cron!r}: {why}. "
        'Give minute, hour, day of month, month and day of week, such as "0 3 * * *" for 03:00 every night.'
    )
