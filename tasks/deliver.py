"""The task that hands recorded nights to MLflow."""

import logging
from collections.abc import Sequence

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.formatting import one_line
from ope.tasks.report import render
from ope.tasks.report.view import ABTest
from ope.tasks.services.prefect import step
from ope.tasks.state.run_record import RunRecord
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking import ab_tests, delivery, verdicts, views

_log = logging.getLogger(__name__)


@step
def deliver(config: Config) -> dict[str, str]:
    """Tonight's, and those that MLflow missed. Returns links to its pages, or raises `ServiceError` if it is down.

    A night that cannot be delivered waits for the next run, and does not hold up the others.
    """
    store, tests = RunStore(config), ab_tests.recorded(config)
    failures = {}
    for night in store.outbox.waiting():
        failures[night.finished] = _try(config, store, night, tests)
    if failures and (tonight := failures.pop(max(failures))):
        raise ServiceError(tonight)
    for failure in filter(None, failures.values()):
        _log.warning("%s", failure)
    return views.links(config)


def _try(config: Config, store: RunStore, night: RunRecord, tests: Sequence[ABTest]) -> str | None:
    """Why the night could not be delivered, if it could not."""
    run_again = (store.finished_at(night.date) or night.finished) > night.finished
    try:
        verdicts.post_unfinished(config, night.date)  # MLflow may have been down when it began
        delivery.deliver(config, night, render(night.result, ab_tests=tests), superseded=store.supersedes(night))
        if run_again or night.date in store.unfinished():
            verdicts.post_unfinished(config, night.date)  # so that the runs just delivered show no verdict either
        else:
            verdicts.clear_unfinished(config, night.date)
    except Exception as error:
        if not run_again:
            why = error if isinstance(error, ServiceError) else f"{type(error).__name__}: {error}"
            return one_line(f"The night of {night.date} was not delivered. {why}")
    store.outbox.remove(night)
    return None
