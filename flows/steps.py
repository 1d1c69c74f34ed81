"""The nightly flow's tasks, as Prefect shows them."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.formatting import figure, interval, printable
from ope.tasks import decide as deciding
from ope.tasks import deliver as outbox
from ope.tasks.state.incremental import LogWindow, here
from ope.tasks.state.input_files import bound_files
from ope.tasks.state.run_record import RunRecord
from ope.tasks.state.runs import RunStore


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), ServiceError)


# The state folder is the cache. Prefect's own would hash and store every input and result.
step = task(cache_policy=NO_CACHE, persist_result=False)
patient_step = task(
    cache_policy=NO_CACHE, persist_result=False, retries=2, retry_delay_seconds=[1, 5], retry_condition_fn=_may_pass
)


@patient_step
def pull(config: Config, day: date) -> LogWindow:
    window = LogWindow(config, day, datetime.now(UTC))
    window.pull()
    for listing in window.listings.values():
        get_run_logger().info("%d files or parts, %d of them new or changed.", len(listing.parts), len(listing.unknown))
    return window


@patient_step
def summarise(window: LogWindow) -> LogWindow:
    if window.config.dask:
        from ope.flows.cluster import on_dask

        with on_dask(window.config) as spread:
            window.summarise(spread)
    else:
        window.summarise(here)
    get_run_logger().info("Read %d of the window's %d days.", len(window.days_read), len(window.reading.days))
    return window


@step
def decide(window: LogWindow, backfill: bool) -> RunRecord:
    night = deciding.decide(window, backfill)
    for name, found in night.result["candidates"].items():
        reasons = " ".join(reason["message"] for reason in found["reasons"])
        get_run_logger().info("%s", printable(f"{found['verdict'].upper()} {name}: {reasons}"))
    return night


@step
def record(window: LogWindow, night: Callable[[], RunRecord]) -> None:
    """The night comes in a closure, or Prefect would search each of its figures for futures."""
    store = RunStore(window.config)
    store.finish(night(), bound_files(window))
    window.keep_only_recent(store.finished()[-1])
    table = [
        {
            "candidate": name,
            "verdict": found["verdict"],
            "value": figure(found["value"]),
            "lift": figure(found["lift"], "+"),
            "lift bounds": interval(found["lift_lower"], found["lift_upper"], "+"),
            "ESS": figure(found["ess"]),
            "reason": " ".join(reason["message"] for reason in found["reasons"]),
        }
        for name, found in night().result["candidates"].items()
    ]
    create_table_artifact(table, key="verdicts", description=f"The verdicts for the window ending {window.last}")


@step
def deliver(config: Config) -> None:
    outbox.deliver_all(config)
