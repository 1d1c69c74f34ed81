"""Checking the logs, and running nights."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from ope.errors import require
from ope.flows.cli import gate
from ope.flows.cli.options import DATE_FORMATS, DEFAULT_CONFIG, AsJson, ConfigPath, Exit, LastDay
from ope.formatting import one_line, to_json
from ope.result import plain

commands = typer.Typer()

_MOST_BACKFILL_DAYS = 3660


@commands.command()
def check(
    config: ConfigPath = DEFAULT_CONFIG,
    date: LastDay = None,
    as_json: AsJson = False,
    suite: Annotated[Path | None, typer.Option(help="Write a Great Expectations suite for the rows here.")] = None,
) -> None:
    """Validate the config and all the logs, or one window of them. Nothing is recorded."""
    from ope.tasks.config import load_config
    from ope.tasks.report import terminal

    settings = load_config(config).nightly
    with terminal.progress("Checking"):
        from ope.flows.check import check_logs, show
        from ope.tasks.validation.window import exported_suite

        outcome = check_logs(settings, date and date.date(), datetime.now(UTC))
    if suite:
        suite.write_text(to_json(exported_suite(settings)), encoding="utf-8")
    if as_json:
        print(to_json(plain(outcome)))
    else:
        show(outcome)
    raise typer.Exit(Exit.DONE if outcome.valid else Exit.INVALID)


@commands.command()
def run(config: ConfigPath = DEFAULT_CONFIG, date: LastDay = None, as_json: AsJson = False) -> None:
    """Run the nightly flow, by default for the last complete day."""
    from ope.flows.cli.run_nights import run_nights
    from ope.tasks.config import load_config
    from ope.tasks.report import terminal
    from ope.tasks.scan.calendar import day_to_run

    settings = load_config(config)
    day = day_to_run(settings.window, date and date.date(), datetime.now(UTC))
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
    from ope.tasks.scan.calendar import day_to_run

    settings, count = load_config(config), (last - first).days + 1
    require(count > 0, f"FROM is {first.date()}, which is after TO; swap them.")
    require(count <= _MOST_BACKFILL_DAYS, f"The range has {count:,} days; the limit is {_MOST_BACKFILL_DAYS:,}.")
    days = [day_to_run(settings.window, first.date() + timedelta(n), datetime.now(UTC)) for n in range(count)]
    outcome = run_nights(config, settings, days, backfill=True)
    if as_json:
        print(to_json({"nights": [result.to_dict() for result in outcome.results]}))
    else:
        for result in outcome.results:
            verdicts = ", ".join(f"{name} {candidate.verdict}" for name, candidate in result.candidates.items())
            typer.echo(one_line(f"{result.date}  {result.rows:,} rows: {verdicts}"))
    outcome.close()


commands.add_typer(gate.commands)
