"""The nightly evaluation."""

import datetime
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.utilities.annotations import opaque

from ope.errors import InputError, ServiceError
from ope.flows.attempt import attempt
from ope.formatting import redacted
from ope.result import Result
from ope.tasks.config import load_config
from ope.tasks.decide import decide
from ope.tasks.deliver import deliver
from ope.tasks.notify import notify
from ope.tasks.pull import pull
from ope.tasks.record import record
from ope.tasks.scan.calendar import day_to_run
from ope.tasks.services.prefect import name_run, redacted_errors
from ope.tasks.summarise import summarise
from ope.tasks.validate import validate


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
    """Evaluate the window that ends on `date`, by default the last complete day, and return the result's document.

    A backfill sends no alerts. `InvalidData` and `Undelivered` fail the run, and carry the document.
    """
    with redacted_errors():
        settings = load_config(config).nightly
    day = day_to_run(settings.window, date, datetime.datetime.now(datetime.UTC))
    name_run(str(day))
    with attempt(settings, day, alert=not backfill):
        plan = pull(settings, day)
        window = summarise(_whole(plan))
        validation = validate(_whole(window))
        night = decide(_whole(window), _whole(validation), backfill)
        previous = record(_whole(window.plan), _whole(night))
        try:
            links, outage = deliver(settings), None
        except ServiceError as error:
            links, outage = {}, f"{error}\nThe verdict is kept in the state folder, and the next run will deliver it."
    notify(settings, _whole(night), previous, links.get("candidates"))
    return _outcome(night.result, outage)


def _whole(value: Any) -> Any:
    """Spare Prefect a search for futures among every file and figure."""
    return opaque(value)


def _outcome(result: Result, outage: str | None) -> dict[str, Any]:
    document: dict[str, Any] = redacted(result.to_dict())
    if result.invalid:
        candidates = Result.from_dict(document).candidates.values()
        reasons = (reason for each in candidates if each.verdict == "invalid" for reason in each.reasons)
        invalid = InvalidData(*dict.fromkeys(reasons))
        invalid.result, invalid.outage = document, outage
        raise invalid
    if outage:
        undelivered = Undelivered(outage)
        undelivered.result = document
        raise undelivered
    return document
