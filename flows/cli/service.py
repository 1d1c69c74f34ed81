"""The schedule and the demonstration."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ope.flows.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath
from ope.formatting import counted, percent, printable, to_json

commands = typer.Typer()


@commands.command()
def serve(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Run the nightly flow on its schedule, until stopped."""
    from ope.flows import serve as serving

    serving.serve(config)


@commands.command()
def deploy(
    pool: Annotated[str, typer.Option(help="The work pool, on the server at PREFECT_API_URL.")],
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Schedule the nightly flow on a Prefect work pool, whose workers then run it."""
    from ope.flows import serve as serving

    serving.deploy(config, pool)


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A new folder, or the demo's own.")] = Path(
        "ope-demo"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Draws other logs.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Run several nights on simulated logs, and show the verdicts beside the truth."""
    from ope.flows.demo import LIFT
    from ope.flows.demo import demo as run_demo
    from ope.tasks.report import terminal, wording

    shown = run_demo(folder, seed)
    if as_json:
        print(to_json(shown.to_dict()))
        return
    result = shown.nights[-1]
    truth = {name: wording.level(result.candidates[name], value) for name, value in shown.true_values.items()}
    terminal.show(result, extra={"True value": truth})
    lucky, config = result.candidates["long-shot"], f"--config {shlex.quote(str(shown.config))}"
    option, later = shown.canary.option, [night.candidates["long-shot"] for night in shown.canary.nights]
    nights = "\n".join(
        f"  night {number}: {night.verdict}, with a change of {wording.change(night)} ({wording.bounds(night)})"
        for number, night in enumerate(later, 1)
    )
    typer.echo(
        printable(f"""
Production's true value is {wording.level(lucky, shown.true_logged_value)}. \
long-shot looks best, at {wording.level(lucky, lucky.value)}, but that rests on {lucky.ess:.0f} rows:
it shows the luckiest of many rarely shown stories, and is truly worth {truth["long-shot"]}.

To show a gain of {LIFT}, `ope plan` offers an A/B test, or a canary of {percent(option.share)} for about \
{counted(option.days or 0, "day")}.
{shown.canary.config} declares that canary, and the nights that follow say:
{nights}

Try next:
  ope gate personalised {config}   # exits 0, so a CI job may launch it
  ope gate long-shot {config}      # exits 3
  ope plan --lift {LIFT} {config}     # what it would take to settle it
  ope ui {config}                  # compare the candidates in MLflow""")
    )
