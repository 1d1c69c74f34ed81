"""Running the nightly flow from a terminal: a Prefect server if one is needed, progress, and an exit code."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.flows.cli.options import Exit
from ope.formatting import printable
from ope.tasks import deliver, notify
from ope.tasks.report import terminal
from ope.tasks.services.prefect import prefect_api
from ope.tasks.state.runs import RunStore
from ope.tasks.validation.judge import judging_aside


@dataclass
class Outcome:
    results: list[dict[str, Any]] = field(default_factory=list)
    invalid: bool = False
    outage: str | None = None
    links: dict[str, str] = field(default_factory=dict)

    def close(self) -> None:
        lines = [f"error: {self.outage}"] if self.outage else [f"{name}: {url}" for name, url in self.links.items()]
        typer.echo(printable("\n".join(["", *lines])), err=True)
        raise typer.Exit(Exit.INVALID if self.invalid else Exit.FAILED if self.outage else Exit.DONE)


def run_nights(path: Path, config: Config, days: Sequence[date], backfill: bool) -> Outcome:
    # Prefect's pages get its log, tracebacks and all. The terminal gets the result.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    outcome = Outcome()

    def meanwhile() -> None:
        if not backfill:
            deliver.begin(config, days[0])
        _load()

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(terminal.progress("Evaluating"))
        try:
            if not backfill:
                RunStore(config).begin(days[0])  # before anything else can fail
            stack.enter_context(judging_aside())
            stack.enter_context(prefect_api(config, meanwhile=meanwhile))
        except (ServiceError, OSError) as error:  # the flow, which announces its own failures, never began
            if not backfill:
                notify.announce_failure(config, days[0], str(error))
            raise
        for day in days:
            typer.echo(f"Evaluating the window that ends on {day}.", err=True)
            _run_night(path, day, backfill, outcome)
        outcome.links = {} if outcome.outage else deliver.links(config)
    return outcome


def _run_night(path: Path, day: date, backfill: bool, outcome: Outcome) -> None:
    from ope.flows.nightly import InvalidData, Undelivered, nightly

    try:
        result, outcome.outage = nightly(path.absolute(), day, backfill), None
    except InvalidData as error:
        result, outcome.invalid, outcome.outage = error.result, True, error.outage
    except Undelivered as error:
        result, outcome.outage = error.result, str(error)
    except BaseException as error:
        if _terminated(error):
            sys.exit(128 + signal.SIGTERM)
        raise
    outcome.results.append(result)


def _terminated(error: BaseException | None) -> bool:
    """A SIGTERM that lands between Prefect's own steps comes out as whatever error it causes there."""
    from prefect.exceptions import TerminationSignal

    return bool(error and (isinstance(error, TerminationSignal) or _terminated(error.__context__)))


def _load() -> None:
    for module in ("ope.flows.nightly", "mlflow", "matplotlib.figure"):
        import_module(module)
    gc.freeze()
