"""Checking the logs, and running nights."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from ope.errors import require
from ope.flows.cli import gate
from ope.flows.cli.options import DATE_FORMATS, DEFAULT_CONFIG, AsJson, ConfigPath, Exit, LastDay
from ope.formatting import printable

commands = typer.Typer()

_MOST_BACKFILL_DAYS = 3660


@commands.command()
def check(config: ConfigPath = DEFAULT_CONFIG, date: LastDay = None, as_json: AsJson = False) -> None:
    """Validate the config and all the logs, or one window of them. Nothing is recorded."""
    import sys
    from contextlib import redirect_stdout

    from ope.tasks.config import load_config
    from ope.tasks.report import terminal

    settings = load_config(config).nightly
    with redirect_stdout(sys.stderr), terminal.progress("Checking"):
        from ope.flows import check as checkup

        found = checkup.checkup(settings, date and date.date(), datetime.now(UTC))
    if as_json:
        terminal.show(found, as_json)
    else:
        terminal.show_checkup(found)
    raise typer.Exit(Exit.DONE if found["valid"] else Exit.INVALID)


@commands.command()
def run(config: ConfigPath = DEFAULT_CONFIG, date: LastDay = None, as_json: AsJson = False) -> None:
    """Run the nightly flow, by default for the last complete day."""
    from ope.flows.cli.run_nights import run_nights
    from ope.tasks.config import load_config
    from ope.tasks.report import terminal
    from ope.tasks.scan.calendar import day_to_run

    settings = load_config(config)
    day = day_to_run(settings, date and date.date(), datetime.now(UTC))
    outcome = run_nights(config, settings, [day], backfill=False)
    terminal.show(outcome.results[0], as_json)
    outcome.close()


@commands.command()
def backfill(
    first: Annotated[datetime, typer.Argument(formats=DATE_FORMATS, metavar="FROM", help="The first day.")],
    last: Annotated[datetime, typer.Argument(formats=DATE_FORMATS, metavar="TO", help="The last day.")],
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Run the nightly flow for each day of a range, without alerts."""
    from ope.flows.cli.run_nights import run_nights
    from ope.tasks.config import load_config
    from ope.tasks.report import terminal
    from ope.tasks.scan.calendar import day_to_run

    settings, count = load_config(config), (last - first).days + 1
    require(count > 0, f"FROM is {first.date()}, which is after TO; swap them.")
    require(count <= _MOST_BACKFILL_DAYS, f"The range has {count:,} days; the limit is {_MOST_BACKFILL_DAYS:,}.")
    days = [day_to_run(settings, first.date() + timedelta(n), datetime.now(UTC)) for n in range(count)]
    outcome = run_nights(config, settings, days, backfill=True)
    if as_json:
        terminal.show({"nights": outcome.results}, as_json)
    else:
        for result in outcome.results:
            verdicts = ", ".join(f"{name} {found['verdict']}" for name, found in result["candidates"].items())
            typer.echo(printable(f"{result['date']}  {result['rows']:,} rows: {verdicts}"))
    outcome.close()


commands.add_typer(gate.commands)
