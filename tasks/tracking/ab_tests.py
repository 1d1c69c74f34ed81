"""Predictions, frozen, beside what an A/B test later showed."""

import datetime
import json
import time
from dataclasses import asdict, fields, replace
from typing import cast

from mlflow.entities import Metric

from ope.config.pipeline import Config
from ope.errors import ConfigError, nearest
from ope.formatting import figure, interval, one_line, redacted
from ope.inference.ab_tests import LiftInterval, judgement
from ope.result import Verdict
from ope.tasks.report.view import ABTest
from ope.tasks.services.mlflow import Connection, connect
from ope.tasks.state.input_files import logs_origin
from ope.tasks.state.run_record import parsed
from ope.tasks.tracking.markdown import escaped
from ope.tasks.tracking.runs import subject_of
from ope.tasks.tracking.tags import DATE, DESCRIPTION, KIND, ORIGIN, SUBJECT

RECORD = "ope.launch"


def recorded(config: Config) -> list[ABTest]:
    """Oldest first."""
    with connect(config) as mlflow:
        records = [parsed(ABTest, json.loads(run.data.tags[RECORD])) for run in mlflow.runs({KIND: "launch"})]
    newest = {(record.date, record.candidate): record for record in reversed(records)}
    return [newest[key] for key in sorted(newest)]


def observe(config: Config, candidate: str, date: datetime.date, observed: LiftInterval, note: str = "") -> ABTest:
    """The prediction is copied, so no later run can alter it. A second call corrects the observation alone."""
    tags = {KIND: "launch", SUBJECT: subject_of(candidate), DATE: str(date)}
    with connect(config) as mlflow:
        earlier = mlflow.runs(tags)
        stored = parsed(ABTest, json.loads(earlier[0].data.tags[RECORD])) if earlier else None
        frozen = stored or _prediction(config, mlflow, candidate, date)
        record = replace(frozen, observed=observed, note=note or frozen.note)
        tags[RECORD] = json.dumps(redacted(asdict(record)), allow_nan=False, ensure_ascii=False)
        tags[DESCRIPTION] = "\n\n".join(escaped(line.strip()) for line in [*described(record), record.note])[:5000]
        run_id, now = mlflow.start(f"{one_line(candidate)} A/B", tags), time.time_ns() // 1_000_000
        figures = {f"{side}/{key}": value for side, lift in record.sides.items() for key, value in vars(lift).items()}
        metrics = [Metric(key, value, now, 0) for key, value in figures.items() if value is not None]
        mlflow.client.log_batch(run_id, metrics, synchronous=True)
        mlflow.client.set_terminated(run_id)
        for replaced in earlier:  # MLflow cannot take a figure back, so a correction is a new run.
            mlflow.client.delete_run(replaced.info.run_id)
    return record


def described(record: ABTest) -> list[str]:
    lines = [f"{one_line(record.candidate)}, {record.verdict} on {record.date}"]
    for side, lift in record.sides.items():
        bounds = interval(lift.lift_lower, lift.lift_upper, "+")
        lines.append(f"  {side:<9} lift {figure(lift.lift, '+')} ({bounds})")
    return [*lines, judgement(record.predicted, record.observed)]


def _prediction(config: Config, mlflow: Connection, candidate: str, date: datetime.date) -> ABTest:
    nights = mlflow.runs({KIND: "night", "date": str(date)})
    ours = [run for run in nights if run.data.tags.get(ORIGIN) == logs_origin(config)]
    by_name = {run.data.tags["candidate"]: run for run in ours or nights}  # A trial may share the day.
    if candidate not in by_name:
        hint = nearest(candidate, by_name) or " Give the date of the night that the launch was decided on."
        raise ConfigError(f"MLflow has no prediction for {candidate!r} on {date}.{hint}")
    run = by_name[candidate]
    if run.data.tags["verdict"] == "invalid":
        raise ConfigError(f"The verdict for {candidate!r} on {date} is invalid, so it predicts nothing.")
    return ABTest(
        candidate=candidate,
        date=str(date),
        verdict=cast(Verdict, run.data.tags["verdict"]),
        run_id=run.info.run_id,
        predicted=LiftInterval(*(run.data.metrics.get(each.name) for each in fields(LiftInterval))),
        observed=LiftInterval(),
    )
