"""When the nightly flow runs, and whom it tells."""

from dataclasses import dataclass

from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Schedule(Section):
    cron: str = "0 3 * * *"


@dataclass(frozen=True, kw_only=True)
class Alerts(Section):
    urls: tuple[str, ...] = ()
    heartbeat: str | None = None
