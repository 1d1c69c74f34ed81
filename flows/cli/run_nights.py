"""Running the nightly flow from a terminal: a Prefect server if one is needed, progress, and an exit code."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import date
from importlib import import_module
from pathlib import Path

import typer

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.flows.cli.options import Exit
from ope.formatting import printable
from ope.result import Result
from ope.tasks.report import terminal
from ope.tasks.services import alerts
from ope.tasks.tracking.verdicts import close_gate

# Prefect's pages get its log and ours, tracebacks and all. The terminal gets our warnings and the result.
_LOGGING = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "PREFECT_LOGGING_EXTRA_LOGGERS": "ope"}
_LOGGING |= {"MLFLOW_LOGGING_LEVEL": "CRITICAL"}  # It logs a traceback for errors that it also raises.


@dataclass
class Nights:
    results: list[Result] = field(default_factory=list)
    outage: str | None = None  # of the last night, whose delivery would have made up for earlier ones
    links: dict[str, str] = field(default_factory=dict)

    def close(self) -> None:
        lines = [f"error: {self.outage}"] if self.outage else [f"{name}: {url}" for name, url in self.links.items()]
        typer.echo(printable("\n".join(["", *lines])), err=True)
        if any(result.invalid for result in self.results):
            raise typer.Exit(Exit.INVALID)
        raise typer.Exit(Exit.FAILED if self.outage else Exit.DONE)


class _ToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(f"warning: {record.getMessage()}"), file=sys.stderr)


def run_nights(path: Path, config: Config, days: Sequence[date], backfill: bool) -> Nights:
    os.environ.update(_LOGGING | dict(os.environ))
    outcome = Nights()
    with terminal.progress("Evaluating"), ExitStack() as stack:
        try:
            if not backfill:
                close_gate(config, days[0])  # The gate closes before anything else can fail.
            _start_prefect(stack, config.state)
        except (ServiceError, OSError) as error:  # The flow, which announces its own failures, never began.
            if not backfill:
                alerts.announce_failure(config, days[0], str(error))
            raise
        for day in days:
            typer.echo(f"Evaluating the window that ends on {day}.", err=True)
            result, outcome.outage = _run_night(path, config, day, backfill)
            outcome.results.append(result)
        if not outcome.outage:
            from ope.tasks.tracking.views import links

            with suppress(ServiceError):
                outcome.links = links(config)
    return outcome


def _start_prefect(stack: ExitStack, state: str) -> None:
    """The libraries load while any server starts."""
    from ope.tasks.services.prefect import prefect_api

    def load_libraries() -> None:
        for module in ("ope.flows.nightly", "matplotlib.figure"):
            import_module(module)
        gc.freeze()

    logging.getLogger("ope").addHandler(_ToTerminal(logging.WARNING))
    stack.enter_context(prefect_api(state, meanwhile=load_libraries))


def _run_night(path: Path, config: Config, day: date, backfill: bool) -> tuple[Result, str | None]:
    """The result, and why MLflow does not have it yet."""
    from ope.flows.attempt import exiting_if_stuck
    from ope.flows.nightly import InvalidData, Undelivered, nightly

    try:
        with exiting_if_stuck(config, day, alert=not backfill):
            document, outage = nightly(path.absolute(), day, backfill), None
    except InvalidData as error:
        document, outage = error.result, error.outage
    except Undelivered as error:
        document, outage = error.result, str(error)
    except BaseException as error:
        if _terminated(error):
            sys.exit(128 + signal.SIGTERM)
        raise
    return Result.from_dict(document), outage


def _terminated(error: BaseException | None) -> bool:
    """A SIGTERM that lands between Prefect's own steps comes out as whatever error it causes there."""
    from prefect.exceptions import TerminationSignal

    return bool(error and (isinstance(error, TerminationSignal) or _terminated(error.__context__)))
