"""One long-lived run per candidate, with a point for each night. It is a copy, and can always be built again."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from mlflow.entities import Metric, Run

from ope.tasks.services.mlflow import Connection
from ope.tasks.tracking.tags import COLOUR, DATE, KIND, ORIGIN, SUBJECT

TRENDED = ("relative_lift", "lift", "ess", "lift_lower", "lift_upper", "mean_weight")
# MLflow shows times in the browser's zone. This hour of UTC is on the same date from Honolulu to Auckland.
_HOUR = timedelta(hours=10)


class Trends:
    def __init__(self, mlflow: Connection, origin: str, is_ours: Callable[[Run], bool]) -> None:
        self.mlflow, self.origin, self.is_ours = mlflow, origin, is_ours
        self.runs = {run.data.tags[SUBJECT]: run for run in mlflow.runs({KIND: "trend"}) if is_ours(run)}

    def withdraw(self, old: Run, new: Run) -> None:
        """MLflow cannot take a point back, so a night whose figures changed costs the whole line."""
        if _figures(old) != _figures(new):
            self._drop(old.data.tags[SUBJECT])

    def add(self, night: Run) -> None:
        subject = night.data.tags[SUBJECT]
        line = self.runs.get(subject)
        if line and line.info.status == "FINISHED" and line.data.tags.get(ORIGIN, "") == self.origin:
            self.mlflow.tag(line, {COLOUR: night.data.tags[COLOUR]})
            self._log(line.info.run_id, [night])
            return
        self._drop(subject)
        tags = {KIND: "trend"} | {
            key: night.data.tags[key] for key in (SUBJECT, ORIGIN, COLOUR) if key in night.data.tags
        }
        run_id = self.mlflow.start(f"{night.info.run_name} by night", tags)
        nights = self.mlflow.runs({KIND: "night", SUBJECT: subject})
        self._log(run_id, [run for run in nights if "candidate" in run.data.tags and self.is_ours(run)])
        self.mlflow.client.set_terminated(run_id)

    def _drop(self, subject: str) -> None:
        if run := self.runs.pop(subject, None):
            self.mlflow.client.delete_run(run.info.run_id)

    def _log(self, run_id: str, nights: Sequence[Run]) -> None:
        """A point is stamped with its date, so MLflow ignores a repeat, and charts have the days on their axis."""
        metrics = []
        for night in nights:
            moment = datetime.fromisoformat(night.data.tags[DATE]).replace(tzinfo=UTC) + _HOUR
            stamp, step = int(moment.timestamp() * 1000), int(f"{moment:%Y%m%d}")
            metrics += [Metric(f"nightly/{key}", value, stamp, step) for key, value in _figures(night).items()]
        self.mlflow.client.log_batch(run_id, metrics, synchronous=True)


def _figures(night: Run) -> dict[str, float]:
    """Rounded, since two runs on the same logs can differ in their last digits."""
    return {key: float(f"{night.data.metrics[key]:.6g}") for key in TRENDED if key in night.data.metrics}
