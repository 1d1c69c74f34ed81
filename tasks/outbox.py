"""Announcing an attempt, and handing finished nights to MLflow."""

from contextlib import suppress
from datetime import date

from ope.errors import ServiceError
from ope.settings.config import Config
from ope.tasks import noticeboard
from ope.tasks.state.journal import Journal


def begin(config: Config, day: date) -> None:
    """From now until the night is recorded, the gate has no verdict for it."""
    try:
        Journal(config).begin(day)
    finally:
        with suppress(ServiceError):  # the night goes on without MLflow, and delivery will say that it is down
            noticeboard.post_unfinished(config, day)


def deliver_all(config: Config) -> None:
    """Tonight's, and those that MLflow missed."""
    from ope.tasks import tracking
    from ope.tasks.report import render

    journal, launches = Journal(config), tracking.launches(config)
    for night in journal.undelivered():
        noticeboard.post_unfinished(config, night.date)  # MLflow may have been down when it began
        tracking.deliver(config, night, render(night.result, launches=launches))
        if journal.in_outbox(night.date) == 1 and night.date not in journal.unfinished():
            noticeboard.clear_unfinished(config, night.date)


def links(config: Config) -> dict[str, str]:
    """To MLflow's pages, if it can be reached."""
    from ope.tasks import tracking

    with suppress(ServiceError):
        return tracking.links(config)
    return {}
