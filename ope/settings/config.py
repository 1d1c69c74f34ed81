"""A study, and how it is run every night."""

from dataclasses import dataclass, field, replace
from typing import Self

from ope.errors import require
from ope.settings.service import Alerts, Schedule
from ope.settings.study import Study
from ope.settings.tracking import Mlflow
from ope.settings.watch import Watch

NIGHTLY_LOOKS = 30
MAX_LOCAL_WORKERS = 64


@dataclass(frozen=True, kw_only=True)
class Config(Study):
    state: str = ".ope"
    dask: int | str | None = None  # a scheduler's address, or a number of worker processes to start here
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
