"""The schedule: a Prefect deployment whose runs evaluate every night that is due."""

import asyncio
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect import flow, get_client, get_run_logger
from prefect.client.schemas import FlowRun, State
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import FailedRun, ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Completed, Failed, Scheduled
from prefect.types.entrypoint import EntrypointType

from ope.config.pipeline import Config
from ope.errors import ConfigError, Finding, InputError, ServiceError, require
from ope.flows.attempt import exiting_if_stuck
from ope.flows.nightly import nightly
from ope.formatting import printable, redact
from ope.tasks.config import load_config, parse
from ope.tasks.scan.calendar import last_complete_day
from ope.tasks.services import alerts
from ope.tasks.services.prefect import FaultFound, configured_url, name_run, prefect_api, redacted_errors
from ope.tasks.state.schedule import bad_cron, days_by_either_field, firings_around, last_day_due, missed_days

# For each run's process: the current folder cannot shadow a library, and our warnings reach the Prefect UI.
_RUN_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PREFECT_LOGGING_EXTRA_LOGGERS": "ope"}
_EXPLAINED = (InputError, ServiceError, FaultFound, FailedRun)


def _last_day(contact: dict[str, Any]) -> date:
    return last_complete_day(parse(Config, contact, "contact").window, datetime.now(UTC))


def _tell(contact: dict[str, Any], message: str) -> None:
    """For failures that the nightly flow cannot announce itself."""
    alerts.announce_failure(parse(Config, contact, "contact"), _last_day(contact), message)


def _crashed(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    _tell(flow_run.parameters["contact"], state.message or "The run's process died.")


def _unexplained(record: logging.LogRecord) -> bool:
    """Prefect logs a failed run's message anyway. Our own errors need no traceback as well."""
    return not (record.exc_info and isinstance(record.exc_info[1], _EXPLAINED))


@flow(name="ope-schedule", persist_result=False, on_crashed=[_crashed])
def due_nights(config: str, contact: dict[str, Any], until: date | None = None) -> State[None]:
    """The nights that were missed, oldest first, and then the last complete day. A bad one does not stop the rest.

    `contact` is enough of the config, as it was at start-up, to send an alert if the file has since been broken.
    """
    for logger in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(logger).addFilter(_unexplained)
    name_run(f"up to {until or _last_day(contact)}")
    try:
        with redacted_errors():
            settings = load_config(config)
        until = until or last_complete_day(settings.window, datetime.now(UTC))
        days = sorted({*missed_days(settings, until), until})
    except Exception as error:
        _tell(contact, str(error))
        raise
    get_run_logger().info("Nights due: %s", ", ".join(map(str, days)))
    failed = []
    for day in days:
        with exiting_if_stuck(settings, day, alert=False):  # `_crashed` tells of that.
            state = nightly(config, day, return_state=True)
        if not state.is_completed():
            failed.append(str(day))
    return Failed(message=f"Invalid or failed: {', '.join(failed)}") if failed else Completed()


def serve(path: str | Path = "ope.toml") -> None:
    """Returns on SIGTERM or Ctrl-C."""
    config = load_config(path)
    deployment = _deployment(config, Path(path).absolute())
    alerts.check_alerts(config.alerts)
    os.environ.update(_RUN_ENVIRONMENT | dict(os.environ))
    # One run at a time. A limit held by the server would stay taken after a SIGKILL, and block later nights.
    with _alone(config.state), prefect_api(config.state, ui=True) as url, _reporting_loss_of(url, config):
        runner, now = Runner(limit=1, prefetch_seconds=0), datetime.now(UTC)
        deployment_id = cast(UUID, runner.add_deployment(deployment))
        if missed_days(config, due := last_day_due(config, now)):
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(
                    deployment_id,
                    name=f"up to {due}",
                    parameters={"until": str(due)},
                    state=Scheduled(scheduled_time=now),
                )
        _greet(config, url, "Serving", "Stop with Ctrl-C.")
        with suppress(KeyboardInterrupt):
            asyncio.run(runner.start())


def deploy(path: str | Path, pool: str) -> None:
    """Register the schedule with a work pool. Its workers need opegate, and the config and logs at the same paths."""
    config = load_config(path)
    deployment = _deployment(config, Path(path).absolute(), pool)
    require(configured_url(), "A work pool lives on a Prefect server; set PREFECT_API_URL to that server's address.")
    # A running `ope serve` would pause this deployment when it stops.
    with _alone(config.state), prefect_api(config.state) as url, get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            remedy = f"prefect work-pool create {shlex.quote(pool)} --type process"
            raise ConfigError(Finding("config", f"Prefect has no work pool {pool!r}.", remedy)) from None
        deployment.apply()
    _greet(config, url, "Deployed", f"It needs a worker: prefect worker start --pool {shlex.quote(pool)}")


def _deployment(config: Config, path: Path, pool: str | None = None) -> RunnerDeployment:
    firings_around(config, datetime.now(UTC))  # Its errors name the field, and it refuses dates that never come.
    cron = config.schedule.cron
    try:
        schedule = Cron(cron, timezone=config.window.timezone, day_or=days_by_either_field(cron))
    except ValueError:
        raise bad_cron(cron, "Prefect does not accept it") from None
    deployment = due_nights.to_deployment(
        name=re.sub(r"[/%&<>]", "-", config.name),
        schedule=schedule,
        paused=False,  # `ope serve` pauses it on the way out, and Prefect keeps whatever is not set.
        parameters={"config": str(path), "contact": _contact(config)},
        entrypoint_type=EntrypointType.MODULE_PATH,
        work_pool_name=pool,
        job_variables={"env": _RUN_ENVIRONMENT} if pool else None,
    )
    return cast(RunnerDeployment, deployment)


def _contact(config: Config) -> dict[str, Any]:
    return {"name": config.name, "window": vars(config.window), "alerts": vars(config.alerts)}


@contextmanager
def _alone(state: str) -> Iterator[None]:
    try:
        lock = FileLock(Path(state, "serve.lock"), timeout=0).acquire()
    except Timeout:
        raise ServiceError(f"`ope serve` is already running on {state}; stop that one first.") from None
    with lock:
        yield


@contextmanager
def _reporting_loss_of(url: str, config: Config) -> Iterator[None]:
    try:
        yield
    except* (httpx.HTTPError, RuntimeError) as errors:
        message = f"The schedule has stopped: the Prefect server at {redact(url)} does not answer."
        _tell(_contact(config), message)
        raise ServiceError(f"{message} Start `ope serve` again; it will catch up.") from errors


def _greet(config: Config, url: str, doing: str, advice: str) -> None:
    _, upcoming = firings_around(config, datetime.now(UTC))
    lines = [
        f"{doing} {config.name} on {config.schedule.cron!r}; next at {upcoming:%Y-%m-%d %H:%M} {upcoming.tzinfo}.",
        f"Prefect UI: {os.environ.get('PREFECT_UI_URL') or url.removesuffix('/api')}",
        advice,
    ]
    print(printable("\n".join(lines)), file=sys.stderr)
