"""Asking for recorded verdicts, and writing the answers for a terminal, a pull request or a test report."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from ope.errors import require
from ope.flows.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, Exit, LastDay
from ope.formatting import ABSENT, figure, one_line, to_json
from ope.result import Outcome
from ope.tasks.report import wording
from ope.tasks.tracking.markdown import escaped

if TYPE_CHECKING:
    from ope.flows.gate import Answer
    from ope.tasks.state.run_record import VerdictRecord

commands = typer.Typer()

_EXITS = {"launch": Exit.DONE, "hold": Exit.HOLD, "reject": Exit.REJECT, "invalid": Exit.INVALID, None: Exit.NO_VERDICT}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"


@commands.command()
def gate(
    candidate: Annotated[str | None, typer.Argument(help="A candidate, or a family for its best member.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every candidate. Exits 0 if at least one may launch.")] = False,
    form: Annotated[
        Format, typer.Option("--format", help="Markdown suits a pull request's comment, and JUnit a test report.")
    ] = Format.TEXT,
    config: ConfigPath = DEFAULT_CONFIG,
    date: LastDay = None,
    as_json: AsJson = False,
) -> None:
    """Exit with the recorded verdict: 0 launch, 3 hold, 4 reject, 5 invalid, 6 none that is current."""
    from ope.flows.gate import ask, ask_all, best
    from ope.tasks.config import load_config

    require(every == (candidate is None), "Give either a candidate's name or --all.")
    require(not as_json or form in (Format.TEXT, Format.JSON), f"Give either --json or --format {form}.")
    settings, day, now = load_config(config), date.date() if date else None, datetime.now(UTC)
    answers = ask_all(settings, day, now) if candidate is None else [ask(settings, candidate, day, now)]
    code = _EXITS[best(answers).verdict]
    if as_json or form is Format.JSON:
        documents = {answer.candidate: answer.to_dict() | {"exit": _EXITS[answer.verdict]} for answer in answers}
        print(to_json({"candidates": documents, "exit": code} if every else documents.popitem()[1]))
    elif form is Format.MARKDOWN:
        print(_markdown(settings.name, answers))
    elif form is Format.JUNIT:
        print(_junit(settings.name, answers))
    else:
        print("\n".join(f"{_title(answer)}: " + "\n  ".join(_lines(answer)) for answer in answers))
    for warning in _warnings(answers):
        print(f"warning: {warning}", file=sys.stderr)
    raise typer.Exit(code)


def _label(answer: Answer) -> str:
    return (answer.verdict or "no verdict").upper()


def _title(answer: Answer) -> str:
    return f"{_label(answer)} {one_line(answer.candidate)}" + (
        f", window ending {answer.date}" if answer.record else ""
    )


def _lines(answer: Answer) -> list[str]:
    record, lines = answer.record, list(wording.finding_lines(answer.reasons))
    if record and record.headline:  # The first release stored none.
        lines = wording.explained(record.headline, record.verdict, answer.reasons)
        lines += wording.assumed(record.verdict, record.assumptions)
    if answer.model_uri:
        lines.append(f"Model: {answer.model_uri}")
    return [one_line(line) for line in dict.fromkeys(lines)]


def _warnings(answers: Sequence[Answer]) -> list[str]:
    return list(dict.fromkeys(one_line(warning.message) for answer in answers for warning in answer.warnings))


def _lift_and_bounds(record: VerdictRecord) -> tuple[str, str]:
    """As the report gives them."""
    lifts = {key: value for key, value in vars(record.figures).items() if "lift" in key}
    outcome = Outcome() if record.verdict == "invalid" else Outcome(**lifts)
    return wording.change(outcome), wording.bounds(outcome)


def _markdown(study: str, answers: Sequence[Answer]) -> str:
    lines = [
        f"### {escaped(study)}",
        "",
        "| Candidate | Verdict | Window ending | Lift | Bounds | Why |",
        "|---" * 6 + "|",
    ]
    for answer in answers:
        lift, bounds = _lift_and_bounds(answer.record) if answer.record else (ABSENT, ABSENT)
        cells = [escaped(answer.candidate), f"**{_label(answer)}**", str(answer.date or ABSENT), lift, bounds]
        lines.append(f"| {' | '.join(cells)} | {escaped(' '.join(_lines(answer)))} |")
    return "\n\n".join(["\n".join(lines), *(f"Warning: {escaped(warning)}" for warning in _warnings(answers))])


def _junit(study: str, answers: Sequence[Answer]) -> str:
    """A launch passes, a hold or a rejection fails, and anything else is an error."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    def xml_text(text: str) -> str:
        return one_line(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")  # XML cannot hold these.

    suite = SubElement(root := Element("testsuites"), "testsuite", name=xml_text(study), tests=str(len(answers)))
    for answer in answers:
        case = SubElement(suite, "testcase", classname=xml_text(study), name=xml_text(answer.candidate))
        lines = list(map(xml_text, [_title(answer), *_lines(answer), *_warnings([answer])]))
        if answer.verdict == "launch":
            outcome = SubElement(case, "system-out")
        else:
            kind = "failure" if answer.verdict in ("hold", "reject") else "error"
            outcome = SubElement(case, kind, type=_label(answer).lower(), message=": ".join(lines[:2]))
        outcome.text = "\n".join(lines)
    for kind in ("failure", "error"):
        suite.set(f"{kind}s", str(len(suite.findall(f"testcase/{kind}"))))
    indent(root)
    return str(tostring(root, encoding="us-ascii", xml_declaration=True), "ascii")


@commands.command()
def history(
    candidate: Annotated[str | None, typer.Argument(help="Only this candidate or family.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """List past verdicts, oldest first."""
    from ope.flows.history import past_verdicts, row
    from ope.result import plain
    from ope.tasks.config import load_config

    nights = past_verdicts(load_config(config))
    nights = [(name, record) for name, record in nights if candidate is None or f"{name}/".startswith(f"{candidate}/")]
    if as_json:
        print(to_json({"nights": plain([row(name, record) for name, record in nights])}))
    elif not nights:
        print(f"No verdict is recorded{f' for {one_line(candidate)}' if candidate else ''}. `ope run` records one.")
    else:
        several_logs = len({record.origin for _, record in nights} - {""}) > 1
        print(f"{'Date':<12}{'Verdict':<9}{'Lift':>10}  {'Bounds':<24}{'ESS':>11}  Candidate")
        for name, record in nights:
            (lift, bounds), ess = _lift_and_bounds(record), figure(record.figures.ess)
            label = one_line(f"{name} ({record.origin})" if several_logs and record.origin else name)
            print(f"{record.date}  {record.verdict:<9}{lift:>10}  {bounds:<24}{ess:>11}  {label}")
