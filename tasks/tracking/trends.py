"""One long-lived run per candidate, with a point for each night. It is a copy, and can always be built again."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time

from mlflow.entities import Metric, Run

from ope.tasks.services.mlflow import Connection
from ope.tasks.tracking.tags import COLOUR, DATE, DESCRIPTION, FIRST_NIGHT, KIND, ORIGIN, SUBJECT, label_of

TRENDED = ("relative_lift", "lift", "ess", "lift_lower", "lift_upper", "mean_weight")
# MLflow shows times in the browser's zone. This hour of UTC is on the same date from Honolulu to Auckland.
_HOUR = time(10, tzinfo=UTC)


class Trends:
    """A point is stamped with its date, and its step counts the nights of the study, so either axis reads right."""

    def __init__(self, mlflow: Connection, origin: str, is_ours: Callable[[Run], bool]) -> None:
        self.mlflow, self.origin, self.is_ours = mlflow, origin, is_ours
        self.lines = {run.data.tags[SUBJECT]: run for run in mlflow.runs({KIND: "trend"}) if is_ours(run)}
        (first,) = mlflow.client.search_runs(
            [mlflow.experiment.experiment_id], f"tags.`{KIND}` = 'night'", max_results=1, order_by=[f"tags.`{DATE}`"]
        )
        self.first_night = date.fromisoformat(first.data.tags[DATE])

    def withdraw(self, old: Run, new: Run | None) -> None:
        """MLflow cannot take a point back, so a night whose figures changed costs the whole line."""
        if not new or _figures(old) != _figures(new):
            self._drop(old.data.tags[SUBJECT])

    def add(self, nights: Sequence[Run], withdrawn: Sequence[str]) -> None:
        """Extend each line by its night. Lines that are missing, or count from another first night, are built anew."""
        by_subject = {night.data.tags[SUBJECT]: night for night in nights}
        for subject in dict.fromkeys([*by_subject, *withdrawn, *self.lines]):
            line, night = self.lines.get(subject), by_subject.get(subject)
            if not (line and self._is_sound(line)):
                self._rebuild(subject)
            elif night:
                self.mlflow.tag(line, {COLOUR: night.data.tags[COLOUR]})
                self._log(line.info.run_id, [night])

    def _is_sound(self, line: Run) -> bool:
        tags = line.data.tags
        is_current = (tags.get(ORIGIN, ""), tags.get(FIRST_NIGHT)) == (self.origin, str(self.first_night))
        return is_current and line.info.status == "FINISHED"

    def _rebuild(self, subject: str) -> None:
        self._drop(subject)
        runs = self.mlflow.runs({KIND: "night", SUBJECT: subject})
        nights = [run for run in runs if "candidate" in run.data.tags and self.is_ours(run)]
        if not nights:
            return
        newest = max(nights, key=lambda run: run.data.tags[DATE]).data.tags
        tags = {KIND: "trend", SUBJECT: subject, FIRST_NIGHT: str(self.first_night)}
        tags |= {DESCRIPTION: f"Step 1 is the night of {self.first_night}, and each step is a day."}
        tags |= {key: value for key, value in ((ORIGIN, self.origin), (COLOUR, newest.get(COLOUR))) if value}
        run_id = self.mlflow.start(f"{label_of(newest)} by night", tags)
        self._log(run_id, nights)
        self.mlflow.client.set_terminated(run_id)

    def _drop(self, subject: str) -> None:
        if run := self.lines.pop(subject, None):
            self.mlflow.client.delete_run(run.info.run_id)

    def _log(self, run_id: str, nights: Sequence[Run]) -> None:
        """MLflow ignores a point that it has already."""
        metrics = []
        for night in nights:
            day = date.fromisoformat(night.data.tags[DATE])
            stamp, step = int(datetime.combine(day, _HOUR).timestamp() * 1000), (day - self.first_night).days + 1
            metrics += [Metric(f"nightly/{key}", value, stamp, step) for key, value in _figures(night).items()]
        self.mlflow.client.log_batch(run_id, metrics, synchronous=True)


def _figures(night: Run) -> dict[str, float]:
    """Rounded, since two runs on the same logs can differ in their last digits."""
    return {key: float(f"{night.data.metrics[key]:.6g}") for key in TRENDED if key in night.data.metrics}
