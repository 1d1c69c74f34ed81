"""The days on which the logs have had rows. Without this, logs whose first days were deleted would look new."""

import json
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from ope.config.pipeline import Config
from ope.tasks.state import storage
from ope.tasks.state.fingerprints import digest, relative


def days_seen(config: Config) -> list[date]:
    """In order. What was seen of other logs, or by another clock, does not count."""
    stored = json.loads(storage.load(_path(config)) or "{}")
    return [date.fromisoformat(day) for day in stored.get(_logs(config), ())]


def remember_days(config: Config, days: Iterable[date]) -> None:
    before = days_seen(config)
    if (now := sorted({*before, *days})[-storage.KEPT_NIGHTS :]) != before:
        storage.save(_path(config), json.dumps({_logs(config): now}, default=str).encode())


def _path(config: Config) -> Path:
    return storage.study_folder(config) / "days-seen"


def _logs(config: Config) -> str:
    return digest([relative(config, config.logs.path), config.logs.time, config.window.timezone])
