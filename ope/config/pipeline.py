"""A study, and how it is run every night."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

from annotated_types import Gt, Interval

from ope.config.section import Count, EnvName, NonNegative, Section, ShareBelowOne, rule
from ope.config.study import Study

NIGHTLY_LOOKS = 30
MAX_LOCAL_WORKERS = 64

_WebAddress = Annotated[str, rule(re.compile("https?://").match, "must start with http.")]
_Alias = Annotated[
    str,
    rule(
        re.compile(r"(?!(?i:latest|v\d+)$)[\w-]{1,255}").fullmatch,
        "is {!r}; MLflow takes letters, digits, _ and -, but not latest or v1.",
    ),
]
_Cluster = Annotated[
    int | str,
    rule(
        lambda dask: "://" in dask if isinstance(dask, str) else 0 < dask <= MAX_LOCAL_WORKERS,
        f'must be an address such as "tcp://scheduler:8786", or 1 to {MAX_LOCAL_WORKERS} local workers.',
    ),
]


@dataclass(frozen=True, kw_only=True)
class Watch(Section):
    max_missing_days: Count = 0  # days of the window that may have no logs, once the logs have begun
    min_volume: ShareBelowOne = 0.5  # the least share of the usual rows that a whole day has
    max_volume: Annotated[float, Gt(1)] = 2.0  # the most rows that a day may have, as a multiple of the usual
    max_early_hours: NonNegative = 4  # how much earlier than any other day's the last day's rows may stop
    max_reward_change: NonNegative = 0.25  # how far a day's mean reward may differ from earlier days', as a share
    max_reward_scale: Annotated[float, Gt(1)] = 5  # how many times larger or smaller some days' rewards may be
    max_propensity_shift: NonNegative = 0.2  # the share of a day's propensities that may move to other powers of two
    bind_files: bool = True  # whether `ope gate` voids a verdict whose logs have changed
    suite: str | None = None  # your own Great Expectations suite, as a JSON file


@dataclass(frozen=True, kw_only=True)
class Mlflow(Section):
    # The tracking address; if absent, MLFLOW_TRACKING_URI, or else SQLite in the state folder.
    uri: str | None = field(default=None, repr=False)
    ui_url: _WebAddress | None = None  # the server's address in people's browsers, if that is not `uri`
    port: Annotated[int, Interval(ge=1, le=65535)] = 5000  # the port of the server that `ope ui` starts
    launch_alias: _Alias | None = None  # a registry alias, moved to the version that may launch
    # Where production's logs are, as `ope history` words it; the gate then ignores nights on other logs.
    production_logs: str | None = None


@dataclass(frozen=True, kw_only=True)
class Schedule(Section):
    cron: str = "0 3 * * *"  # five fields, in the window's time zone
    # A night's time limit, its wait for another run included.
    max_minutes: Annotated[float, Interval(gt=0, le=100_000)] = 360


@dataclass(frozen=True, kw_only=True)
class Alerts(Section):
    """These URLs hold tokens, so the config only names the environment variables that hold them."""

    urls_env: EnvName | None = None  # the environment variable that holds Apprise URLs, separated by spaces
    heartbeat_env: EnvName | None = None  # the variable that holds a URL to fetch after each finished night


@dataclass(frozen=True, kw_only=True)
class Config(Study):
    state: str = ".ope"  # the folder for stored summaries and verdicts
    dask: _Cluster | None = None  # a Dask scheduler's address, or a number of worker processes to start here
    mlflow: Mlflow = field(default_factory=Mlflow)
    watch: Watch = field(default_factory=Watch)
    schedule: Schedule = field(default_factory=Schedule)
    alerts: Alerts = field(default_factory=Alerts)

    @property
    def nightly(self) -> Self:
        """With the default of a study that is looked at every night."""
        return replace(self, gate=replace(self.gate, looks=self.gate.looks or NIGHTLY_LOOKS))
