"""The report's tables, as data. One template draws them all, and stacks each row on a narrow screen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ope.errors import Check
from ope.formatting import ABSENT, figure, interval, percent
from ope.inference.ab_tests import Lift, judgement
from ope.result import CandidateResult, Estimate, Outcome, Result, Variant
from ope.tasks.report import view, wording

_STATUSES = {"pass": ("pass", "good"), "fail": ("fail", "bad"), "open": ("not settled", "hold")}
_MOST_STEPS = 40


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # a smaller line below
    tone: str = ""  # a verdict, a severity, "good" or "bad", which makes the text a coloured label


@dataclass(frozen=True)
class Table:
    kind: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # The first cell names its row.


Rows = Iterable[Sequence[str | Cell]]


def table(kind: str, headings: Sequence[str], rows: Rows) -> Table:
    """Columns with nothing in them are left out."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    kept = [at for at in range(len(headings)) if any(row[at].text not in ("", ABSENT) for row in cells)]
    return Table(kind, [headings[at] for at in kept], [[row[at] for at in kept] for row in cells] if kept else [])


def metrics(result: Result, candidate: CandidateResult) -> Table:
    def row(name: str, outcome: Outcome) -> list[str | Cell]:
        # The first release stored neither the threshold nor the later metrics' directions.
        directed = outcome is candidate or result.min_ess is not None
        direction = "higher is better" if outcome.goal == "maximize" else "lower is better"
        limit = f"{'above' if outcome.goal == 'maximize' else 'below'} {wording.limit(outcome)}"
        text, tone = _STATUSES[outcome.status] if outcome.status else ("", "")
        if outcome.status == "pass" and wording.is_worse(outcome):
            status = Cell(text, "worse, within the margin", "warning")
        else:
            status = Cell(text, tone=tone)
        return [
            Cell(wording.metric(result, name, outcome), direction if directed else ""),
            *wording.before_and_after(outcome),
            wording.change(outcome),
            wording.bounds(outcome),
            limit if outcome.status else "",
            status,
        ]

    outcomes = view.outcomes(result, candidate) if candidate.estimates else {}
    headings = ["Metric", "Production", "Candidate", "Change", "Could be", "Must be", "Result"]
    return table("metrics", headings, (row(name, outcome) for name, outcome in outcomes.items()))


def family(result: Result, members: view.Candidates) -> Table:
    rows: Rows = (
        [
            Cell(figure(member.setting), name),
            Cell(member.verdict, "the best" if name in result.best.values() else "", member.verdict),
            Cell(wording.change(member), wording.bounds(member)),
            figure(member.ess, digits=3),
            wording.short_reason(result, name),
        ]
        for name, member in members.items()
    )
    knob = str(next(iter(members.values())).knob).capitalize()
    return table("family", [knob, "Verdict", "Change", "ESS", "Why"], rows)


def head_to_head(result: Result, name: str) -> Table:
    base = result.logged_value
    readings = {1: Cell("better", tone="good"), -1: Cell("worse", tone="bad"), 0: Cell("the logs cannot tell")}
    rows: Rows = (
        [
            rival,
            Cell(wording.difference(pair.difference, base), wording.between(pair.lower, pair.upper, base)),
            readings[view.lead(result, pair)],
        ]
        for rival, pair in view.rivals(result, name).items()
    )
    return table("head-to-head", ["Against", "Difference", "It is"], rows)


def support(result: Result) -> Table:
    rows: Rows = (
        [
            name,
            Cell(figure(one.value), interval(one.lower, one.upper)),
            Cell(figure(one.lift, "+"), interval(one.lift_lower, one.lift_upper, "+")),
            Cell(figure(one.ess, digits=3), f"{percent(one.ess_fraction, digits=2)} of {result.unit}s"),
            figure(one.mean_weight, digits=3),
            percent(one.unsupported),
            _users(one),
        ]
        for name, one in view.estimated(result).items()
    )
    return table(
        "support", ["Candidate", "Value", "Lift", "ESS", "Mean weight", "Unsupported", "Effective users"], rows
    )


def steps(result: Result, candidate: CandidateResult) -> Table:
    """The first steps, and the one at which the sample runs out."""
    run_out, reaching = view.step_run_out(result, candidate), dict(enumerate(candidate.units_by_step, 1))
    rows: Rows = (
        [
            f"Step {step:,}",
            figure(reaching.get(step)),
            Cell(figure(ess, digits=3), "runs out here", "hold") if step == run_out else figure(ess, digits=3),
        ]
        for step, ess in enumerate(candidate.ess_by_step, 1)
        if step <= _MOST_STEPS or step == run_out
    )
    return table("steps", ["Step", f"{_units(result)} that reach it", "ESS"], rows)


def segments(result: Result, candidate: CandidateResult) -> Table:
    rows: Rows = (
        [
            f"{each.column} = {each.segment}",
            f"{each.rows:,}",
            figure(each.ess, digits=3),
            wording.level(candidate, each.logged_value),
            wording.level(candidate, each.value),
            Cell(wording.change(each), wording.bounds(each)),
            Cell("harmed", tone="bad") if each.harmed else "",
        ]
        for each in candidate.segments
    )
    return table("segments", ["Segment", _units(result), "ESS", "Production", "Candidate", "Change", "Result"], rows)


def risk(result: Result) -> Table:
    rows: Rows = (
        [
            Cell(name, f"the worst {percent(each.level)}"),
            figure(each.quantile),
            figure(each.logged_quantile),
            _with_error(each.cvar, each.cvar_stderr),
            figure(each.logged_cvar),
            figure(each.tail_ess, digits=3),
        ]
        for name, candidate in view.estimated(result).items()
        for each in candidate.risk
    )
    headings = ["Candidate", "Quantile", "Production's quantile", "Mean", "Production's mean", "Tail ESS"]
    return table("risk", headings, rows)


def estimates(candidate: CandidateResult) -> Table:
    by_estimator, swept = view.by_estimator(candidate), {each.cap: each for each in candidate.sweep}

    def row(cap: float | None) -> list[str | Cell]:
        sweep = swept.get(cap)
        quantile = f"quantile {sweep.quantile}" if sweep and sweep.quantile else ""
        return [
            Cell("No cap" if cap is None else f"Cap {figure(cap)}", quantile),
            percent(sweep.rows_clipped if sweep else None),
            percent(sweep.weight_lost if sweep else None),
            *(_estimate(by_cap[cap]) if cap in by_cap else "" for by_cap in by_estimator.values()),
        ]

    return table("estimates", ["Cap", "Clipped", "Weight lost", *by_estimator], map(row, view.caps(candidate)))


def variants(candidate: CandidateResult) -> Table:
    rows: Rows = (
        [each.estimator, figure(each.parameter), _estimate(each), figure(each.ess, digits=3), figure(each.mean_weight)]
        for each in candidate.variants
    )
    return table("variants", ["Estimator", "Parameter", "Value", "ESS", "Mean weight"], rows)


def loggers(result: Result, candidate: CandidateResult) -> Table:
    rows: Rows = (
        [
            each.logger,
            f"{each.rows:,}",
            figure(each.ess, digits=3),
            figure(each.mean_weight),
            figure(each.logged_value),
            _with_error(each.value, each.stderr),
        ]
        for each in candidate.loggers
    )
    return table("loggers", ["Logger", _units(result), "ESS", "Mean weight", "Its own value", "The candidate's"], rows)


def launches(records: Sequence[view.ABTest]) -> Table:
    def lift(side: Lift) -> Cell:
        return Cell(figure(side["lift"], "+"), interval(side["lift_lower"], side["lift_upper"], "+"))

    rows: Rows = (
        [
            Cell(each.candidate, each.date),
            Cell(each.verdict, tone=each.verdict),
            lift(each.predicted),
            lift(each.observed),
            Cell(judgement(each.predicted, each.observed), each.note),
        ]
        for each in records
    )
    return table("launches", ["Candidate", "Verdict then", "Predicted lift", "Observed lift", "Reading"], rows)


def counts(result: Result) -> Table:
    """The logs' rows, and those of any candidate that was evaluated on fewer."""
    own = [(name, one.counts) for name, one in view.listed(result).items() if wording.left_out(one.counts)]
    rows: Rows = (
        [name, f"{each.get('read', 0):,}", wording.left_out(each) or "none", f"{each.get('evaluated', 0):,}"]
        for name, each in [("The logs", result.counts), *own]
    )
    return table("counts", ["Rows", "Read", "Left out", "Evaluated"], rows)


def checks(result: Result, passed: bool) -> Table:
    rows: Rows = (
        [
            Cell(wording.words(check.check), f"column {check.column}" if check.column else ""),
            check.candidate or "the logs",
            figure(check.observed if check.measured is None else check.measured),
            _required(check),
            Cell("passed", tone="good") if passed else Cell(check.severity, tone=check.severity),
        ]
        for check in view.checks(result)
        if bool(check.passed) == passed
    )
    return table("checks", ["Check", "On", "Observed", "Required", "Result"], rows)


def model(quality: dict[str, Any]) -> Table:
    rows = [
        [wording.words(name), value if isinstance(value, str) else figure(value)]
        for name, value in quality.items()
        if not isinstance(value, list | dict)
    ]
    for each in quality.get("calibration", ()):
        taken = f"taken {percent(each['observed'])} of {each['pairs']:,} times"
        rows.append([f"actions given {percent(each['predicted'])} on average", taken])
    return table("model", ["Measure", "Value"], rows)


def _units(result: Result) -> str:
    return f"{result.unit.capitalize()}s"


def _users(candidate: CandidateResult) -> Cell:
    if candidate.effective_users is None:
        return Cell("")
    largest = f"the largest has {percent(candidate.largest_user_share, digits=2)}"
    return Cell(figure(candidate.effective_users, digits=3), largest)


def _with_error(value: float | None, stderr: float | None) -> Cell:
    return Cell(figure(value), "" if stderr is None else f"± {figure(stderr, digits=2)}")


def _estimate(estimate: Estimate | Variant) -> Cell:
    cell = _with_error(estimate.value, estimate.stderr)
    return Cell(cell.text, f"{cell.note}, chosen by {', '.join(estimate.chosen_by)}") if estimate.chosen_by else cell


def _required(check: Check) -> Cell:
    note = "" if check.measured is None else "allowing for chance"
    if check.low is None:
        return Cell(f"at most {figure(check.high)}" if check.high else figure(check.high), note)
    return Cell(f"at least {figure(check.low)}" if check.high is None else interval(check.low, check.high), note)
