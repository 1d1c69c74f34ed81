"""Running nights, and asking for their verdicts."""

import typer

commands = typer.Typer()
