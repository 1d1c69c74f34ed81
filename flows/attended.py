"""Running the nightly flow from a terminal: a Prefect server if one is needed, progress, and an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from ope.flows.commands.options import Exit
from ope.settings.config import Config
from ope.tasks import outbox, terminal
from ope.tasks.judge import judging_aside
from ope.tasks.prefect_server import prefect_api
from ope.wording import printable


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


def attend(path: Path, config: Config, days: Sequence[date], backfill: bool) -> Outcome:
    # Prefect's pages get its log, tracebacks and all. The terminal gets the result.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    outcome = Outcome()
    if not backfill:
        outbox.begin(config, days[0])  # before anything else can fail
    with (
        judging_aside(),
        redirect_stdout(sys.stderr),
        terminal.progress("Evaluating"),
        prefect_api(config, meanwhile=_load),
    ):
        from ope.flows.nightly import InvalidData, Undelivered, nightly

        for day in days:
            typer.echo(f"Evaluating the window that ends on {day}.", err=True)
            try:
                result, outcome.outage = nightly(path.absolute(), day, backfill), None
            except InvalidData as error:
                result, outcome.invalid = error.result, True
                outcome.outage = next(iter(getattr(error, "__notes__", ())), None)
            except Undelivered as error:
                result, outcome.outage = error.result, str(error)
            outcome.results.append(result)
        if not outcome.outage:
            outcome.links = outbox.links(config)
    return outcome


def _load() -> None:
    """Imports are most of a night's fixed cost, and collecting garbage meanwhile is a third of theirs."""
    gc.disable()
    for module in ("ope.flows.nightly", "mlflow", "ope.tasks.report"):
        import_module(module)
    gc.freeze()
    gc.enable()
