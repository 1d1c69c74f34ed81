"""The report's tables, as rows of cells by heading. One template draws them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ope.errors import Check
from ope.formatting import ABSENT, figure, interval, percent
from ope.inference.ab_tests import LiftInterval, judgement
from ope.result import CandidateResult, Estimate, ModelQuality, Outcome, Result, Segment
from ope.tasks.report import view, wording

_MOST_STEPS = 40


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # a smaller line below
    tone: str = ""  # a verdict, a severity, "good" or "bad", which makes the text a coloured label
    anchor: str = ""  # the id of the part of the page that it links to


Row = Mapping[str, str | Cell]  # The first cell names its row.
Rows = Iterator[Row]


def filled(rows: Iterable[Row]) -> list[dict[str, Cell]]:
    """The rows, less the columns with nothing in them."""
    cells = [{heading: Cell(cell) if isinstance(cell, str) else cell for heading, cell in row.items()} for row in rows]
    kept = {heading for row in cells for heading, cell in row.items() if cell.text not in ("", ABSENT)}
    return [{heading: cell for heading, cell in row.items() if heading in kept} for row in cells]


def overview(result: Result) -> Rows:
    """A line for each candidate, which links to its card."""
    for number, (name, candidate) in enumerate(view.listed(result).items(), 1):
        yield {
            "Candidate": Cell(name, anchor=f"candidate-{number}"),
            "Verdict": Cell(view.standing(result, name), tone=view.standing(result, name)),
            "Change": wording.change(candidate),
            "Could be": wording.bounds(candidate),
            "Why": wording.short_reason(result, name),
        }


def metrics(result: Result, candidate: CandidateResult) -> Rows:
    """Each metric against its limit, and then whatever else holds the candidate."""
    if not candidate.estimates or view.is_invalid(candidate) or view.is_incumbent(candidate):
        return
    for name, outcome in view.outcomes(result, candidate).items():
        # The first release stored neither the threshold nor the later metrics' directions.
        directed = outcome is candidate or result.min_ess is not None
        better, side = ("higher is better", "above") if outcome.goal == "maximize" else ("lower is better", "below")
        before, after = wording.before_and_after(outcome)
        row: Row = {
            "Metric": Cell(wording.metric(result, name, outcome), better if directed else ""),
            _to_beat(result): before,
            "Candidate": after,
            "Change": wording.change(outcome),
            "Could be": wording.bounds(outcome),
            "Must be": f"{side} {wording.limit(outcome)}" if outcome.status else "",
            "Result": _status(outcome),
        }
        if not view.has_limits(outcome) or outcome is candidate or outcome.margin is not None:
            yield row
        if view.has_limits(outcome):
            ends = (outcome.gate_lower, outcome.gate_upper)
            could_be = " to ".join(wording.level(outcome, end) for end in ends if end is not None)
            metric = Cell(wording.metric(result, name, outcome), "against its own limit")
            yield {**row, "Metric": metric, "Change": "", "Could be": could_be, "Must be": wording.limits(outcome)}
    reasons = candidate.reasons if candidate.verdict == "hold" else []
    for doubt in dict.fromkeys(wording.doubt(each) for each in reasons if each.check not in ("lift", "guardrail")):
        yield dict.fromkeys(row, "") | {"Metric": doubt, "Result": Cell("holds it", tone="hold")}


def family(result: Result, members: view.CandidateResults) -> Rows:
    for name, member in members.items():
        yield {
            str(member.knob).capitalize(): Cell(figure(member.setting), name),
            "Verdict": Cell(member.verdict, "the best" if name in result.best.values() else "", member.verdict),
            "Change": _change(view.Change.of(member)),
            "ESS": figure(member.ess, digits=3),
            "Why": wording.short_reason(result, name),
        }


def head_to_head(result: Result, name: str) -> Rows:
    leads = {1: Cell("better", tone="good"), -1: Cell("worse", tone="bad"), 0: Cell("the logs cannot tell")}
    for rival, pair in view.rivals(result, name).items():
        gap = view.Change.over(view.value_to_beat(result.candidates[name]), pair.difference, pair.lower, pair.upper)
        yield {"Against": rival, "Difference": _change(gap), "It is": leads[view.lead(result, pair)]}


def support(result: Result) -> Rows:
    for name, each in view.estimated(result).items():
        largest_user = f"the largest has {percent(each.largest_user_share, digits=2)}"
        shown = Outcome() if view.is_invalid(each) else each
        yield {
            "Candidate": name,
            "Value": Cell(figure(shown.value), interval(shown.lower, shown.upper)),
            "Lift": Cell(figure(shown.lift, "+"), interval(shown.lift_lower, shown.lift_upper, "+")),
            "ESS": Cell(figure(each.ess, digits=3), f"{percent(each.ess_fraction, digits=2)} of {result.unit}s"),
            "Mean weight": figure(each.mean_weight, digits=3),
            "Unsupported": percent(each.unsupported),
            "Effective users": Cell(figure(each.effective_users, digits=3), largest_user),
        }


def steps(result: Result, candidate: CandidateResult) -> Rows:
    """The first steps, and the one at which the sample runs out."""
    run_out, reaching = view.step_run_out(result, candidate), dict(enumerate(candidate.units_by_step, 1))
    word = wording.step_word(result).capitalize()
    for step, ess in enumerate(candidate.ess_by_step, 1):
        if step <= _MOST_STEPS or step == run_out:
            size = figure(ess, digits=3)
            yield {
                word: f"{word} {step:,}",
                f"{result.unit.capitalize()}s that reach it": figure(reaching.get(step)),
                "ESS": Cell(size, "runs out here", "hold") if step == run_out else size,
            }


def segments(result: Result, candidate: CandidateResult) -> Rows:
    for each in candidate.segments:
        yield {
            "Segment": f"{each.column} = {each.segment}",
            f"{result.unit.capitalize()}s": f"{each.rows:,}",
            "ESS": figure(each.ess, digits=3),
            _to_beat(result): wording.level(candidate, view.value_to_beat(candidate, each)),
            "Candidate": wording.level(candidate, each.value),
            "Change": _segment_change(candidate, each),
            "Result": Cell("harmed", tone="bad") if each.harmed else "",
        }


def risk(result: Result) -> Rows:
    for name, candidate in view.valued(result).items():
        for each in candidate.risk:
            yield {
                "Candidate": Cell(name, f"the worst {percent(each.level)}"),
                "Quantile": figure(each.quantile),
                "Production's quantile": figure(each.logged_quantile),
                "Mean": _estimate(each.cvar, each.cvar_stderr),
                "Production's mean": figure(each.logged_cvar),
                "Tail ESS": figure(each.tail_ess, digits=3),
            }


def estimates(candidate: CandidateResult) -> Rows:
    for swept in candidate.sweep:
        at_cap = (each for each in candidate.estimates if each.cap == swept.cap)
        quantile = f"quantile {swept.quantile}" if swept.quantile else ""
        yield {
            "Cap": Cell("No cap" if swept.cap is None else f"Cap {figure(swept.cap)}", quantile),
            "Clipped": percent(swept.rows_clipped),
            "Weight lost": percent(swept.weight_lost),
            **{each.estimator: _if_possible(each) for each in at_cap},
        }


def variants(candidate: CandidateResult) -> Rows:
    for each in candidate.variants:
        yield {
            "Estimator": each.estimator,
            "Parameter": figure(each.parameter),
            "Value": _estimate(each.value, each.stderr, each.chosen_by),
            "ESS": figure(each.ess, digits=3),
            "Mean weight": figure(each.mean_weight),
        }


def loggers(result: Result, candidate: CandidateResult) -> Rows:
    for each in candidate.loggers:
        yield {
            "Logger": each.logger,
            f"{result.unit.capitalize()}s": f"{each.rows:,}",
            "ESS": figure(each.ess, digits=3),
            "Mean weight": figure(each.mean_weight),
            "Its own value": figure(each.logged_value),
            "The candidate's": _estimate(each.value, each.stderr),
        }


def ab_tests(tests: Sequence[view.ABTest]) -> Rows:
    def lift(side: LiftInterval) -> Cell:
        return Cell(figure(side.lift, "+"), interval(side.lift_lower, side.lift_upper, "+"))

    for each in tests:
        yield {
            "Candidate": Cell(each.candidate, each.date),
            "Verdict then": Cell(each.verdict, tone=each.verdict),
            "Predicted lift": lift(each.predicted),
            "Observed lift": lift(each.observed),
            "Reading": Cell(judgement(each.predicted, each.observed), each.note),
        }


def counts(result: Result) -> Rows:
    """The logs' rows, and those of any candidate that was evaluated on fewer."""
    own = [(name, each.counts) for name, each in view.listed(result).items() if wording.left_out(each.counts)]
    for name, rows in [("The logs", result.counts), *own]:
        yield {
            "Rows": name,
            "Read": f"{rows.get('read', 0):,}",
            "Left out": wording.left_out(rows) or "none",
            "Evaluated": f"{rows.get('evaluated', 0):,}",
        }


def checks(result: Result, passed: bool) -> Rows:
    for check in view.checks(result):
        if bool(check.passed) == passed:
            yield {
                "Check": Cell(
                    wording.check_name(result, check.check), f"column {check.column}" if check.column else ""
                ),
                "On": check.candidate or "the logs",
                "Observed": _observed(check),
                "Required": _required(check),
                "Result": Cell("passed", tone="good") if passed else Cell(check.severity, tone=check.severity),
            }


def models(quality: ModelQuality) -> Rows:
    for model, figures in (("reward", quality.get("reward")), ("propensity", quality.get("propensity"))):
        scored = f"the {model} model, on rows that it had not seen"
        for name, value in (figures or {}).items():
            if isinstance(value, int | float):
                yield {"Figure": Cell(wording.words(name), scored), "Value": figure(value)}
    for each in quality["propensity"]["calibration"] if "propensity" in quality else ():
        taken = f"taken {percent(each['observed'])} of {each['pairs']:,} times"
        yield {"Figure": f"actions given {percent(each['predicted'])} on average", "Value": taken}
    for position, seen in enumerate(quality["examination"]["by_position"] if "examination" in quality else (), 1):
        yield {"Figure": f"examination of position {position}", "Value": figure(seen, digits=3)}


def _to_beat(result: Result) -> str:
    return "Incumbent" if result.incumbent else "Production"


def _status(outcome: Outcome) -> Cell:
    if outcome.status == "pass" and outcome.margin is not None and wording.is_worse(outcome):
        return Cell("pass", "worse, within the margin", "warning")
    if outcome.status == "open":
        return Cell("not settled", tone="hold")
    return Cell(outcome.status, tone="good" if outcome.status == "pass" else "bad") if outcome.status else Cell("")


def _change(change: view.Change) -> Cell:
    return Cell(change.text(change.estimate), change.bounds)


def _segment_change(candidate: CandidateResult, segment: Segment) -> Cell:
    to_beat = view.value_to_beat(candidate, segment)
    change = view.Change.over(to_beat, segment.lift, segment.lift_lower, segment.lift_upper)
    if candidate.rate and change.relative and change.lower is not None:
        change = replace(change, lower=max(change.lower, -1))
    return Cell("too few to tell") if change.bounds == view.ANYTHING else _change(change)


def _observed(check: Check) -> Cell:
    """The figure that was judged. Where a check allows for chance, that is a limit on the figure that was measured."""
    if check.measured is None or figure(check.measured) == figure(check.observed):
        return Cell(figure(check.observed))
    side = "up to" if check.observed > check.measured else "down to"
    return Cell(f"{side} {figure(check.observed)}", f"allowing for chance; measured {figure(check.measured)}")


def _estimate(value: float | None, stderr: float | None, chosen_by: Sequence[str] = ()) -> Cell:
    note = "" if stderr is None else f"± {figure(stderr, digits=2)}"
    return Cell(figure(value), f"{note}, chosen by {', '.join(chosen_by)}" if chosen_by else note)


def _if_possible(estimate: Estimate) -> Cell:
    if estimate.possible:
        return _estimate(estimate.value, estimate.stderr, estimate.chosen_by)
    return Cell("Out of range", f"the formula gives {figure(estimate.value)}")


def _required(check: Check) -> str:
    if check.low is None:
        return f"at most {figure(check.high)}" if check.high else figure(check.high)
    return f"at least {figure(check.low)}" if check.high is None else interval(check.low, check.high)
