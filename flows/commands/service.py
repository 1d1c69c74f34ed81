"""The schedule and the demonstration."""

import typer

commands = typer.Typer()
