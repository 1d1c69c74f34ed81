"""A result in the terminal. Results go to standard output, and progress to standard error."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ope.formatting import figure, one_line, to_json
from ope.result import Result
from ope.tasks.report import view, wording

_COLOURS = {"launch": "green", "reject": "red", "invalid": "magenta", view.INCUMBENT: "blue"}
_UNFOLDED = 1000  # columns, when the output goes to a file or a pipe


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int], None]]:
    """A spinner with a count of rows, when someone is watching, and the lines that a long pass logs. What a candidate
    prints goes to standard error."""
    rows, log = 0, logging.getLogger("ope.progress")
    with Console(stderr=True).status(doing) as status, redirect_stdout(sys.stderr):
        handler = logging.StreamHandler()  # It takes the spinner's standard error, and so writes above the spinner.
        log.setLevel(logging.INFO)
        log.addHandler(handler)

        def advance(more: int) -> None:
            nonlocal rows
            rows += more
            status.update(f"{doing}: {rows:,} rows")

        try:
            yield advance
        finally:
            log.removeHandler(handler)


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


def show(result: Result, as_json: bool = False, extra: Mapping[str, Mapping[str, str]] | None = None) -> None:
    """`extra` adds columns: a heading, and the text for each candidate."""
    if as_json:
        print(to_json(result.to_dict()))
        return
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
    first_to_assume: dict[tuple[str, ...], str] = {}
    for name, candidate in view.listed(result).items():
        first, *rest = wording.paragraph(result, name, said)
        assumed = wording.assumed(candidate.verdict, candidate.assumptions)
        alike = first_to_assume.setdefault(tuple(line.replace(f": {name} ", ": ") for line in assumed), name)
        if assumed and alike != name:
            rest = [*(line for line in rest if line not in assumed), f"Assumes the same as {alike}."]
        if first in map(one_line, said):  # A hold's headline is the fault itself.
            if rest:
                out.print(paragraph(candidate.verdict, name, ["It is held by the fault in the logs.", *rest]))
        elif candidate.verdict != "invalid" or any(reason.message not in said for reason in candidate.reasons):
            out.print(paragraph(view.standing(result, name), name, [first, *rest]))


def _label(verdict: str, text: str) -> Text:
    return Text(text, style=f"bold {_COLOURS.get(verdict, 'yellow')}")


def _verdicts(result: Result, extra: Mapping[str, Mapping[str, str]]) -> Table:
    made = table("Candidate", "Verdict", "Value", *extra, "Change", "Could be", "ESS", "Mean w", names=2)
    for name, candidate in view.listed(result).items():
        made.add_row(
            one_line(name),
            _label(view.standing(result, name), view.standing(result, name)),
            wording.before_and_after(candidate)[1],
            *(column[name] for column in extra.values()),
            wording.change(candidate),
            wording.bounds(candidate),
            figure(candidate.ess, digits=3),
            figure(candidate.mean_weight, digits=3),
        )
    return made
