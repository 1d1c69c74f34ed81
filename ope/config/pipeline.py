"""A study, and how it is run every night."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Self

from annotated_types import Interval

from ope.config.mlflow import Mlflow
from ope.config.section import Section
from ope.config.study import Study
from ope.config.watch import Watch
from ope.errors import require


@dataclass(frozen=True, kw_only=True)
class Schedule(Section):
    cron: str = "0 3 * * *"  # five fields, in the window's time zone
    # A night's time limit, its wait for another run included.
    max_minutes: Annotated[float, Interval(gt=0, le=100_000)] = 360


@dataclass(frozen=True, kw_only=True)
class Alerts(Section):
    """These URLs hold tokens, so the config only names the environment variables that hold them."""

    urls_env: str | None = None  # the environment variable that holds Apprise URLs, separated by spaces
    heartbeat_env: str | None = None  # the one that holds a URL to fetch after each finished night

    def __post_init__(self) -> None:
        for key, name in vars(self).items():
            require(
                name is None or name.isidentifier(),
                f"{key} must be the name of an environment variable, not the URL itself.",
            )


NIGHTLY_LOOKS = 30
MAX_LOCAL_WORKERS = 64


@dataclass(frozen=True, kw_only=True)
class Config(Study):
    state: str = ".ope"  # the state folder
    dask: int | str | None = None  # a Dask scheduler's address, or a number of worker processes to start here
    mlflow: Mlflow = field(default_factory=Mlflow)
    watch: Watch = field(default_factory=Watch)
    schedule: Schedule = field(default_factory=Schedule)
    alerts: Alerts = field(default_factory=Alerts)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.dask is None
            or ("://" in self.dask if isinstance(self.dask, str) else 0 < self.dask <= MAX_LOCAL_WORKERS),
            f'dask must be an address such as "tcp://scheduler:8786", or 1 to {MAX_LOCAL_WORKERS} local workers.',
        )

    @property
    def nightly(self) -> Self:
        """With the default of a study that is looked at every night."""
        return replace(self, gate=replace(self.gate, looks=self.gate.looks or NIGHTLY_LOOKS))
