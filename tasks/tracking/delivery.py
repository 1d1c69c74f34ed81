"""Delivering a night to MLflow, which has no transactions.

A run is first written under private tags, where no reader looks. Only then is the day settled, from what MLflow
holds: older runs step down before the new one gets its public tags. So a kill can leave a day without a current run
until the next delivery, but never with two, or with half of one.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ope.config.pipeline import Config
from ope.tasks.services.mlflow import Connection, connect
from ope.tasks.state.run_record import RunRecord
from ope.tasks.tracking import trends
from ope.tasks.tracking.runs import REFERENCE, Contents, artifacts, contents
from ope.tasks.tracking.tags import DATE, EMPTY, KIND, ORDER, SHOWN, SUBJECT
from ope.tasks.tracking.views import save_views

if TYPE_CHECKING:
    from mlflow.entities import Run


def deliver(config: Config, night: RunRecord, report_html: str) -> None:
    """Safe to repeat, and to call for nights in any order. Raises `ServiceError` when MLflow is down."""
    from filelock import FileLock

    order = f"{night.date} {night.finished.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f} {night.attempt}"
    day, runs = {KIND: "night", DATE: str(night.date)}, contents(night)
    attempt = {ORDER: order} | ({EMPTY: "true"} if night.empty else {})
    Path(config.state).mkdir(parents=True, exist_ok=True)
    with FileLock(Path(config.state, "mlflow.lock")), connect(config) as mlflow:
        earlier = [run for run in mlflow.runs(day, deleted_too=True) if _whole(run) and _order(run) == order]
        for run in runs:
            if all(other.data.tags[SUBJECT] != run.subject for other in earlier):
                _write(mlflow, run, day | attempt | {SUBJECT: run.subject}, artifacts(night, run, report_html))
        shown = mlflow.runs({SHOWN: "true"})
        latest = not any(_outranks(run.data.tags, attempt) for run in (*shown, *_newest(mlflow)))
        for other in (run for run in shown if latest and _order(run) != order):
            mlflow.tag(other, _latest(other, False))
        rivals, trend_runs = mlflow.runs(day, deleted_too=True), trends.Trends(mlflow)
        for run in runs:
            own = [rival for rival in rivals if rival.data.tags[SUBJECT] == run.subject]
            if (current := _settle(mlflow, own, trend_runs)) and _order(current) == order:
                mlflow.tag(current, run.public | _latest(current, latest))
                if run.subject != REFERENCE:
                    trend_runs.add(current)
        if latest:
            save_views(mlflow, night.result)


def _write(mlflow: Connection, run: Contents, tags: dict[str, str], files: dict[str, str]) -> None:
    from mlflow.entities import Metric, Param

    run_id = mlflow.start(run.name, run.tags | tags)
    now = time.time_ns() // 1_000_000
    metrics = [Metric(key, value, now, step) for key, value, step in run.metrics]
    mlflow.client.log_batch(run_id, metrics, [Param(*pair) for pair in run.parameters.items()], synchronous=True)
    with TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        mlflow.client.log_artifacts(run_id, folder)
    mlflow.client.set_terminated(run_id)


def _settle(mlflow: Connection, rivals: list[Run], trend_runs: trends.Trends) -> Run | None:
    """Of one subject's runs for one day, leave the newest whole one. The others go to MLflow's deleted runs."""
    winner = max(filter(_whole, rivals), key=lambda run: (_order(run), _active(run), run.info.run_id))
    for run in rivals:
        if run is not winner and _active(run) and _order(run) <= _order(winner):
            if "candidate" in run.data.tags:
                trend_runs.withdraw(run, winner)
            mlflow.tag(run, _latest(run, False) | {"superseded_by": winner.info.run_id})
            mlflow.client.delete_run(run.info.run_id)
    return winner if _active(winner) else None


def _newest(mlflow: Connection) -> list[Run]:
    """The newest nights, back to one that had logs. A reference row is written first, so it stands for its night."""
    query = f"tags.`{SUBJECT}` = '{REFERENCE}' and attributes.status = 'FINISHED'"
    ids, by_order = [mlflow.experiment.experiment_id], [f"tags.`{ORDER}` DESC"]
    count = 1 + len(mlflow.runs({SUBJECT: REFERENCE, EMPTY: "true"}))
    return list(mlflow.client.search_runs(ids, query, max_results=count, order_by=by_order))


def _outranks(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """The later day does. But between a night with logs and a later empty one, it is the one that was run last."""
    earlier, later = sorted((one, other), key=lambda tags: tags[ORDER])
    if EMPTY in later and EMPTY not in earlier:
        return one[ORDER].partition(" ")[2] > other[ORDER].partition(" ")[2]
    return one[ORDER] > other[ORDER]


def _latest(run: Run, latest: bool) -> dict[str, str]:
    keys = [SHOWN] if run.data.tags[SUBJECT] == REFERENCE else [SHOWN, "latest"]
    return dict.fromkeys(keys, str(latest).lower())


def _order(run: Run) -> str:
    return str(run.data.tags[ORDER])


def _whole(run: Run) -> bool:
    return bool(run.info.status == "FINISHED")


def _active(run: Run) -> bool:
    return bool(run.info.lifecycle_stage == "active")
