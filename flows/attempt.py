"""What surrounds a night's tasks: its turn at the state folder, a closed gate, a time limit, and word of a failure."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from threading import Timer

from prefect.utilities.timeout import timeout

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.services import alerts
from ope.tasks.services.prefect import redacted_errors
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking.verdicts import close_gate

_GRACE_SECONDS = 45  # for a night that is out of time to unwind and send its alert


class _OutOfTime(TimeoutError):
    pass


@contextmanager
def attempt(config: Config, day: date, alert: bool = True) -> Iterator[None]:
    """Wait for any other run of the study. From then until `record` has run, the gate has no verdict for the day."""
    try:
        with redacted_errors(), _time_limit(config.schedule.max_minutes), ExitStack() as turn:
            try:
                turn.enter_context(RunStore(config).locked(day))
            finally:
                close_gate(config, day)
            yield
    except Exception as error:
        if alert:
            alerts.announce_failure(config, day, str(error) or type(error).__name__)
        raise


@contextmanager
def exiting_if_stuck(config: Config, day: date, alert: bool = True) -> Iterator[None]:
    """For a process of our own. Nothing else stops a night that is stuck in another thread, or outside Python."""
    minutes = config.schedule.max_minutes

    def give_up() -> None:
        try:
            print(f"error: {_out_of_time(minutes)}", file=sys.stderr, flush=True)
            if alert:
                alerts.announce_failure(config, day, _out_of_time(minutes))
        finally:
            os._exit(1)

    timer = Timer(60 * minutes + _GRACE_SECONDS, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _time_limit(minutes: float) -> Iterator[None]:
    try:
        with timeout(60 * minutes, _OutOfTime):
            yield
    except _OutOfTime:
        raise ServiceError(_out_of_time(minutes)) from None


def _out_of_time(minutes: float) -> str:
    return (
        f"The run was stopped at its time limit: schedule.max_minutes is {minutes:g}. "
        "Prefect's log shows what it was doing; raise the limit if it was only slow."
    )
