"""A result in the terminal. Results go to standard output, and progress to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ope.errors import Finding
from ope.formatting import figure, one_line, printable, to_json
from ope.result import Result
from ope.tasks.report import view, wording

Document = Mapping[str, Any]
_LABELS = {"invalid": "INVALID", "hold": "WILL HOLD", "warning": "WARNING"}
_COLOURS = {"launch": "green", "reject": "red", "invalid": "magenta"}
_UNFOLDED = 1000  # columns, when the output goes to a file or a pipe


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


def console() -> Console:
    """It reads no markup in users' text, and breaks no sentence, lest the rest pass for a line of its own."""
    width = None if sys.stdout.isatty() else _UNFOLDED
    return Console(width=width, highlight=False, markup=False, emoji=False, soft_wrap=True)


def table(*headings: str, names: int = 1) -> Table:
    """An empty table whose first columns hold `names`, and the others figures."""
    made = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="left" if index < names else "right", overflow="fold")
    return made


def paragraph(label: str, subject: str, lines: Iterable[str]) -> Text:
    """Such as "HOLD long-shot: ...", after an empty line."""
    body = "\n  ".join(map(one_line, lines))
    return Text.assemble("\n", _label(label, label.upper()), f" {one_line(subject)}: {body}")


def show(
    result: Result | Document, as_json: bool = False, extra: Mapping[str, Mapping[str, str]] | None = None
) -> None:
    """`extra` adds columns: a heading, and the text for each candidate."""
    if as_json:
        print(to_json(result.to_dict() if isinstance(result, Result) else result))
        return
    result = result if isinstance(result, Result) else Result.from_dict(dict(result))
    out = console()
    out.print(f"{one_line(result.name)}: {wording.scope(result)}")
    if notes := wording.left_out(result.notes):
        out.print(f"Also counted: {one_line(notes)}.")
    out.print()
    out.print(_verdicts(result, extra or {}), soft_wrap=False)
    shared = view.shared_faults(result)
    for check in shared:
        out.print(paragraph(check.severity, "logs", wording.finding_lines([check.finding])))
    said = {check.message for check in shared}
    for name, candidate in view.listed(result).items():
        if candidate.verdict != "invalid" or any(reason.message not in said for reason in candidate.reasons):
            out.print(paragraph(candidate.verdict, name, wording.paragraph(result, name, said)))


def _label(verdict: str, text: str) -> Text:
    return Text(text, style=f"bold {_COLOURS.get(verdict, 'yellow')}")


def _verdicts(result: Result, extra: Mapping[str, Mapping[str, str]]) -> Table:
    made = table("Candidate", "Verdict", "Value", *extra, "Change", "Could be", "ESS", "Mean w", names=2)
    for name, candidate in view.listed(result).items():
        made.add_row(
            one_line(name),
            _label(candidate.verdict, candidate.verdict),
            wording.before_and_after(candidate)[1],
            *(column[name] for column in extra.values()),
            wording.change(candidate),
            wording.bounds(candidate),
            figure(candidate.ess, digits=3),
            figure(candidate.mean_weight, digits=3),
        )
    return made


def show_checkup(found: Document) -> None:
    out = console()
    days, failed = found["days"], [check for check in found["checks"] if not check["passed"]]
    span = f" on {len(days):,} day{'s' * (len(days) > 1)}, {days[0]} to {days[-1]}" if days else ""
    passed = f"{len(found['checks']) - len(failed)} of {len(found['checks'])} checks pass"
    out.print(printable(f"{found['name']}: {found['rows']:,} rows{span}. {passed}."), end="\n\n")
    if notes := [f"{count:,} {what}" for what, count in found["notes"].items() if count]:
        out.print(printable(f"Also counted: {', '.join(notes)}."), end="\n\n")
    headings = {"ess": "ESS", "reward_ess": "Reward ESS", "mean_weight": "Mean w", "max_weight": "Max w"}
    headings |= {"ess_per_window": "ESS per window", "min_ess": "Needed", "days_for_min_ess": "Days to reach it"}
    made = Table("Candidate", "Data", box=None, pad_edge=False)
    for heading in headings.values():
        made.add_column(heading, justify="right")
    for name, each in found["candidates"].items():
        made.add_row(printable(name), "valid" if each["valid"] else "invalid", *(figure(each[k]) for k in headings))
    out.print(made)
    for check in sorted(failed, key=lambda check: list(_LABELS).index(check["severity"])):
        finding = Finding(check["check"], check["message"], check["remedy"])
        out.print(printable(f"\n{_LABELS[check['severity']]} {check['candidate'] or 'logs'}: {finding}"))
    if last := found["run_date"]:
        out.print(f"\nThe logs end on {last}, and a run is for yesterday by default. Use: ope run --date {last}")
