"""From the summaries of a window's days to the result: validate, estimate, compare and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ope import diagnostics
from ope._base import total
from ope.config.study import Study
from ope.data.profile import EVALUATED
from ope.diagnostics import breakdowns
from ope.diagnostics.sweep import sweep
from ope.errors import Check, Finding
from ope.gate.advice import HoldReason
from ope.gate.assumptions import has_unknown_bias, qualified, widened
from ope.gate.checks import Judge, within_bounds
from ope.gate.verdict import Decision, decide
from ope.gate.window import Window
from ope.inference.interval import ALPHA
from ope.result import CandidateResult, Result
from ope.summarise import Days, DaySummary
from ope.weights.continuous import smoothing_bias


def analyse(
    study: Study, days: Days, checks: Sequence[Check] = (), judge: Judge = within_bounds, all_read: bool = True
) -> Result:
    """`checks` are any that were made outside the rows. `judge` says which of all the checks pass."""
    return result_of(study, days, judged([*checks, *checks_of(study, days, all_read)], judge))


@np.errstate(all="ignore")
def checks_of(study: Study, days: Days, all_read: bool = True) -> list[Check]:
    """The checks on the window's rows. A file that could not be read explains a lack of rows by itself."""
    window = Window(study, days, total(days.values()) or DaySummary())
    return [check for check in window.checks() if all_read or check.check != "rows"]


def judged(checks: Sequence[Check], judge: Judge = within_bounds) -> list[Check]:
    return [replace(check, passed=passed) for check, passed in zip(checks, judge(checks), strict=True)]


@np.errstate(all="ignore")
def result_of(study: Study, days: Days, checks: Sequence[Check]) -> Result:
    """`checks` are all of the window's, already judged."""
    window = Window(study, days, total(days.values()) or DaySummary())
    failed = {
        name: [check for check in checks if not check.passed and check.candidate in (None, name)]
        for name in study.candidates
    }
    usable = [name for name in study.candidates if window.measures(name) and not _broken(failed[name])]
    sound = [name for name in usable if not any(check.severity == "invalid" for check in failed[name])]
    logged, observed = window.whole.logged, window.whole.logged.rewards.get(study.deciding)
    return Result(
        name=study.name,
        unit=study.logs.unit,
        reward=study.deciding,
        goal=study.rewards[study.deciding].goal,
        rows=logged.profile.counts.get(EVALUATED, 0),
        logged_value=observed.total / observed.units if observed else None,
        candidates={name: _candidate(window, name, failed[name], name in usable, sound) for name in study.candidates},
        baseline=study.gate.baseline,
        comparisons=[window.compare(first, second, ALPHA / 2) for first, second in combinations(usable, 2)],
        counts=logged.profile.counts,
        notes=logged.notes,
        checks=list(checks),
    )


def _broken(failed: Sequence[Check]) -> bool:
    """Whether rows broke a rule, so that figures from the remaining rows would mislead."""
    return any(check.severity == "invalid" and check.kind != "audit" for check in failed)


def _against_baseline(window: Window, name: str, sound: list[str]) -> Iterator[HoldReason]:
    baseline, measure = window.study.gate.baseline, window.measures(name)[0]
    if baseline is None or baseline == name:
        return
    if baseline not in sound or has_unknown_bias(window.study, baseline):
        message = f"It cannot be compared with {baseline}, whose own figures cannot be trusted."
        yield HoldReason("baseline", message, remedy=f"See the reasons under {baseline}.")
        return
    found = window.compare(name, baseline, measure.tail)
    if found.difference is None or found.lower is None or found.upper is None:
        remedy = f"It takes a day on which both have the same rows; see what is left out here and under {baseline}."
        yield HoldReason("baseline", f"It cannot be compared with {baseline}.", remedy=remedy)
        return
    sign, allowed = measure.reward.sign, measure.reward.margin or 0
    lead = sign * found.difference + allowed
    least, most = sorted(sign * bound + allowed for bound in (found.lower, found.upper))
    if least <= 0:
        message = f"Its lift over {baseline} lies between {found.lower:+.3g} and {found.upper:+.3g}."
        may_be_noise = most > 0 and found.difference != 0
        growth = ((lead - least) / lead) ** 2 if lead > 0 else np.nan if may_be_noise else np.inf
        yield HoldReason("baseline", message, growth, f"It looks no better than {baseline}.")


def _decide(window: Window, name: str, failed: list[Check], sound: list[str]) -> Decision:
    if invalid := [check.finding for check in failed if check.severity == "invalid"]:
        return Decision("invalid", invalid)
    held = [check.finding for check in failed if check.severity == "hold"]
    if not window.measures(name):
        message = "No row is left to evaluate: the candidate may have been trained on them all."
        return Decision("hold", [*held, Finding("trained_until", message, "Wait for logs after trained_until.")])
    days = sum(day is not None for day in window.by_day(name))
    decision = decide(window.measures(name), days, list(_against_baseline(window, name, sound)))
    loggers = window.evidence(name).extras.loggers
    decision = qualified(decision, window.measures(name), name, len(loggers.labels) if loggers else 1)
    if not held:
        return decision
    return Decision("hold", held + (decision.reasons if decision.verdict == "hold" else []), decision.more_days)


def _candidate(window: Window, name: str, failed: list[Check], usable: bool, sound: list[str]) -> CandidateResult:
    decision, evidence = _decide(window, name, failed, sound), window.evidence(name)
    verdict = CandidateResult(
        verdict=decision.verdict,
        reasons=decision.reasons,
        warnings=[check.finding for check in failed if check.severity == "warning"],
        more_days=decision.more_days,
        counts=evidence.profile.counts,
    )
    if not usable:
        return verdict
    measure, *later = window.measures(name)
    terms, tails, (estimates, caps) = measure.uncapped, measure.summary.tails, sweep(measure)
    dated = {day: found for day, found in window.by_day(name).items() if day}
    result = replace(
        verdict,
        **vars(widened(measure.outcome, window.study, name)),
        ess=terms.ess[0],
        ess_fraction=terms.ess[0] / terms.count[0],
        mean_weight=terms.final_weight.value[0],
        max_weight=np.exp(tails.log_max_weight),
        max_weight_share=measure.largest_share,
        negligible_share=tails.negligible / terms.count[0],
        negative_share=measure.summary.negative / terms.count[0],
        pareto_k=tails.pareto_k,
        estimates=estimates,
        sweep=caps,
        rewards={other.reward_name: widened(other.outcome, window.study, name) for other in later},
        segments=breakdowns.segments(evidence.segments, measure, smoothing_bias(window.study, name)),
        days=breakdowns.by_day(
            {day: dated[day].rewards[measure.reward_name] for day in sorted(dated)},
            {day: dated[day].profile.counts[EVALUATED] for day in dated},
            measure,
        ),
        ess_by_step=breakdowns.ess_by_step(measure),
        weight_histogram=breakdowns.weight_histogram(measure),
        largest_shares=breakdowns.largest_shares(measure),
    )
    return diagnostics.report(result, evidence.extras, measure, name)
