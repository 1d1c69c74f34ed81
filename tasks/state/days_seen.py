"""The days on which the logs have had rows. Without this, logs whose first days were deleted would look new."""

import json
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

from ope.config.pipeline import Config
from ope.tasks.state import storage
from ope.tasks.state.fingerprints import digest, relative


def days_seen(config: Config) -> dict[date, int]:
    """The greatest age, in days, at which a night has read each. Other logs, or another clock, do not count."""
    stored = json.loads(storage.load(_path(config)) or "{}")
    return {date.fromisoformat(day): age for day, age in stored.get(_logs(config), {}).items()}


def remember_days(config: Config, night: date, days: Iterable[date]) -> None:
    before = days_seen(config)
    ages = before | {day: max((night - day).days, before.get(day, 0)) for day in days}
    if ages != before:
        kept = {str(day): ages[day] for day in sorted(ages)[-storage.KEPT_NIGHTS :]}
        storage.save(_path(config), json.dumps({_logs(config): kept}).encode())


def expired_days(config: Config, night: date, oldest: date) -> list[date]:
    """The window's days before the `oldest` that is left, if they went as they do from logs that are kept for a while.

    That is, at an age that no recent day has outlived. The last of them may be a day early, as clean-ups' times vary.
    """
    seen, window = days_seen(config), timedelta(config.window.days)
    longest = max((age for day, age in seen.items() if night - 2 * window < day <= night), default=0)
    gone = [day for day in seen if night - window < day < oldest]
    ages = [(night - day).days for day in gone]
    return gone if gone and max(ages) > longest <= min(ages) else []


def _path(config: Config) -> Path:
    return storage.study_folder(config) / "day-ages"


def _logs(config: Config) -> str:
    return digest([relative(config.folder, config.logs.path), config.logs.time, config.window.timezone])
