"""A result in the terminal. Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ope.errors import Finding
from ope.formatting import figure, interval, printable

Document = Mapping[str, Any]
COLOURS = {"launch": "green", "hold": "yellow", "reject": "red", "invalid": "magenta"}
_LABELS = {"invalid": "INVALID", "hold": "WILL HOLD", "warning": "WARNING"}


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int], None]]:
    """A spinner with a count of rows, when someone is watching. What a candidate prints goes to standard error."""
    rows = 0
    with Console(stderr=True).status(doing) as status, redirect_stdout(sys.stderr):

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


def show_checkup(found: Document) -> None:
    console = Console(width=120, highlight=False, markup=False, emoji=False)
    days, failed = found["days"], [check for check in found["checks"] if not check["passed"]]
    span = f" on {len(days):,} day{'s' * (len(days) > 1)}, {days[0]} to {days[-1]}" if days else ""
    passed = f"{len(found['checks']) - len(failed)} of {len(found['checks'])} checks pass"
    console.print(printable(f"{found['name']}: {found['rows']:,} rows{span}. {passed}."), end="\n\n")
    if notes := [f"{count:,} {what}" for what, count in found["notes"].items() if count]:
        console.print(printable(f"Also counted: {', '.join(notes)}."), end="\n\n")
    headings = {"ess": "ESS", "reward_ess": "Reward ESS", "mean_weight": "Mean w", "max_weight": "Max w"}
    headings |= {"ess_per_window": "ESS per window", "min_ess": "Needed", "days_for_min_ess": "Days to reach it"}
    table = Table("Candidate", "Data", box=None, pad_edge=False)
    for heading in headings.values():
        table.add_column(heading, justify="right")
    for name, each in found["candidates"].items():
        table.add_row(printable(name), "valid" if each["valid"] else "invalid", *(figure(each[k]) for k in headings))
    console.print(table)
    for check in sorted(failed, key=lambda check: list(_LABELS).index(check["severity"])):
        finding = Finding(check["check"], check["message"], check["remedy"])
        console.print(printable(f"\n{_LABELS[check['severity']]} {check['candidate'] or 'logs'}: {finding}"))
    if last := found["run_date"]:
        console.print(f"\nThe logs end on {last}, and a run is for yesterday by default. Use: ope run --date {last}")
