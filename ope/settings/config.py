"""A study, and how it is run every night."""

from dataclasses import dataclass, field

from ope.settings.service import Alerts, Schedule
from ope.settings.study import Study
from ope.settings.tracking import Mlflow
from ope.settings.watch import Watch


@dataclass(frozen=True, kw_only=True)
class Config(Study):
    state: str = ".ope"
    mlflow: Mlflow = field(default_factory=Mlflow)
    watch: Watch = field(default_factory=Watch)
    schedule: Schedule = field(default_factory=Schedule)
    alerts: Alerts = field(default_factory=Alerts)
