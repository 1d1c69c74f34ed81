"""The one place in which a candidate gets its verdict, and the reasons for it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, nan

from ope.config.study import Study
from ope.errors import Check, Finding
from ope.formatting import figure, percent
from ope.gate import states, wording
from ope.gate.advice import HoldReason, advise, unproven_lift
from ope.gate.assumptions import needed_by_the_weights
from ope.gate.changes import changes
from ope.gate.training import no_rows_left
from ope.gate.window import WindowAnalysis
from ope.inference.analysis import RewardAnalysis
from ope.inference.ranges import end_of
from ope.inference.requirements import Requirement
from ope.result import Verdict
from ope.thresholds import NEGLIGIBLE
from ope.weights.continuous import max_slope


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reasons: list[Finding]
    more_days: int | None = None


def decide(window: WindowAnalysis, name: str, failed: Sequence[Check], sound: Collection[str]) -> Decision:
    """`failed` are the failed checks that concern the candidate, and `sound` the candidates that are not invalid."""
    doubts = [check.finding for check in failed if check.severity == "hold"]
    if invalid := [check.finding for check in failed if check.severity == "invalid"]:
        return Decision("invalid", invalid + doubts)  # A doubt, such as undeclared slates, may be the cause.
    if unfit := list(_incumbent_doubts(window, name, sound)):
        return Decision("hold", [*unfit, *doubts])
    if not window.analyses(name):
        return Decision("hold", [*doubts, *no_rows_left(window, name)])

    judged = window.judged(name)
    doubts += _undeclared(window, name)
    if any(check.kind == "audit" and check.severity == "hold" for check in failed):
        return Decision("hold", doubts)  # The figures are in doubt, and so is any plan for more of the same logs.
    if worse := [analysis for analysis in judged if analysis.status == "fail"]:
        doubts += _never_logged(failed)
        changed = [changes(window, name, analysis) for analysis in worse]
        if all(changed):
            doubts += changed[0]
        return Decision("hold", doubts) if doubts else Decision("reject", list(_missed(worse)))

    reasons = [*_too_few(judged[0]), *_unproven(window, name, judged), *_against_baseline(window, name, sound)]
    if reasons:
        doubts += (check.finding for check in failed if check.check == "markov")
        advice, more_days = advise(reasons, window, name)
        return Decision("hold", [*doubts, *advice], more_days)

    doubts += (doubt for analysis in judged for doubt in changes(window, name, analysis))
    return Decision("hold", doubts) if doubts else Decision("launch", list(_met(judged)))


def _check(analysis: RewardAnalysis, requirement: Requirement) -> str:
    return "lift" if analysis.reward_name == analysis.study.deciding and requirement.is_on_lift else "guardrail"


def _met(judged: Sequence[RewardAnalysis]) -> Iterator[Finding]:
    for analysis in judged:
        for requirement in analysis.requirements:
            limit = ""
            if not requirement.is_on_lift:
                limit = f", within the limit of {wording.level(analysis, requirement.threshold)}"
            elif requirement.clearance(1) < analysis.margin:
                limit = f", within the margin of {wording.amount(analysis, analysis.margin)}"
            message = f"{analysis.reward_name} {wording.proven(analysis, requirement, 1)}{limit}."
            yield Finding(_check(analysis, requirement), message)


def _missed(worse: Sequence[RewardAnalysis]) -> Iterator[Finding]:
    for analysis in worse:
        for requirement in analysis.requirements:
            if requirement.clearance(-1) < 0:
                shown, needed = wording.proven(analysis, requirement, -1), wording.needed(analysis, requirement)
                message = f"{analysis.reward_name} {shown}; a launch needs {needed}."
                yield Finding(_check(analysis, requirement), message, "Do not launch it.")


def _incumbent_doubts(window: WindowAnalysis, name: str, sound: Collection[str]) -> Iterator[Finding]:
    """What keeps the incumbent from being a yardstick for this candidate."""
    incumbent = window.study.gate.incumbent
    if incumbent == name:
        message = f"{name} is the incumbent: it stands for today's policy, and the other candidates must beat it."
        yield Finding("incumbent", message)
    elif incumbent and (window.lacks_incumbent(name) or not _is_trusted(window, incumbent, sound)):
        message = f"It cannot be compared with the incumbent, {incumbent}, whose own figures cannot be trusted."
        yield Finding("incumbent", message, f"See the reasons under {incumbent}.")


def _is_trusted(window: WindowAnalysis, rival: str, sound: Collection[str]) -> bool:
    """A fault that would hold the policy to beat may make it look worse than it is, and so holds its challengers."""
    is_held = any(check.candidate == rival and check.severity == "hold" and not check.passed for check in window.checks)
    return rival in sound and not is_held and not _has_unknown_bias(window, rival)


def _has_unknown_bias(window: WindowAnalysis, name: str) -> bool:
    return window.study.smoothed(name) and bool(_without_slope(window.study))


def _without_slope(study: Study) -> list[str]:
    return [reward for reward in study.rewards if study.has_a_say(reward) and max_slope(study, reward) is None]


def _undeclared(window: WindowAnalysis, name: str) -> Iterator[Finding]:
    """Weights that rest on an assumption may launch or reject only when the config declares it."""
    logs = window.study.logs
    for assumption, meaning in needed_by_the_weights(window, name).items():
        if assumption not in logs.assume:
            message = f"A verdict would assume that {meaning}, and the config does not declare it."
            yield Finding("assumption", message, f'If that is true, add "{assumption}" to the list logs.assume.')
    if _has_unknown_bias(window, name):
        message = "The figures are for the candidate with the kernel's noise added; without it, its value may differ."
        keys = " and ".join(f"rewards.{reward}.max_slope" for reward in _without_slope(window.study))
        keys = keys if len(window.study.rewards) > 1 else "logs.max_slope"
        remedy = f"Declare {keys}, the most that the mean reward changes per unit of action."
        if logs.episode:
            remedy = 'To decide, give the density of a candidate that adds such noise, with scale = "density".'
        yield Finding("assumption", message, remedy)


def _never_logged(failed: Sequence[Check]) -> Iterator[Finding]:
    """Actions that are spelled or numbered differently on the two sides would make any candidate look bad."""
    for check in failed:
        if check.check == "unlogged_actions" and check.observed > NEGLIGIBLE:  # A large catalogue leaves a little.
            remedy = "Check that both sides spell and number the actions alike. If they do, have production try them."
            yield Finding(check.check, f"It looks worse, but the logs cannot show that. {check.message}", remedy)


def _too_few(analysis: RewardAnalysis) -> Iterator[HoldReason]:
    gate, unit = analysis.study.gate, analysis.study.logs.unit
    ess, units = analysis.ess, float(analysis.uncapped.count[0])
    seen = f"In effect, the estimate rests on {wording.size(ess)} of {units:,.0f} {unit}s"
    shortcut = ""
    if step := analysis.step_that_runs_out(max(gate.min_ess, 1)):
        seen += f", since the weights of long {unit}s multiply: the sample runs out at step {step}"
        shortcut = f"To need fewer, evaluate only the first {step - 1} steps, or discount the later ones."
        if not analysis.study.logs.markov_state:
            shortcut += ' If a discrete state holds all that matters, declare markov_state and assume = ["markov"].'
    if ess == 0:
        message = f"Every weight is 0: no logged {unit} could come from this candidate."
        yield HoldReason("min_ess", message, shortcut=shortcut, unsupported=not step)
    elif ess < gate.min_ess:
        yield HoldReason("min_ess", f"{seen}; a launch needs {gate.min_ess:,g}.", gate.min_ess / ess, shortcut=shortcut)
    if ess < gate.min_ess_fraction * units:
        message = f"{seen}, or {percent(ess / units)}; a launch needs {percent(gate.min_ess_fraction)}."
        remedy = shortcut or "Try a candidate nearer production, or explore more."
        yield HoldReason("min_ess_fraction", message, remedy=remedy)
    if analysis.incumbent and (theirs := analysis.incumbent.ess) < gate.min_ess:
        message = f"The estimate of the incumbent, {gate.incumbent}, rests in effect on {wording.size(theirs)} {unit}s"
        growth = gate.min_ess / theirs if theirs else inf
        yield HoldReason("incumbent", f"{message}; a launch needs {gate.min_ess:,g}.", growth, "Log its actions.")
    if (rewards := analysis.summary.tails.reward_ess) < gate.min_reward_ess:
        message = f"It rests on about {wording.size(rewards)} rewards; a launch needs {gate.min_reward_ess:,g}."
        yield HoldReason("min_reward_ess", message, gate.min_reward_ess / max(rewards, 1))


def _unlimited(analysis: RewardAnalysis) -> Iterator[HoldReason]:
    """A launch has to know the worst that can happen."""
    reward = analysis.reward_name
    or_return = ", or return_range for a whole episode" if analysis.has_returns else ""
    if analysis.needs_range:
        why = "is a cost"
        if analysis.reward.sign == 1:
            why = "can be negative" if analysis.lacks_range(1) else "has an upper limit"
        message = f"{reward} {why}, and its worst value is not known."
        remedy = f"Declare range = [lowest, highest] for {reward}{or_return}."
        yield HoldReason("reward_range", message, remedy=remedy)
    if analysis.needs_horizon:
        message = (
            f"Each step can make {reward} worse, and the candidate may get stuck for longer than the "
            f"{analysis.summary.horizon:,} steps of the longest logged episode."
        )
        remedy = f"Declare logs.horizon, the most steps that any policy can take{or_return}."
        yield HoldReason("horizon", message, remedy=remedy)


def _worst_return(analysis: RewardAnalysis, message: str) -> HoldReason:
    """The gain would be proven, but for returns that are possible and were never seen."""
    sign = analysis.reward.sign
    assert analysis.observed.returns
    possible, seen = (figure(end_of(span, sign)) for span in (analysis.return_range, analysis.observed.returns))
    message += (
        f" The obstacle is the worst possible return, {possible}, where the worst logged is {seen}: a few such "
        "episodes that the logs missed would undo the gain."
    )
    or_states = "" if "markov" in analysis.study.logs.assume else ', or declare markov_state and assume = ["markov"]'
    shortcut = f"To need fewer, narrow return_range for {analysis.reward_name} if that is true{or_states}."
    return replace(unproven_lift(analysis, "return_range", message), shortcut=shortcut)


def _unproven(window: WindowAnalysis, name: str, judged: Sequence[RewardAnalysis]) -> Iterator[HoldReason]:
    for analysis in judged:
        reward = analysis.reward_name
        yield from _unlimited(analysis)
        if analysis.clearance(1) > 0:
            continue
        requirement = analysis.tightest
        subject = f"The lift in {reward}{wording.against(analysis)}" if requirement.is_on_lift else f"Its {reward}"
        message = f"{subject} {wording.extent(analysis, requirement.key)}; "
        message += f"a launch needs {wording.needed(analysis, requirement)}."
        if analysis.incumbent and analysis.incumbent.support_missing:
            message += f" The logs lack some of what {window.study.gate.incumbent} does, which is priced at its best."
        bias = analysis.smoothing_bias
        if bias and (analysis.clearance(1) + bias > 0 or analysis.clearance(-1) - bias < 0):
            message += f" Smoothing may move it by up to {wording.amount(analysis, bias)}, which could account for it."
            yield HoldReason("smoothing_bias", message, remedy="Use a smaller bandwidth.")
            continue
        if obstacle := states.obstacle(analysis, message):
            yield obstacle
            continue
        if analysis.has_returns and analysis.within_seen_returns.clearance(1) > 0:
            yield _worst_return(analysis, message)
            continue
        if (error := analysis.misstated).size:
            message += f" That allows for propensities that may be {error.size:.1%} off. {error.seen}"
        if error.beyond_rounding:
            yield HoldReason(_check(analysis, requirement), message, remedy=error.remedy)
            continue
        looks = window.study.gate.looks or 1
        if looks > 1 and analysis.clearance(1, tail=window.tail(name, looks=1)) > 0:
            message += f" One look, as `ope evaluate` takes, would pass it; but the risk is shared among {looks} looks."
        yield unproven_lift(analysis, _check(analysis, requirement), message)


def _against_baseline(window: WindowAnalysis, name: str, sound: Collection[str]) -> Iterator[HoldReason]:
    baseline, analysis = window.study.gate.baseline, window.analyses(name)[0]
    if baseline is None or baseline == name:
        return
    if not _is_trusted(window, baseline, sound):
        message = f"It cannot be compared with {baseline}, whose own figures cannot be trusted."
        yield HoldReason("baseline", message, remedy=f"See the reasons under {baseline}.")
        return
    gap = window.compare(name, baseline, analysis.tail)
    if gap.difference is None or gap.lower is None or gap.upper is None:
        remedy = f"It takes a day on which both have the same rows; see what is left out here and under {baseline}."
        yield HoldReason("baseline", f"It cannot be compared with {baseline}.", remedy=remedy)
        return
    lead = analysis.reward.sign * gap.difference + analysis.margin
    least, most = sorted(analysis.reward.sign * bound + analysis.margin for bound in (gap.lower, gap.upper))
    if least <= 0:
        lower, upper = (wording.amount(analysis, bound, "+") for bound in (gap.lower, gap.upper))
        may_be_noise = most > 0 and gap.difference != 0
        growth = ((lead - least) / lead) ** 2 if lead > 0 else nan if may_be_noise else inf
        message = f"Its lift over {baseline} lies between {lower} and {upper}."
        yield HoldReason("baseline", message, growth, f"It looks no better than {baseline}.")
