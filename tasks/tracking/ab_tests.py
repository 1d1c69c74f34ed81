"""Predictions, frozen, beside what an A/B test later showed."""

import datetime
import json
import time
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import cast

from mlflow import MlflowException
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
from ope.tasks.tracking.tags import DATE, DESCRIPTION, KIND, ORIGIN, RATE, SUBJECT
from ope.tasks.tracking.views import run_link

RECORD = "ope.launch"


def recorded(config: Config) -> list[ABTest]:
    """Oldest first."""
    with connect(config) as mlflow:
        records = [parsed(ABTest, json.loads(run.data.tags[RECORD])) for run in mlflow.runs({KIND: "launch"})]
    newest = {(record.date, record.candidate): record for record in reversed(records)}
    return [newest[key] for key in sorted(newest)]


def observe(
    config: Config, candidate: str, date: datetime.date, observed: LiftInterval, note: str = ""
) -> tuple[ABTest, str]:
    """Record a test, and return it with a link to its run.

    The prediction is copied, so no later run can alter it. A second call corrects the observation alone.
    """
    tags = {KIND: "launch", SUBJECT: subject_of(candidate), DATE: str(date)}
    with connect(config) as mlflow:
        earlier = mlflow.runs(tags)
        stored = parsed(ABTest, json.loads(earlier[0].data.tags[RECORD])) if earlier else None
        frozen = stored or _prediction(config, mlflow, candidate, date)
        _refuse_impossible(config, mlflow, frozen.run_id, observed)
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
        return record, run_link(config, mlflow.experiment.experiment_id, run_id)


def _refuse_impossible(config: Config, mlflow: Connection, run_id: str, observed: LiftInterval) -> None:
    """A percentage that is given for an absolute lift is usually larger than the reward's whole range."""
    reward, span = config.rewards[config.deciding], None
    if config.logs.unit == "episode":
        span = reward.return_range
    elif config.logs.unit == "row" and not reward.per:
        span = reward.range
    with suppress(MlflowException):  # The night's run may have been purged since the first observation.
        span = (0, 1) if RATE in mlflow.client.get_run(run_id).data.tags else span
    if span and abs(observed.lift or 0) > span[1] - span[0]:
        raise ConfigError(
            f"--lift is {observed.lift:g}, but {config.deciding} lies between {span[0]:g} and {span[1]:g}. "
            "Give the difference in its own units: a rate that rises from 4% to 4.2% has a lift of 0.002."
        )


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
    verdict = run.data.tags["verdict"]
    if verdict not in ("launch", "hold", "reject"):
        raise ConfigError(f"The verdict for {candidate!r} on {date} is {verdict}, so it predicts nothing.")
    return ABTest(
        candidate=candidate,
        date=str(date),
        verdict=cast(Verdict, verdict),
        run_id=run.info.run_id,
        predicted=LiftInterval(*(run.data.metrics.get(each.name) for each in fields(LiftInterval))),
        observed=LiftInterval(),
    )
