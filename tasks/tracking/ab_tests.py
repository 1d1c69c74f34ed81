"""Predictions, frozen, beside what an A/B test later showed."""

import datetime
import json
from typing import Any

from ope.config.pipeline import Config
from ope.errors import ConfigError, nearest
from ope.formatting import printable
from ope.inference.ab_tests import Lift
from ope.tasks.services.mlflow import Connection, connect
from ope.tasks.tracking.runs import subject_of
from ope.tasks.tracking.tags import DATE, KIND, SUBJECT

RECORD = "ope.launch"


def launches(config: Config) -> list[dict[str, Any]]:
    """Oldest first. Each has `candidate`, `date`, `verdict`, `note`, and the lift `predicted` and `observed`."""
    with connect(config) as mlflow:
        records = [json.loads(run.data.tags[RECORD]) for run in mlflow.runs({KIND: "launch"})]
    return sorted(records, key=lambda record: (record["date"], record["candidate"]))


def observe(config: Config, candidate: str, date: datetime.date, observed: Lift, note: str = "") -> dict[str, Any]:
    """The prediction is copied, so no later run can alter it. A second call corrects the observation alone."""
    tags = {KIND: "launch", SUBJECT: subject_of(candidate), DATE: str(date)}
    with connect(config) as mlflow:
        run = next(iter(mlflow.runs(tags)), None)
        frozen = json.loads(run.data.tags[RECORD]) if run else _prediction(mlflow, candidate, date)
        record: dict[str, Any] = frozen | {"observed": observed, "note": note or frozen["note"]}
        tags[RECORD] = json.dumps(record, allow_nan=False, ensure_ascii=False)
        if run:
            mlflow.tag(run, tags)
        mlflow.client.set_terminated(run.info.run_id if run else mlflow.start(f"{printable(candidate)} A/B", tags))
    return record


def _prediction(mlflow: Connection, candidate: str, date: datetime.date) -> dict[str, Any]:
    nights = mlflow.runs({KIND: "night", "date": str(date)})
    by_name = {run.data.tags["candidate"]: run for run in nights}
    if candidate not in by_name:
        hint = nearest(candidate, by_name) or " Give the date of the night that the launch was decided on."
        raise ConfigError(f"MLflow has no prediction for {candidate!r} on {date}.{hint}")
    run = by_name[candidate]
    if run.data.tags["verdict"] == "invalid":
        raise ConfigError(f"The verdict for {candidate!r} on {date} is invalid, so it predicts nothing.")
    return {
        "candidate": candidate,
        "date": str(date),
        "verdict": run.data.tags["verdict"],
        "run_id": run.info.run_id,
        "predicted": {key: run.data.metrics.get(key) for key in ("lift", "lift_lower", "lift_upper")},
        "note": "",
    }
