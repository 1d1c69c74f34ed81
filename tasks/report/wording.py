"""A result in plain words. The report, the terminal, notebooks, alerts and MLflow all say it this way.

Every text is a single line, so that users' names and values cannot forge another.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ope.errors import Finding
from ope.formatting import ABSENT, NOISE, counted, figure, one_line, percent
from ope.result import Assumption, CandidateResult, Outcome, Result, Status, Verdict
from ope.tasks.report import view
from ope.tasks.report.view import Change

_SHORT = 32  # characters that MLflow's table shows
_MOST_SEGMENTS = 5
_RUNNER_UP = {
    1: "but loses head to head to {}",
    -1: "and wins head to head against {}",
    0: "and the logs cannot tell it from {}",
}
_SHORT_REASONS = {
    "assumption": "Needs an assumption declared",
    "baseline": "Not shown to beat the baseline",
    "incumbent": "The incumbent cannot be judged",
    "production_changed": "Production changed in the window",
    "horizon": "Needs the episodes' horizon",
    "min_ess": "Too small an effective sample",
    "min_ess_fraction": "Too small an effective share",
    "return_range": "Unseen returns could undo it",
    "min_reward_ess": "Rests on too few rewards",
    "no_rows": "No rows to evaluate",
    "no_rewards": "A day has no rewards",
    "reward_range": "Needs the metric's range",
    "constant_reward": "The metric never varies",
    "lift_changed": "The lift changed in the window",
    "reward_scale": "A day is on another scale",
    "smoothing_bias": "Within the smoothing bias",
    "trained_until": "No rows since its training",
    "unlogged_actions": "Takes actions never logged",
}


class _Why(NamedTuple):
    sentence: str
    short: str


def title(result: Result) -> str:
    name, first = next(iter(view.listed(result).items()))
    return {
        "launch": f"{one_line(name)} is ready to launch",
        "hold": "Nothing is ready to launch",
        "reject": f"Keep {one_line(result.incumbent or 'the production policy')}",
        "invalid": "The data failed validation",
    }[first.verdict]


def scope(result: Result) -> str:
    """What was evaluated, and what production earned on it."""
    text = counted(result.rows, "row")
    if result.date:
        text += f" in the window ending {result.date}"
    if others := left_out(result.counts):
        text += f" (left out: {others})"
    if result.logged_value is not None:
        deciding = next(iter(view.ranked(result).values()))
        text += f". Production's {metric(result, result.reward, deciding)} is {level(deciding, result.logged_value)}"
        if result.incumbent and deciding.incumbent_value is not None:
            text += f". Changes are against {result.incumbent}'s, {level(deciding, deciding.incumbent_value)}"
        text += "; lower is better" if result.goal == "minimize" else ""
    return one_line(f"{text}.")


def policy_to_beat(result: Result) -> str:
    return one_line(result.incumbent or "production")


def headline(result: Result, name: str, *, under_its_name: bool = False) -> str:
    """What the candidate would do, or what stands in its way. It names the candidate, unless a heading does."""
    return one_line(_why(result, result.candidates[name], None if under_its_name else name).sentence)


def short_reason(result: Result, name: str) -> str:
    """The headline in a few words, for a narrow column."""
    text = one_line(_why(result, result.candidates[name], None).short)
    return text if len(text) <= _SHORT else f"{text[: _SHORT - 1]}…"


def summary(result: Result) -> list[str]:
    """What belongs under the title: the leader's headline, and what might tempt a reader to choose otherwise."""
    (leader, first), *others = view.listed(result).items()
    lines = [headline(result, leader)]
    if first.verdict == "launch":
        measured = metric(result, result.reward, first)
        if any(segment.harmed for segment in first.segments):
            lines.append(one_line(f"{leader} harms {measured} in some segments."))
        if runner_up := next((name for name, other in others if other.verdict == "launch"), None):
            lead = view.lead(result, view.rivals(result, leader).get(runner_up))
            lines.append(one_line(f"{runner_up} passes too, {_RUNNER_UP[lead].format(leader)} on {measured}."))
    held_back = {name: other for name, other in others if view.standing(result, name) in ("hold", "reject")}
    tempting = [name for name, other in held_back.items() if _gain(other) > max(_gain(first), 0)]
    return lines + [headline(result, name) for name in tempting[:2]]


def overview(result: Result) -> Iterator[str]:
    """The whole result in a few lines."""
    yield f"{one_line(result.name)}: {scope(result)}"
    for name, candidate in view.listed(result).items():
        first = headline(result, name, under_its_name=True)
        yield f"  {one_line(name)}: {view.standing(result, name)}. {first}"
        if view.standing(result, name) in ("hold", "invalid"):
            yield from (f"    {text}" for each in candidate.reasons if (text := one_line(each.message)) != first)
        yield from (f"    {line}" for line in assumed(candidate.verdict, candidate.assumptions))


def paragraph(result: Result, name: str, said: Iterable[str] = ()) -> list[str]:
    """The lines that follow a candidate's verdict and name, less the messages that were already `said`."""
    candidate = result.candidates[name]
    skipped, warnings = set(said), candidate.warnings
    if candidate.verdict == "invalid":  # Its estimates are not shown, so neither are the warnings about them.
        warnings = [each for each in warnings if any(each == check.finding for check in result.checks)]
    findings = [each for each in candidate.reasons + warnings if each.message not in skipped]
    if view.is_incumbent(candidate):
        findings = [each for each in findings if each.check != view.INCUMBENT]
    lines = explained(headline(result, name, under_its_name=True), candidate.verdict, findings)
    return list(dict.fromkeys([*lines, *asides(result, candidate), *assumed(candidate.verdict, candidate.assumptions)]))


def explained(first: str, verdict: Verdict, findings: Sequence[Finding]) -> list[str]:
    """A headline, and then the findings less what it has just said. For a launch or a reject, that is the lift."""
    repeated = [one_line(each.message) for each in findings if each.check == "lift" and verdict in ("launch", "reject")]
    return [first, *(line for line in finding_lines(findings) if line not in first and line not in repeated)]


def assumed(verdict: Verdict, assumptions: Sequence[Assumption]) -> list[str]:
    """What a launch rests on. What is taken on trust comes first."""
    in_order = sorted(assumptions if verdict == "launch" else (), key=lambda each: each.checked)
    return [one_line(f"{'Checked' if each.checked else 'Assumes'}: {each.sentence}") for each in in_order]


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        yield one_line(finding.message)
        if finding.remedy:
            yield one_line(f"Next: {finding.remedy}")


def asides(result: Result, candidate: CandidateResult) -> Iterator[str]:
    """What a reader should know, though no verdict rests on it."""
    if candidate.family:
        yield family_summary(result, candidate.family)
    if candidate.verdict == "invalid":
        return
    if others := left_out(candidate.counts):
        yield one_line(f"Rows left out for this candidate: {others}.")
    if harmed := [segment for segment in candidate.segments if segment.harmed]:
        named = [
            f"{each.column} = {each.segment} ({_amount(each.lift, view.value_to_beat(candidate, each))})"
            for each in harmed
        ]
        more = f" and {len(named) - _MOST_SEGMENTS} more" if named[_MOST_SEGMENTS:] else ""
        yield one_line(
            f"It harms {metric(result, result.reward, candidate)} where {', '.join(named[:_MOST_SEGMENTS])}{more}."
        )


def step_word(result: Result) -> str:
    return "position" if result.unit == "slate" else "step"


def check_name(result: Result, check: str) -> str:
    return " ".join(step_word(result) if word == "step" else word for word in check.split("_"))


def steps_summary(result: Result, name: str) -> str:
    """The step or position at which the candidate's sample runs out."""
    candidate, word = result.candidates[name], step_word(result)
    steps, step = len(candidate.ess_by_step), view.step_run_out(result, candidate)
    if any(assumption.name == "markov" for assumption in candidate.assumptions):
        return one_line(f"{name}: its verdict rests on state weights, not on the whole episodes that are charted.")
    if step is None:
        # A finished episode keeps its weight, so the sample says nothing of the steps that few episodes reach.
        crowded = sum(units >= (result.min_ess or 0) for units in candidate.units_by_step)
        if candidate.units_by_step and crowded < steps:
            few = f"fewer than {figure(result.min_ess)} {result.unit}s go further"
            return one_line(f"{name}: the sample lasts for {counted(crowded, word)} of {steps:,}, and {few}.")
        return one_line(f"{name}: the sample lasts for all {counted(steps, word)}.")
    text = f"{name}: the sample runs out at {word} {step:,} of {steps:,}"
    if candidate.units_by_step:
        text += f", which is reached by {counted(candidate.units_by_step[step - 1], result.unit)}"
    worth = counted(int(candidate.ess_by_step[step - 1]), result.unit)
    return one_line(f"{text}. There it is worth {worth}, and a launch needs {figure(result.min_ess)}.")


def family_summary(result: Result, family: str) -> str:
    """Which settings may launch, and why the best is the best."""
    members = list(view.families(result)[family].values())
    knob = members[0].knob
    verdicts = "; ".join(
        f"{verdict} at {', '.join(settings)}"
        for verdict in view.VERDICTS
        if (settings := [figure(member.setting) for member in members if member.verdict == verdict])
    )
    if family not in result.best:
        return one_line(f"No {knob} of {family} may launch ({verdicts}).")
    best = result.candidates[result.best[family]]
    text = (
        f"The best {knob} of {family} is {figure(best.setting)}: of those that may launch, it has the best worst case "
        f"for {metric(result, result.reward, best)}, {_worst_case(best)} ({verdicts})."
    )
    boldest = max((member for member in members if not view.is_invalid(member)), key=_gain)
    if _gain(boldest) > _gain(best):
        why = f"its worst case is {_worst_case(boldest)}" if boldest.verdict == "launch" else "it may not launch"
        text += f" At {figure(boldest.setting)} the estimate is better, {change(boldest)}, but {why}."
    return one_line(text)


def _worst_case(outcome: Outcome) -> str:
    lift = Change.of(outcome)
    return lift.text(lift.lower if outcome.goal == "maximize" else lift.upper, digits=3)


def metric(result: Result, name: str, outcome: Outcome) -> str:
    """Such as "click rate" or "revenue per slate"."""
    if outcome.per:
        return f"{words(name)} per {words(outcome.per)}"
    if outcome.rate:
        return words(name) if name.lower().endswith(("rate", "ctr")) else f"{words(name)} rate"
    return f"{words(name)} per {result.unit}"


def level(outcome: Outcome, value: float | None, digits: int = 3) -> str:
    """A value of the outcome's metric."""
    return percent(value, digits=digits) if outcome.rate else figure(value, digits=digits)


def before_and_after(outcome: Outcome) -> tuple[str, str]:
    """The level to beat and the candidate's, with enough digits to tell them apart."""
    before = view.value_to_beat(outcome)
    after = None if before is None or outcome.lift is None or view.is_invalid(outcome) else before + outcome.lift
    pairs = [(level(outcome, before, digits), level(outcome, after, digits)) for digits in range(3, 8)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def change(outcome: Outcome) -> str:
    lift = Change.of(outcome)
    return lift.text(lift.estimate)


def bounds(outcome: Outcome) -> str:
    return Change.of(outcome).bounds


def limit(outcome: Outcome) -> str:
    """The worst change that the metric may show."""
    return _amount(-view.sign(outcome) * (outcome.margin or 0), view.value_to_beat(outcome), digits=3)


def limits(outcome: Outcome) -> str:
    """Those on the value itself, such as "at most 1%"."""
    ends = {"at least": outcome.at_least, "at most": outcome.at_most}
    return " and ".join(f"{side} {level(outcome, end)}" for side, end in ends.items() if end is not None)


def is_worse(outcome: Outcome) -> bool:
    """Whether the estimate is on the wrong side of the policy to beat by more than rounding."""
    return _gain(outcome) < 0


def left_out(counts: Mapping[str, int]) -> str:
    """Such as "12 set aside, 3 filtered", or nothing."""
    return ", ".join(f"{n:,} {words(why)}" for why, n in counts.items() if n and why not in ("read", "evaluated"))


def words(key: str) -> str:
    return key.replace("_", " ")


def _amount(amount: float | None, logged_value: float | None, sign: str = "+", digits: int = 2) -> str:
    scaled = Change.over(logged_value, amount)
    return scaled.text(scaled.estimate, sign, digits)


def _gain(outcome: Outcome) -> float:
    lift = outcome.lift or 0
    return view.sign(outcome) * lift if abs(lift) > NOISE * max(abs(outcome.logged_value or 0), 1) else 0


def _guardrail(candidate: CandidateResult, status: Status) -> str:
    """The first with that status. The first release stored none."""
    return next((name for name, outcome in candidate.rewards.items() if outcome.status == status), "")


def _movement(result: Result, name: str, outcome: Outcome, bound: str) -> str:
    """From what to what, with the bound that the verdict rests on."""
    subject, (before, after) = metric(result, name, outcome), before_and_after(outcome)
    if after in (before, ABSENT):
        return f"{subject} stays at {before} ({bound})"
    verb = "rises" if (outcome.lift or 0) > 0 else "falls"
    whose = f"{result.incumbent}'s " if result.incumbent else ""
    return f"{subject} {verb} from {whose}{before} to {after} ({change(outcome)}, {bound})"


def _opened(name: str | None, clause: str) -> str:
    """A clause about a metric, as the start of a sentence."""
    return f"With {name}, {clause}" if name else clause[:1].upper() + clause[1:]


def _why(result: Result, candidate: CandidateResult, name: str | None) -> _Why:
    if candidate.verdict == "launch":
        return _why_launched(result, candidate, name)
    if candidate.verdict == "reject":
        return _why_rejected(result, candidate, name)
    if view.is_incumbent(candidate) and candidate.verdict == "hold":
        return _why_incumbent(result, candidate, name)
    if candidate.verdict == "hold":
        return _why_held(result, candidate, name)
    short = f"Bad data: {check_name(result, candidate.reasons[0].check)}"
    return _Why(f"{name or 'It'} cannot be judged, because the data failed validation.", short)


def _why_incumbent(result: Result, candidate: CandidateResult, name: str | None) -> _Why:
    earns = f"its {metric(result, result.reward, candidate)} is {level(candidate, candidate.value)}"
    return _Why(f"{name or 'It'} stands for today's policy, which the others must beat: {earns}.", "The policy to beat")


def _why_launched(result: Result, candidate: CandidateResult, name: str | None) -> _Why:
    lift = Change.of(candidate)
    worst = lift.lower if candidate.goal == "maximize" else lift.upper
    if candidate.assured_gain > 0:
        gain = lift.text(abs(worst or 0), sign="")
        bound = f"at least {lift.text(worst)}" if candidate.goal == "maximize" else f"a saving of at least {gain}"
        movement = _opened(name, _movement(result, result.reward, candidate, bound))
        return _Why(f"{movement}.", f"Better by at least {gain}")
    movement = _opened(name, _movement(result, result.reward, candidate, f"at worst {lift.text(worst)}"))
    if is_worse(candidate):
        sentence = f"{movement}: worse than {policy_to_beat(result)}, but within {_margin(candidate)}."
        return _Why(sentence, "Worse, within the margin")
    return _Why(f"{movement}, which is within {_margin(candidate)}.", "Within the margin")


def _why_rejected(result: Result, candidate: CandidateResult, name: str | None) -> _Why:
    broken = _guardrail(candidate, "fail")
    outcome = candidate.rewards.get(broken, candidate)
    guardrails = [reason.message for reason in candidate.reasons if reason.check == "guardrail"]
    if guardrails and (view.has_limits(outcome) or not broken):
        return _Why(
            f"{name or 'It'} breaks a guardrail: {guardrails[0]}", f"Breaks guardrail {broken or result.reward}"
        )
    lift = Change.of(outcome)
    best = lift.upper if outcome.goal == "maximize" else lift.lower
    movement = _movement(result, broken or result.reward, outcome, f"at best {lift.text(best)}")
    if broken:
        sentence = f"{name or 'It'} breaks a guardrail: {movement}. The limit is {limit(outcome)}."
        return _Why(sentence, f"Breaks guardrail {broken}")
    beyond = f": worse than {_margin(candidate)} allows" if candidate.margin else ""
    return _Why(f"{_opened(name, movement)}{beyond}.", f"Worse by {lift.text(abs(lift.estimate or 0), sign='')}")


def _why_held(result: Result, candidate: CandidateResult, name: str | None) -> _Why:
    first, subject, rival = candidate.reasons[0], name or "It", policy_to_beat(result)
    as_it_stands = f"{name} is held. {first.message}" if name else first.message
    looks = "better" if _gain(candidate) > 0 else "worse" if is_worse(candidate) else f"the same as {rival}"
    deciding = metric(result, result.reward, candidate)
    if first.check in ("min_ess", "min_ess_fraction"):
        if not candidate.ess:
            sentence = f"{subject} cannot be measured: no logged {result.unit} shows what it would do to {deciding}."
            return _Why(sentence, "No logs of what it does")
        few = counted(max(int(candidate.ess), 1), result.unit)
        return _Why(f"{subject} looks {looks} on {deciding}, but that rests on {few}.", f"Rests on {few}")
    if first.check not in ("lift", "guardrail"):
        return _Why(as_it_stands, doubt(first))
    reward = result.reward if first.check == "lift" else _guardrail(candidate, "open")
    short = f"Unclear: {bounds(candidate)}" if first.check == "lift" else f"Unclear guardrail {reward}".strip()
    outcome = view.outcomes(result, candidate).get(reward)
    is_about_limits = first.check == "guardrail" and outcome and view.has_limits(outcome)
    if is_about_limits or not outcome or outcome.lift_lower is None or outcome.lift_upper is None:
        return _Why(as_it_stands, short)
    if first.check == "lift" and max(abs(outcome.lift_lower), abs(outcome.lift_upper)) < NOISE:
        return _Why(f"{subject} does exactly as well as {rival} on {deciding}.", f"The same as {rival}")
    looks += "" if first.check == "lift" else f" on {deciding}"
    text = f"{subject} looks {looks}, but the change in {metric(result, reward, outcome)} could be {bounds(outcome)}"
    return _Why(f"{text}, and the limit is {limit(outcome)}." if outcome.margin else f"{text}.", short)


def doubt(reason: Finding) -> str:
    """A reason to hold that is not a metric's bound, in a few words."""
    return _SHORT_REASONS.get(reason.check, f"Held: {words(reason.check)}")


def _margin(outcome: Outcome) -> str:
    size = _amount(outcome.margin, view.value_to_beat(outcome), sign="", digits=3)
    return f"the margin of {size}" if outcome.margin else "the margin"
