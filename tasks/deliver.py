"""Announcing an attempt, and handing finished nights to MLflow."""

from contextlib import suppress
from datetime import date

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking import verdicts


def begin(config: Config, day: date) -> None:
    """From now until the night is recorded, the gate has no verdict for it."""
    try:
        RunStore(config).begin(day)
    finally:
        with suppress(ServiceError):  # the night goes on without MLflow, and delivery will say that it is down
            verdicts.post_unfinished(config, day)


def deliver_all(config: Config) -> None:
    """Tonight's, and those that MLflow missed."""
    from ope.tasks import tracking
    from ope.tasks.report import render

    store, launches = RunStore(config), tracking.launches(config)
    for night in store.undelivered():
        verdicts.post_unfinished(config, night.date)  # MLflow may have been down when it began
        tracking.deliver(config, night, render(night.result, launches=launches))
        if store.in_outbox(night.date) == 1 and night.date not in store.unfinished():
            verdicts.clear_unfinished(config, night.date)


def links(config: Config) -> dict[str, str]:
    """To MLflow's pages, if it can be reached."""
    from ope.tasks import tracking

    with suppress(ServiceError):
        return tracking.links(config)
    return {}
