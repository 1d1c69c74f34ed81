"""Asking for recorded verdicts."""

import json
from datetime import UTC, datetime
from typing import Annotated

import typer

from ope.errors import Finding
from ope.flows.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Exit, LastDay
from ope.formatting import printable

commands = typer.Typer()

_EXITS = {"launch": Exit.DONE, "hold": Exit.HOLD, "reject": Exit.REJECT, "invalid": Exit.INVALID}


@commands.command()
def gate(
    candidate: Annotated[str, typer.Argument(help="The candidate's name in the config.")],
    config: ConfigPath = DEFAULT_CONFIG,
    date: LastDay = None,
    as_json: AsJson = False,
) -> None:
    """Exit with the recorded verdict: 0 launch, 3 hold, 4 reject, 5 invalid, 6 none that is current."""
    from ope.flows.gate import ask
    from ope.tasks.config import load_config

    answer = ask(load_config(config), candidate, date and date.date(), datetime.now(UTC))
    code = _EXITS.get(answer["verdict"], Exit.NO_VERDICT)
    if as_json:
        print(json.dumps(answer | {"exit": code}, allow_nan=False))
    else:
        subject = (
            f"{answer['verdict'].upper()} {candidate}, window ending {answer['date']}" if answer["verdict"] else ""
        )
        reasons = "\n  ".join(str(Finding(**reason)) for reason in answer["reasons"])
        print(printable(f"{subject or f'NO VERDICT {candidate}'}{': ' * bool(reasons)}{reasons}"))
    raise typer.Exit(code)
