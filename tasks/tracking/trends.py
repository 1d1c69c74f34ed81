"""One long-lived run per candidate, with a point for each night. It is a copy, and can always be built again."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from ope.tasks.services.mlflow import Connection
from ope.tasks.tracking.tags import COLOUR, DATE, KIND, SUBJECT

if TYPE_CHECKING:
    from mlflow.entities import Run

TRENDED = ("lift", "ess", "lift_lower", "lift_upper", "mean_weight")


class Trends:
    def __init__(self, mlflow: Connection) -> None:
        self.mlflow, self.runs = mlflow, {run.data.tags[SUBJECT]: run for run in mlflow.runs({KIND: "trend"})}

    def withdraw(self, old: Run, new: Run) -> None:
        """MLflow cannot take a point back, so a night whose figures changed costs the whole line."""
        if _figures(old) != _figures(new):
            self._drop(old.data.tags[SUBJECT])

    def add(self, night: Run) -> None:
        subject = night.data.tags[SUBJECT]
        if subject in self.runs and self.runs[subject].info.status == "FINISHED":
            self._log(self.runs[subject].info.run_id, [night])
            return
        self._drop(subject)
        tags = {KIND: "trend", SUBJECT: subject, COLOUR: night.data.tags[COLOUR]}
        run_id = self.mlflow.start(f"{night.info.run_name} by night", tags)
        nights = self.mlflow.runs({KIND: "night", SUBJECT: subject})
        self._log(run_id, [run for run in nights if "candidate" in run.data.tags])
        self.mlflow.client.set_terminated(run_id)

    def _drop(self, subject: str) -> None:
        if run := self.runs.pop(subject, None):
            self.mlflow.client.delete_run(run.info.run_id)

    def _log(self, run_id: str, nights: Sequence[Run]) -> None:
        """A point is stamped with its date, so MLflow ignores a repeat, and charts have the days on their axis."""
        from mlflow.entities import Metric

        metrics = []
        for night in nights:
            noon = datetime.fromisoformat(night.data.tags[DATE]).replace(tzinfo=UTC) + timedelta(hours=12)
            stamp, step = int(noon.timestamp() * 1000), int(f"{noon:%Y%m%d}")
            metrics += [Metric(f"nightly/{key}", value, stamp, step) for key, value in _figures(night).items()]
        self.mlflow.client.log_batch(run_id, metrics, synchronous=True)


def _figures(night: Run) -> dict[str, float]:
    """Rounded, since two runs on the same logs can differ in their last digits."""
    return {key: float(f"{night.data.metrics[key]:.6g}") for key in TRENDED if key in night.data.metrics}
