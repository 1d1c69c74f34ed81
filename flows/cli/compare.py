"""Comparing candidates with each other and with A/B tests."""

import re
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import datetime
from math import isfinite
from typing import Annotated

import typer

from ope.errors import ConfigError, ServiceError, require
from ope.flows.cli.options import DATE_FORMATS, DEFAULT_CONFIG, AsJson, ConfigPath
from ope.formatting import to_json

commands = typer.Typer()


@commands.command()
def ui(
    config: ConfigPath = DEFAULT_CONFIG,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="For the local server; 5000 by default.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the comparison, when run from a terminal.")] = True,
    as_json: AsJson = False,
) -> None:
    """Open the MLflow comparison. Starts a local server unless one is configured."""
    import webbrowser

    from ope.tasks.config import load_config
    from ope.tasks.services.mlflow import is_database, tracking_uri
    from ope.tasks.services.mlflow_server import serving
    from ope.tasks.tracking.views import links

    settings = load_config(config)
    settings = replace(settings, mlflow=replace(settings.mlflow, port=port or settings.mlflow.port))
    pages, server = links(settings, settings.mlflow.port), None
    if "report" not in pages:
        typer.echo("MLflow holds no night yet, so these pages are empty until `ope run` records one.", err=True)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if is_database(tracking_uri(settings)) and not settings.mlflow.ui_url:
            typer.echo("Starting MLflow. Ctrl-C stops it.", err=True)
            server = stack.enter_context(serving(settings))
        typer.echo(to_json(pages) if as_json else "\n".join(f"{name:<11}{url}" for name, url in pages.items()))
        if browser and sys.stdout.isatty():
            webbrowser.open(pages["candidates"])
        if server:
            server.process.wait()
            raise ServiceError(f"The MLflow server stopped. Its log is {server.log}.")


@commands.command()
def observe(
    candidate: str,
    date: Annotated[
        datetime, typer.Option(formats=DATE_FORMATS, metavar="YYYY-MM-DD", help="The night that made the prediction.")
    ],
    lift: Annotated[float | None, typer.Option(help="The test's absolute lift in the deciding reward.")] = None,
    bounds: Annotated[
        tuple[float, float] | None, typer.Option("--interval", metavar="LOW HIGH", help="That lift's 95% interval.")
    ] = None,
    treatment: Annotated[str | None, typer.Option(metavar="K/N", help="Or the candidate's successes/trials.")] = None,
    control: Annotated[str | None, typer.Option(metavar="K/N", help="And production's.")] = None,
    note: Annotated[str, typer.Option(help="Shown beside it in the report.")] = "",
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Attach an A/B test's result to a night's prediction. Later reports show the two side by side."""
    from ope.inference.ab_tests import LiftInterval, lift_in_rate
    from ope.tasks.config import load_config
    from ope.tasks.tracking import ab_tests

    if treatment and control and lift is None and not bounds:
        observed = lift_in_rate(_counts("--treatment", treatment), _counts("--control", control))
    elif lift is not None and not (treatment or control):
        require(all(map(isfinite, (lift, *(bounds or ())))), "--lift and --interval must be finite.")
        require(not bounds or bounds[0] <= lift <= bounds[1], f"--interval must run from below {lift} to above it.")
        observed = LiftInterval(lift, *(bounds or ()))
    else:
        raise ConfigError("Give either --lift X [--interval LOW HIGH], or both --treatment K/N and --control K/N.")
    require(len(note) <= 1000, f"--note has {len(note):,} characters; the limit is 1,000.")
    record, link = ab_tests.observe(load_config(config), candidate, date.date(), observed, note)
    typer.echo(to_json(asdict(record) | {"link": link}) if as_json else "\n".join([*ab_tests.described(record), link]))


def _counts(flag: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,18})/(\d{1,18})", text)
    if not match or not int(match[1]) <= int(match[2]) > 0:
        raise ConfigError(f"{flag} is {text!r}; give successes/trials, such as 46/10000.")
    return int(match[1]), int(match[2])
