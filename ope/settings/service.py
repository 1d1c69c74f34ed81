"""When the nightly flow runs, and whom it tells."""

from dataclasses import dataclass

from ope.errors import require
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Schedule(Section):
    cron: str = "0 3 * * *"  # in the window's time zone


@dataclass(frozen=True, kw_only=True)
class Alerts(Section):
    """These URLs hold tokens, so the config only names the environment variables that hold them."""

    urls_env: str | None = None  # Apprise URLs, separated by spaces
    heartbeat_env: str | None = None  # a URL that is fetched after each finished night

    def __post_init__(self) -> None:
        for key, name in vars(self).items():
            require(
                name is None or name.isidentifier(),
                f"{key} must be the name of an environment variable, not the URL itself.",
            )
