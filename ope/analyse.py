"""From the summaries of a window's days to the result: check, estimate, compare and decide."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ope import diagnostics
from ope.data.profile import EVALUATED
from ope.diagnostics import breakdowns
from ope.diagnostics.direct_method import with_fair_dm
from ope.diagnostics.sweep import impossible_estimates, sweep
from ope.errors import Check
from ope.estimators.linearised import Tangent
from ope.gate import states
from ope.gate.assumptions import assumptions
from ope.gate.checks import Judge, window_checks, within_bounds
from ope.gate.verdict import Decision, decide
from ope.gate.window import WindowAnalysis
from ope.inference.interval import ALPHA
from ope.result import CandidateResult, DayFigures, Figures, ModelQuality, Result, Segment


@np.errstate(all="ignore")
def checks_of(window: WindowAnalysis, all_read: bool = True) -> list[Check]:
    """The checks on the window's rows. A file that could not be read explains a lack of rows by itself."""
    checks = [check for check in window_checks(window) if all_read or check.check != "rows"]
    return states.with_checks(checks, window)


def judged(checks: Sequence[Check], judge: Judge = within_bounds) -> list[Check]:
    return [replace(check, passed=passed) for check, passed in zip(checks, judge(checks), strict=True)]


@np.errstate(all="ignore")
def result_of(window: WindowAnalysis, models: ModelQuality | None = None) -> Result:
    """From a window with all its checks judged. `models` says how well any fitted models predicted."""
    study, checks = window.study, window.checks
    failed = {
        name: [check for check in checks if not check.passed and check.candidate in (None, name)]
        for name in study.candidates
    }
    usable = [name for name in study.candidates if _has_figures(window, name, failed[name])]
    sound = [name for name in usable if not any(check.severity == "invalid" for check in failed[name])]
    candidates = {
        name: _candidate(window, name, decide(window, name, failed[name], sound), failed[name], name in usable)
        for name in study.candidates
    }
    logged = window.whole.logged
    observed, metric = logged.rewards.get(study.deciding), study.rewards[study.deciding].metric
    return Result(
        name=study.name,
        unit=study.logs.unit,
        reward=study.deciding,
        goal=study.rewards[study.deciding].goal,
        rows=logged.profile.counts.get(EVALUATED, 0),
        logged_value=Tangent.of(metric, observed.means).value if observed else None,
        candidates=candidates,
        incumbent=study.gate.incumbent,
        baseline=study.gate.baseline,
        min_ess=study.gate.min_ess,
        best=_best_members(candidates),
        comparisons=[window.compare(first, second, ALPHA / 2) for first, second in combinations(usable, 2)],
        counts=logged.profile.counts,
        notes=logged.notes,
        checks=list(checks),
        models=models or {},
    )


def _has_figures(window: WindowAnalysis, name: str, failed: Sequence[Check]) -> bool:
    """If rows broke a rule, figures from the remaining rows would mislead."""
    is_broken = any(check.severity == "invalid" and check.kind != "audit" for check in failed)
    return bool(window.analyses(name)) and not is_broken and not window.lacks_incumbent(name)


def _segments(window: WindowAnalysis, name: str) -> list[Segment]:
    analysis, incumbent = window.analyses(name)[0], window.study.gate.incumbent
    own = breakdowns.segments(window.summary(name).segments, analysis)
    if incumbent in (None, name):
        return own
    return breakdowns.against_incumbent(own, _segments(window, str(incumbent)), analysis.reward.sign)


def _days(window: WindowAnalysis, name: str) -> list[DayFigures]:
    analysis, rows = window.analyses(name)[0], [day.profile.counts[EVALUATED] for day in window.dated(name).values()]
    if not rows:
        return []
    return breakdowns.by_day(window.daily_lift(name, analysis), window.daily_terms(name, analysis), rows)


def _as_the_incumbent(result: CandidateResult) -> CandidateResult:
    """Lifts are against the incumbent, so its own are 0."""

    def level(outcome: Figures) -> dict[str, Any]:
        lifts = {name: 0.0 for name, figure in vars(outcome).items() if "lift" in name and figure is not None}
        return lifts | {"incumbent_value": vars(outcome)["value"], "status": None, "margin": None}

    rewards = {name: replace(outcome, **level(outcome)) for name, outcome in result.rewards.items()}
    segments = [replace(each, lift=0.0, lift_lower=0.0, lift_upper=0.0, harmed=False) for each in result.segments]
    days = [replace(each, lift=0.0, lift_stderr=0.0) for each in result.days]
    return replace(
        replace(result, **level(result)), detectable_lift=None, rewards=rewards, segments=segments, days=days
    )


def _best_members(candidates: dict[str, CandidateResult]) -> dict[str, str]:
    """For each family, the member that may launch whose gain is surest to be large."""
    launches = [name for name in candidates if candidates[name].verdict == "launch"]
    launches.sort(key=lambda name: candidates[name].assured_gain)
    return {family: name for name in launches if (family := candidates[name].family)}


def _candidate(
    window: WindowAnalysis, name: str, decision: Decision, failed: Sequence[Check], usable: bool
) -> CandidateResult:
    summary, settings = window.summary(name), window.study.candidates[name]
    result = CandidateResult(
        verdict=decision.verdict,
        reasons=decision.reasons,
        warnings=[check.finding for check in failed if check.severity == "warning"],
        more_days=decision.more_days,
        counts=summary.profile.counts,
        goal=window.study.rewards[window.study.deciding].goal,
        family=settings.family,
        knob=settings.knob,
        setting=float(getattr(settings, settings.knob)) if settings.knob else None,
    )
    if not usable:
        return result
    analysis, *later = window.analyses(name)
    terms, tails, (estimates, caps) = analysis.uncapped, analysis.summary.tails, sweep(analysis)
    steps, users = analysis.summary.steps, window.whole.logged.users
    result = replace(
        result,
        **vars(analysis.outcome),
        warnings=[*result.warnings, *impossible_estimates(estimates, analysis)],
        assumptions=assumptions(window, name),
        detectable_lift=analysis.reward.sign * analysis.lift.detectable(),
        unsupported=analysis.unsupported,
        effective_users=users.effective if users else None,
        largest_user_share=users.largest_share if users else None,
        ess=analysis.ess,
        ess_fraction=analysis.ess / terms.count[0],
        mean_weight=analysis.mean_weight,
        max_weight=np.exp(tails.log_max_weight),
        max_weight_share=analysis.largest_share,
        negligible_share=tails.negligible / terms.count[0],
        negative_share=analysis.summary.negative / terms.count[0],
        pareto_k=tails.pareto_k,
        estimates=estimates,
        sweep=caps,
        rewards={other.reward_name: other.outcome for other in later},
        segments=_segments(window, name),
        days=_days(window, name),
        ess_by_step=analysis.ess_by_step,
        units_by_step=[int(units) for units in steps.reached] if steps else [],
        weight_histogram=breakdowns.weight_histogram(analysis),
        largest_shares=breakdowns.largest_shares(analysis),
    )
    result = states.report(diagnostics.report(result, summary.extras, analysis, name), window, name)
    if name == window.study.gate.incumbent:
        result = _as_the_incumbent(result)
    if window.study.models.reward:
        return with_fair_dm(result, name, window.checks, bool(window.study.logs.episode))
    return result
