"""The nightly evaluation: pull, summarise, validate and decide, record, deliver."""

import datetime
from pathlib import Path
from typing import Any

from prefect import flow

from ope.config.pipeline import Config
from ope.errors import Finding, InputError, ServiceError
from ope.flows import steps
from ope.tasks import deliver as outbox
from ope.tasks import notify
from ope.tasks.config import load_config
from ope.tasks.scan.calendar import day_to_run, today
from ope.tasks.state.runs import RunStore


class InvalidData(InputError):
    """The night was recorded, and a verdict is `invalid`."""

    result: dict[str, Any]
    outage: str | None = None  # why MLflow does not have it yet


class Undelivered(ServiceError):
    """The night was recorded in the state folder, but MLflow does not have it yet."""

    result: dict[str, Any]


@flow(name="ope-nightly", persist_result=False)
def nightly(
    config: str | Path = "ope.toml", date: datetime.date | None = None, backfill: bool = False
) -> dict[str, Any]:
    """Evaluate the window that ends on `date`, by default the last complete day, and return the result.

    A backfill sends no alerts. `InvalidData` and `Undelivered` fail the run, and carry the result.
    """
    settings = load_config(config).nightly
    now, store = datetime.datetime.now(datetime.UTC), RunStore(settings)
    day = day_to_run(settings, date, now)
    try:
        with store.locked():
            outbox.begin(settings, day)
            previous = store.latest_verdicts()
            superseded = any(day < later < today(settings, now) for later in store.finished())
            window = steps.summarise(steps.pull(settings, day))
            night = steps.decide(window, backfill)
            steps.record(window, lambda: night)
            outage = _deliver(settings)
    except Exception as error:
        if not backfill:
            notify.announce_failure(settings, day, str(error) or type(error).__name__)
        raise
    if not backfill and not superseded:
        notify.announce(settings, night, previous, outbox.links(settings).get("candidates") if not outage else None)
        notify.heartbeat(settings)
    return _outcome(night.result, outage)


def _deliver(config: Config) -> str | None:
    try:
        steps.deliver(config)
    except ServiceError as error:
        return f"{error}\nThe verdict is kept in the state folder, and the next run will deliver it."
    return None


def _outcome(result: dict[str, Any], outage: str | None) -> dict[str, Any]:
    invalid = [found for found in result["candidates"].values() if found["verdict"] == "invalid"]
    findings = dict.fromkeys(Finding(**reason) for found in invalid for reason in found["reasons"])
    if not (invalid or outage):
        return result
    error = InvalidData(*findings) if invalid else Undelivered(outage)
    error.result = result
    if isinstance(error, InvalidData):
        error.outage = outage
    raise error
