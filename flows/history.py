"""Past verdicts, from the state folder and from a shared MLflow."""

import logging
from datetime import date
from pathlib import Path

import polars as pl

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.flows.gate import recorded_here
from ope.tasks.candidates.fingerprint import pinned_model
from ope.tasks.config import load_config
from ope.tasks.services.mlflow import is_private
from ope.tasks.state.run_record import HeadlineFigures, VerdictRecord
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking import verdicts
from ope.tasks.tracking.verdicts import Attempt

_SCHEMA = {
    "date": pl.Date(),
    **dict.fromkeys(("candidate", "verdict"), pl.String()),
    **dict.fromkeys(vars(HeadlineFigures()), pl.Float64()),
    **dict.fromkeys(("reason", "model_uri", "logs"), pl.String()),
    "finished": pl.Datetime("us", "UTC"),
}

_log = logging.getLogger(__name__)


def history(config: str | Path | Config = "ope.toml") -> pl.DataFrame:
    """A row for each night and candidate, oldest first. Of several attempts at a night, the last one counts.

    These are the verdicts as they were recorded. Only `ope gate` says whether one still stands.
    """
    config = config if isinstance(config, Config) else load_config(config)
    return pl.DataFrame([row(name, record) for name, record in past_verdicts(config)], _SCHEMA)


def past_verdicts(config: Config) -> list[tuple[str, VerdictRecord]]:
    """Each with its candidate's name."""
    store = RunStore(config)
    attempts = [recorded_here(store, day) for day in store.finished()]
    if not (attempts and is_private(config)):
        try:
            attempts += verdicts.read_all(config)
        except ServiceError as error:
            if not attempts:
                raise
            _log.warning("%s Only the state folder's nights are known.", error)
    last: dict[tuple[date, str], Attempt] = {}
    for attempt in sorted(each for each in attempts if each.verdicts):
        last.pop((attempt.date, ""), None)  # The first release did not say which logs it read.
        last[attempt.date, attempt.origin] = attempt
    named = [each for attempt in last.values() for each in attempt.verdicts.items()]
    return sorted(named, key=lambda each: (each[1].date, each[0], each[1].finished))


def row(name: str, record: VerdictRecord) -> dict[str, object]:
    return {
        "date": record.date,
        "candidate": name,
        "verdict": record.verdict,
        **vars(record.figures),
        "reason": " ".join(reason.message for reason in record.reasons),
        "model_uri": pinned_model(record.candidate_versions.get(name)),
        "logs": record.origin or None,
        "finished": record.finished,
    }
