"""What the gate says about state weights: the check of their assumption, why they hold, and their estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ope.errors import Check, Finding
from ope.formatting import figure, percent
from ope.gate import wording
from ope.gate.advice import HoldReason, unproven_lift
from ope.gate.window import WindowAnalysis
from ope.inference.analysis import RewardAnalysis
from ope.inference.markov import MarkovAnalysis
from ope.result import CandidateResult, Variant

_CLUES = {
    "previous": "the previous action",
    "earlier": "the episode's earlier actions",
    "step": "the step's number",
    "stayed": "the previous state",
}


def with_checks(checks: Sequence[Check], window: WindowAnalysis) -> list[Check]:
    """The window's checks, and those of the state. Where state weights decide, support concerns them alone."""
    weighed = [check.candidate for check in checks if check.check == "support" and check.candidate]
    support = {name: window.analyses(name)[0] for name in weighed if window.analyses(name)[0].by_states}
    checks = [
        _support_check(check, support[check.candidate])
        if check.check == "support" and check.candidate in support
        else check
        for check in checks
    ]
    return [*checks, *(check for name in weighed for check in _markov_checks(window, name))]


def _support_check(check: Check, analysis: RewardAnalysis) -> Check:
    mean = analysis.mean_weight
    message = (
        f"Over the steps that this candidate would take, the mean ratio is {mean:.3g}, where full support gives 1: "
        "production never takes some of its actions."
    )
    observed = min(mean, 1 - (analysis.unsupported or 0)) if analysis.support_missing else 1.0
    return replace(check, observed=observed, measured=mean, message=message)


def _markov_checks(window: WindowAnalysis, name: str) -> Iterator[Check]:
    """If the state is Markov, nothing that came before it predicts what follows."""
    judged = [analysis for analysis in window.by_states(name) if analysis.has_a_say]
    if not judged:
        return
    strength, clue, reward = max((size, clue, each.reward_name) for each in judged for clue, size in each.clues.items())
    logs = window.study.logs
    outcome = "It is judged by whole episodes instead" if "markov" in logs.assume else "Ignore state_ips"
    missing = "the step, if time matters, and whatever else" if clue == "step" else "whatever else"
    yield Check(
        check="markov",
        column=logs.markov_state,
        candidate=name,
        kind="support",
        severity="warning",
        observed=strength,
        high=1,
        message=f"{logs.markov_state!r} hides something: in the same state, what {name} goes on to earn in {reward} "
        f"still depends on {_CLUES[clue]}. {outcome}.",
        remedy=f"Add to the state {missing} the environment or the candidate reacts to.",
    )


def obstacle(analysis: RewardAnalysis, message: str) -> HoldReason | None:
    """For a lift that state weights would prove but for one of their own allowances."""
    if not (isinstance(analysis, MarkovAnalysis) and analysis.ess and analysis.tightest.is_on_lift):
        return None
    requirement, gap, state = analysis.tightest, analysis.lift.gap, analysis.study.logs.markov_state
    if requirement.clearance(1) + gap.charge > 0 and gap.charge > gap.estimate.stderr:
        message += (
            f" The candidate would take {percent(analysis.states.thin_share)} of its steps in states that the logs "
            f"seldom show, and the bounds allow {wording.amount(analysis, gap.charge)} for those."
        )
        shortcut = f"To need fewer, merge values of {state!r} that have the same future."
        return replace(unproven_lift(analysis, "thin_states", message), shortcut=shortcut)
    if_supported = replace(requirement, figure=replace(analysis.lift, gap=replace(gap, lost={})))
    if not (analysis.known or analysis.support_missing) and if_supported.clearance(1) > 0:
        message += " The obstacle is that production may never take some of the candidate's actions."
        shortcut = "To need fewer, give both policies' probabilities of every action, or declare exploration_floor."
        return replace(unproven_lift(analysis, "lift", message), shortcut=shortcut)
    return None


def report(result: CandidateResult, window: WindowAnalysis, name: str) -> CandidateResult:
    """The result, with the estimate of state weights and the part that they play."""
    if not window.by_states(name):
        return result
    analysis, logs = window.by_states(name)[0], window.study.logs
    estimate = analysis.figures.candidate
    variant = Variant(
        estimator="state_ips",
        value=analysis.within_possible(estimate.value) if analysis.ess else None,
        stderr=estimate.stderr,
        ess=analysis.ess,
        mean_weight=analysis.mean_weight,
    )
    warnings = [each for each in result.warnings if each.check != "markov" or each not in result.reasons]
    if window.analyses(name)[0].by_states:
        # The table of estimators is of whole paths, whose troubles are the very reason for state weights.
        warnings = [each for each in warnings if each.check not in ("impossible_estimate", "overflow")]
        if logs.segments:
            message = "Segments are weighted by whole episodes, not by states, so their bounds may be far wider."
            warnings.append(Finding("segments", message))
    elif analysis.ess and window.passed(name, "markov"):
        message = f"State weights put the value of {name} at {figure(variant.value)}, but do not decide"
        if "markov" in logs.assume:
            message += f", since they cannot compare it with the incumbent, {window.study.gate.incumbent}."
            remedy = "The incumbent must pass the check of the state too, and have the same rows."
        else:
            message += f": they assume that {logs.markov_state!r} holds all that the past says about the future."
            remedy = 'If that is true, add "markov" to the list logs.assume.'
        warnings.append(Finding("markov_state", message, remedy))
    return replace(result, variants=[*result.variants, variant], warnings=warnings)
