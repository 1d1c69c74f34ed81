"""A result in the terminal. Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ope.wording import figure, interval, printable

Document = Mapping[str, Any]
COLOURS = {"launch": "green", "hold": "yellow", "reject": "red", "invalid": "magenta"}


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int], None]]:
    """A spinner with a count of rows, when someone is watching."""
    rows = 0
    with Console(stderr=True).status(doing) as status:

        def advance(more: int) -> None:
            nonlocal rows
            rows += more
            status.update(f"{doing}: {rows:,} rows")

        yield advance


def show(result: Document, as_json: bool = False, extra: Mapping[str, Mapping[str, str]] | None = None) -> None:
    """`extra` adds columns: a heading, and the text for each candidate."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    console = Console(width=None if sys.stdout.isatty() else 120, highlight=False, markup=False, emoji=False)
    console.print(printable(_heading(result)), end="\n\n")
    console.print(_table(result, extra or {}))
    shared = [check for check in result["checks"] if not check["passed"] and check["candidate"] is None]
    for check in shared:
        console.print(_paragraph(check["severity"], "logs", [check]))
    said = {check["message"] for check in shared}
    for name, found in result["candidates"].items():
        if findings := [each for each in found["reasons"] + found["warnings"] if each["message"] not in said]:
            console.print(_paragraph(found["verdict"], name, findings + list(_asides(found))))


def _heading(result: Document) -> str:
    when = f", window ending {result['date']}" if result["date"] else ""
    others = {
        why: n for why, n in (result["counts"] | result["notes"]).items() if n and why not in ("read", "evaluated")
    }
    aside = f" ({', '.join(f'{n:,} {why}' for why, n in others.items()).replace('_', ' ')})" if others else ""
    lower = ", lower is better" if result["goal"] == "minimize" else ""
    earned = f"Production's {result['reward']}: {figure(result['logged_value'])} per {result['unit']}{lower}."
    return f"{result['name']}{when}: {result['rows']:,} rows{aside}. {earned if result['rows'] else ''}"


def _table(result: Document, extra: Mapping[str, Mapping[str, str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Candidate", overflow="fold")
    table.add_column("Verdict", no_wrap=True)
    for heading in ("Value", *extra, "95% interval", "Lift", "Lift bounds", "ESS", "Mean w"):
        table.add_column(heading, justify="right", overflow="fold")
    for name, found in result["candidates"].items():
        table.add_row(
            Text(printable(name)),
            Text(found["verdict"], style=f"bold {COLOURS[found['verdict']]}"),
            figure(found["value"]),
            *(column[name] for column in extra.values()),
            interval(found["lower"], found["upper"]),
            figure(found["lift"], "+"),
            interval(found["lift_lower"], found["lift_upper"], "+"),
            figure(found["ess"]),
            figure(found["mean_weight"]),
        )
    return table


def _asides(found: Document) -> Iterator[dict[str, str]]:
    for why, rows in found["counts"].items():
        if rows and why not in ("read", "evaluated") and found["verdict"] != "invalid":
            yield {"message": f"{rows:,} rows are left out for this candidate ({why.replace('_', ' ')}).", "remedy": ""}
    for segment in found["segments"]:
        if segment["harmed"]:
            where = f"{segment['column']} = {segment['segment']}"
            yield {"message": f"It harms {where}: the lift there is {figure(segment['lift'], '+')}.", "remedy": ""}


def _paragraph(label: str, subject: str, findings: list[Any]) -> Text:
    text = Text("\n").append(label.upper(), f"bold {COLOURS.get(label, 'yellow')}").append(printable(f" {subject}: "))
    lines = [line for each in findings for line in (each["message"], each["remedy"] and f"Next: {each['remedy']}")]
    return text.append(printable("\n  ".join(dict.fromkeys(filter(None, lines)))))
