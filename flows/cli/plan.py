"""Planning what it would take to reach a verdict."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from ope.flows.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Exit, LastDay
from ope.formatting import to_json

commands = typer.Typer()


@commands.command()
def plan(
    lift: Annotated[str, typer.Option(help="The gain worth finding: 2%, or 0.01 in the reward's units.")] = "2%",
    explore: Annotated[str | None, typer.Option(metavar="0.02,0.05", help="Rates of uniform exploration.")] = None,
    canary: Annotated[str | None, typer.Option(metavar="0.01,0.05", help="Shares of traffic for a canary.")] = None,
    actions: Annotated[int | None, typer.Option(help="How many actions exploration would choose among.")] = None,
    once: Annotated[bool, typer.Option("--once", help="For one look at the logs, as `ope evaluate` takes.")] = False,
    config: ConfigPath = DEFAULT_CONFIG,
    date: LastDay = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML page there.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what it would take to reach a verdict. Nothing is recorded."""
    from ope.flows.plan import plan_logs, plan_nights
    from ope.planning.planner import Question
    from ope.tasks.config import load_config
    from ope.tasks.report import terminal
    from ope.tasks.report.plan import show

    question, settings = Question.of(lift, explore, canary, actions), load_config(config)
    with terminal.progress("Reading"):
        last = date.date() if date else None
        if once:
            planned = plan_logs(settings, None, last, question)
        else:
            planned = plan_nights(settings, last, datetime.now(UTC), question)
    if report:
        planned.report(report)
    if as_json:
        print(to_json(planned.to_dict()))
    else:
        show(planned)
    raise typer.Exit(
        Exit.INVALID if any(each.verdict == "invalid" for each in planned.candidates.values()) else Exit.DONE
    )
