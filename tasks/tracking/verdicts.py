"""What the gate keeps in MLflow: each run's verdict, and a tag on the experiment for each unfinished night."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.services.mlflow import Connection, client_of, connect_to_read, is_private
from ope.tasks.state.fingerprints import digest
from ope.tasks.state.input_files import logs_origin
from ope.tasks.state.run_record import Inputs, VerdictRecord, parsed
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking.tags import (
    DATE,
    DESCRIPTION,
    EMPTY,
    KIND,
    ORIGIN,
    PROVISIONAL,
    VERDICT,
    WITHHELD,
    without_verdict,
)

INPUTS_FILE = "inputs.json"
ANY_LOGS = "true"  # the mark of the first release, which did not say on which logs it ran

_UNFINISHED = "ope.unfinished."
_NO_MARKS = "false"
_TAG_CHARACTERS = 5000  # what every MLflow database can hold


@dataclass(frozen=True, order=True)
class Attempt:
    """A finished run of one night. A later day outranks an earlier one, and then the run that finished last."""

    date: date
    finished: str  # in UTC, as text that sorts
    origin: str
    verdicts: dict[str, VerdictRecord] = field(default_factory=dict, compare=False)
    run_id: str | None = field(default=None, compare=False)  # of one of its runs, if it was read from MLflow


def close_gate(config: Config, day: date) -> None:
    """Here and, even if the state folder refuses, in MLflow."""
    try:
        RunStore(config).begin(day)
    finally:
        with suppress(ServiceError, OSError):  # The night goes on without MLflow. Delivery will say that it is down.
            post_unfinished(config, day)


def post_unfinished(config: Config, day: date) -> None:
    """The tag lists the logs on which the day is unfinished, so that a run on other logs cannot clear it."""
    with connect_to_read(config) as mlflow:
        if mlflow:
            marks = _marks(mlflow).get(day, set()) | {digest(logs_origin(config))}
            mlflow.tag_experiment(f"{_UNFINISHED}{day}", " ".join(sorted(marks)))
            _withhold_verdicts(config, mlflow, day)


def clear_unfinished(config: Config, day: date) -> None:
    from mlflow import MlflowException

    with connect_to_read(config) as mlflow:
        if mlflow and (marks := _marks(mlflow).get(day)):
            _restore_verdicts(config, mlflow, day)
            others = marks - {digest(logs_origin(config)), ANY_LOGS}
            mlflow.tag_experiment(f"{_UNFINISHED}{day}", " ".join(sorted(others)) or _NO_MARKS)
            if not others:
                with suppress(MlflowException):  # This only tidies up, and servers before 3.2 cannot do it.
                    mlflow.client.delete_experiment_tag(mlflow.experiment.experiment_id, f"{_UNFINISHED}{day}")


def _withhold_verdicts(config: Config, mlflow: Connection, day: date) -> None:
    """The gate has no verdict while a night is run again, or after that has failed, so the table shows none either."""
    words = f"The night of {day} was started again, and has not finished. The verdict below no longer stands."
    for run in _runs_of(config, mlflow, day):
        tags = run.data.tags
        if not tags.get(WITHHELD):
            changes = without_verdict(tags, "unfinished", words)
            changes[DESCRIPTION] = f"{changes[DESCRIPTION]}\n\n{tags.get(DESCRIPTION, '')}"[:_TAG_CHARACTERS]
            before = {key: tags[key] for key in changes if key in tags and key != DESCRIPTION}
            mlflow.tag(run, changes | {WITHHELD: json.dumps(before, ensure_ascii=False)})


def _restore_verdicts(config: Config, mlflow: Connection, day: date) -> None:
    """A finished run replaces the withheld ones, unless they were that same run's, delivered twice."""
    for run in _runs_of(config, mlflow, day):
        if before := run.data.tags.get(WITHHELD):
            description = run.data.tags[DESCRIPTION].partition("\n\n")[2]
            mlflow.tag(run, json.loads(before) | {DESCRIPTION: description, WITHHELD: ""})


def _runs_of(config: Config, mlflow: Connection, day: date) -> list[Any]:
    """The day's runs on these logs."""
    runs = mlflow.runs({KIND: "night", DATE: str(day)})
    return [run for run in runs if is_private(config) or run.data.tags.get(ORIGIN, "") == logs_origin(config)]


def _marks(mlflow: Connection) -> dict[date, set[str]]:
    marks = {}
    for key, value in mlflow.experiment.tags.items():
        if key.startswith(_UNFINISHED) and value != _NO_MARKS:
            with suppress(ValueError):
                marks[date.fromisoformat(key.removeprefix(_UNFINISHED))] = set(value.split())
    return marks


def verdict_tags(record: VerdictRecord) -> dict[str, str]:
    """A record that is too long for one tag goes on in further ones."""
    text = json.dumps(record.to_dict())
    starts = range(0, len(text), _TAG_CHARACTERS)
    return {_verdict_tag(index): text[start : start + _TAG_CHARACTERS] for index, start in enumerate(starts)}


def _verdict_tag(index: int) -> str:
    return f"{VERDICT}.{index}" if index else VERDICT


def _verdict(tags: Mapping[str, str]) -> VerdictRecord | None:
    keys = takewhile(tags.__contains__, map(_verdict_tag, count()))
    with suppress(ValueError, AttributeError):
        return VerdictRecord.from_dict(json.loads("".join(tags[key] for key in keys)))
    return None


def read(config: Config, day: date | None) -> tuple[list[Attempt], dict[date, set[str]]]:
    """The attempts at that day, or the latest on each of the logs; and the marks of the unfinished days."""
    with connect_to_read(config) as mlflow:
        if not mlflow:
            return [], {}
        if day:
            return _attempts(mlflow.runs({"date": str(day)})), _marks(mlflow)
        # An empty night may have given up `latest` to an earlier day, which must not open the gate again.
        empty = [run for run in mlflow.runs({EMPTY: "true"}) if PROVISIONAL not in run.data.tags]
        return _attempts([*mlflow.runs({"latest": "true"}), *empty]), _marks(mlflow)


def read_all(config: Config) -> list[Attempt]:
    with connect_to_read(config) as mlflow:
        return _attempts(mlflow.runs({KIND: "night"})) if mlflow else []


def _attempts(runs: Iterable[Any]) -> list[Attempt]:
    verdicts, run_ids = defaultdict[tuple[date, str, str], dict[str, VerdictRecord]](dict), {}
    for run in runs:
        if "candidate" in run.data.tags and (record := _verdict(run.data.tags)):
            key = record.date, record.finished.isoformat(), record.origin
            verdicts[key][run.data.tags["candidate"]], run_ids[key] = record, run.info.run_id
    return [Attempt(*key, records, run_ids[key]) for key, records in verdicts.items()]


def input_files(config: Config, run_id: str) -> Inputs:
    """The versions of the logs behind a run. They are too many for a tag."""
    with client_of(config) as client, TemporaryDirectory() as folder:
        return parsed(Inputs, json.loads(Path(client.download_artifacts(run_id, INPUTS_FILE, folder)).read_bytes()))
