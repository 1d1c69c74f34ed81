"""Comparing candidates with each other and with reality."""

import typer

commands = typer.Typer()
