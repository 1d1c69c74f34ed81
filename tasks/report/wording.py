"""A result in plain words. The report, the terminal, notebooks, alerts and MLflow all say it this way.

Every text is a single line, so that users' names and values cannot forge another.
"""

from collections.abc import Iterable, Iterator, Mapping

from ope.errors import Finding
from ope.formatting import ABSENT, NOISE, counted, figure, one_line, percent
from ope.result import CandidateResult, Outcome, Result, Segment
from ope.tasks.report import view

_SHORT = 32  # characters that MLflow's table shows
_MOST_SEGMENTS = 5
_SMALL_SAMPLE = ("min_ess", "min_ess_fraction")
_SHORT_REASONS = {
    "assumption": "Needs an assumption declared",
    "baseline": "Not shown to beat the baseline",
    "min_reward_ess": "Rests on too few rewards",
    "no_rewards": "A day has no rewards",
    "reward_range": "Needs the metric's range",
    "constant_reward": "The metric never varies",
    "lift_changed": "The lift changed in the window",
    "reward_scale": "A day is on another scale",
    "smoothing_bias": "Within the smoothing bias",
    "trained_until": "No rows since its training",
    "unlogged_actions": "Takes actions never logged",
}


def title(result: Result) -> str:
    name, first = next(iter(view.listed(result).items()))
    return {
        "launch": f"{one_line(name)} is ready to launch",
        "hold": "Nothing is ready to launch",
        "reject": "Keep the production policy",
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
        text += "; lower is better" if result.goal == "minimize" else ""
    return one_line(f"{text}.")


def headline(result: Result, name: str, subject: str | None = None) -> str:
    """What the candidate would do, or what stands in its way. A `subject`, such as "It", replaces its name."""
    candidate, subject = result.candidates[name], subject or name
    if candidate.verdict == "invalid":
        return one_line(f"{subject} cannot be judged, because the data failed validation.")
    if candidate.verdict == "hold":
        return one_line(_why_held(result, candidate, subject))
    text = _capitalised(_movement(result, result.reward, candidate))
    if broken := _guardrail(candidate, "fail"):
        outcome = candidate.rewards[broken]
        text = f"{subject} breaks a guardrail: {_movement(result, broken, outcome)}. The limit is {limit(outcome)}"
    elif candidate.verdict == "reject" and candidate.reasons[0].check == "guardrail":
        text = f"{subject} breaks a guardrail"  # The first release did not store which.
    elif candidate.verdict == "reject" and candidate.margin:
        text += f": worse than the margin of {_margin(candidate)} allows"
    elif candidate.verdict == "launch" and view.assured_gain(candidate) <= 0:
        within = f"within the margin of {_margin(candidate)}" if candidate.margin else "within the margin"
        text += f": worse than production, but {within}" if is_worse(candidate) else f", which is {within}"
    return one_line(f"{text}.")


def short_reason(result: Result, name: str) -> str:
    """The headline in a few words, for a narrow column."""
    text = one_line(_short_reason(result, result.candidates[name]))
    return text if len(text) <= _SHORT else f"{text[: _SHORT - 1]}…"


def summary(result: Result) -> list[str]:
    """What belongs under the title: the leader's headline, and what might tempt a reader to choose otherwise."""
    (leader, first), *others = view.listed(result).items()
    lines = [headline(result, leader)]
    if first.verdict == "launch":
        if any(segment.harmed for segment in first.segments):
            lines.append("It harms some segments.")
        if runner_up := next((name for name, other in others if other.verdict == "launch"), None):
            lead = view.lead(result, view.rivals(result, leader).get(runner_up))
            ending = {
                1: "but loses head to head",
                -1: "and wins head to head",
                0: "and the logs cannot tell which is better",
            }
            lines.append(one_line(f"{runner_up} passes too, {ending[lead]}."))
    tempting = [name for name, other in others if other.verdict != "launch" and _gain(other) > max(_gain(first), 0)]
    return lines + [headline(result, name) for name in tempting[:2]]


def overview(result: Result) -> Iterator[str]:
    """The whole result in a few lines."""
    yield f"{one_line(result.name)}: {scope(result)}"
    for name, candidate in view.listed(result).items():
        first = headline(result, name, "It")
        yield f"  {one_line(name)}: {candidate.verdict}. {first}"
        if candidate.verdict in ("hold", "invalid"):
            yield from (f"    {text}" for each in candidate.reasons if (text := one_line(each.message)) != first)


def paragraph(result: Result, name: str, said: Iterable[str] = ()) -> list[str]:
    """The lines that follow a candidate's verdict and name, less the messages that were already `said`."""
    candidate = result.candidates[name]
    skipped = set(said)
    if candidate.verdict == "launch":  # The headline gives the reason.
        skipped |= {reason.message for reason in candidate.reasons if reason.check == "lift"}
    findings = [each for each in candidate.reasons + candidate.warnings if each.message not in skipped]
    lines = [headline(result, name, "It"), *finding_lines(findings), *asides(result, candidate)]
    return list(dict.fromkeys(lines))


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        yield one_line(finding.message)
        if finding.remedy:
            yield one_line(f"Next: {finding.remedy}")


def asides(result: Result, candidate: CandidateResult) -> Iterator[str]:
    """What a reader should know, though no verdict rests on it."""
    if candidate.family:
        yield family_summary(result, candidate.family)
    if candidate.verdict != "invalid" and (others := left_out(candidate.counts)):
        yield one_line(f"Rows left out for this candidate: {others}.")
    if harmed := [segment for segment in candidate.segments if segment.harmed]:
        named = [f"{each.column} = {each.segment} ({change(each)})" for each in harmed]
        more = f" and {len(named) - _MOST_SEGMENTS} more" if named[_MOST_SEGMENTS:] else ""
        yield one_line(f"It harms {', '.join(named[:_MOST_SEGMENTS])}{more}.")


def steps_summary(result: Result, name: str) -> str:
    """The step at which the candidate's sample runs out."""
    candidate = result.candidates[name]
    steps, step = len(candidate.ess_by_step), view.step_run_out(result, candidate)
    if step is None:
        return one_line(f"{name}: the sample lasts for all {counted(steps, 'step')}.")
    text = f"{name}: the sample runs out at step {step:,} of {steps:,}"
    if candidate.units_by_step:
        text += f", which is reached by {counted(candidate.units_by_step[step - 1], result.unit)}"
    worth = counted(int(candidate.ess_by_step[step - 1]), result.unit)
    return one_line(f"{text}. There it is worth {worth}, and a launch needs {figure(result.min_ess)}.")


def family_summary(result: Result, family: str) -> str:
    members = view.families(result)[family].values()
    knob = next(iter(members)).knob
    verdicts = "; ".join(
        f"{verdict} at {', '.join(settings)}"
        for verdict in view.VERDICTS
        if (settings := [figure(member.setting) for member in members if member.verdict == verdict])
    )
    if best := result.best.get(family):
        return one_line(f"The best {knob} that may launch is {figure(result.candidates[best].setting)} ({verdicts}).")
    return one_line(f"No {knob} may launch ({verdicts}).")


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
    """Production's level and the candidate's, with enough digits to tell them apart."""
    before = outcome.logged_value
    after = None if before is None or outcome.lift is None else before + outcome.lift
    pairs = [(level(outcome, before, digits), level(outcome, after, digits)) for digits in range(3, 8)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def difference(amount: float | None, base: float | None, sign: str = "+", digits: int = 2) -> str:
    """A change as a share of production's value, or in the metric's own units where a share has no meaning."""
    if amount is not None and base and base > NOISE:
        return percent(amount / base, sign, digits)
    return figure(amount, sign, digits=3)


def change(outcome: Outcome | Segment) -> str:
    return difference(outcome.lift, outcome.logged_value)


def bounds(outcome: Outcome | Segment) -> str:
    # What is never negative cannot fall by more than all of it.
    to_nothing = isinstance(outcome, Outcome) and outcome.relative_lift_lower == -1
    lower = -(outcome.logged_value or 0) if to_nothing else outcome.lift_lower
    return between(lower, outcome.lift_upper, outcome.logged_value)


def between(lower: float | None, upper: float | None, base: float | None) -> str:
    """Such as "+53% to +62%"."""
    if lower is None:
        return ABSENT if upper is None else f"under {difference(upper, base)}"
    if upper is None:
        return f"over {difference(lower, base)}"
    return f"{difference(lower, base)} to {difference(upper, base)}"


def limit(outcome: Outcome) -> str:
    """The worst change that the metric may show."""
    return difference(-view.sign(outcome) * (outcome.margin or 0), outcome.logged_value, digits=3)


def is_worse(outcome: Outcome) -> bool:
    """Whether the estimate is on the wrong side of production by more than rounding."""
    return _gain(outcome) < 0


def left_out(counts: Mapping[str, int]) -> str:
    """Such as "12 set aside, 3 filtered", or nothing."""
    return ", ".join(f"{n:,} {words(why)}" for why, n in counts.items() if n and why not in ("read", "evaluated"))


def words(key: str) -> str:
    return key.replace("_", " ")


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _gain(outcome: Outcome) -> float:
    lift = outcome.lift or 0
    return view.sign(outcome) * lift if abs(lift) > NOISE * max(abs(outcome.logged_value or 0), 1) else 0


def _margin(outcome: Outcome) -> str:
    return difference(outcome.margin, outcome.logged_value, sign="", digits=3)


def _guardrail(candidate: CandidateResult, status: str) -> str | None:
    return next((name for name, outcome in candidate.rewards.items() if outcome.status == status), None)


def _movement(result: Result, name: str, outcome: Outcome) -> str:
    """From what to what, with the bound that the verdict rests on."""
    subject, (before, after) = metric(result, name, outcome), before_and_after(outcome)
    worst, best = (outcome.lift_lower, outcome.lift_upper)[:: view.sign(outcome)]
    base = outcome.logged_value
    if outcome.status == "fail" or (isinstance(outcome, CandidateResult) and outcome.verdict == "reject"):
        bound = f"at best {difference(best, base)}"
    elif view.assured_gain(outcome) <= 0:
        bound = f"at worst {difference(worst, base)}"
    elif outcome.goal == "minimize":
        bound = f"a saving of at least {difference(view.assured_gain(outcome), base, sign='')}"
    else:
        bound = f"at least {difference(worst, base)}"
    if after in (before, ABSENT):
        return f"{subject} stays at {before} ({bound})"
    verb = "rises" if (outcome.lift or 0) > 0 else "falls"
    return f"{subject} {verb} from {before} to {after} ({change(outcome)}, {bound})"


def _rests_on(result: Result, candidate: CandidateResult) -> str:
    return counted(max(int(candidate.ess or 0), 1), result.unit)


def _why_held(result: Result, candidate: CandidateResult, subject: str) -> str:
    first = candidate.reasons[0]
    looks = "better" if _gain(candidate) > 0 else "worse" if is_worse(candidate) else "the same as production"
    if first.check in _SMALL_SAMPLE and not candidate.ess:
        return f"{subject} cannot be measured: no logged {result.unit} shows what it would do."
    if first.check in _SMALL_SAMPLE:
        return f"{subject} looks {looks}, but that rests on {_rests_on(result, candidate)}."
    unsettled = result.reward if first.check == "lift" else _guardrail(candidate, "open")
    if first.check not in ("lift", "guardrail") or not unsettled:
        return first.message
    outcome = view.outcomes(result, candidate)[unsettled]
    if outcome.lift_lower is None or outcome.lift_upper is None:
        return first.message
    if first.check == "lift" and max(abs(outcome.lift_lower), abs(outcome.lift_upper)) < NOISE:
        return f"{subject} does exactly as well as production, and no better."
    text = f"{subject} looks {looks}, but the change in {metric(result, unsettled, outcome)} could be {bounds(outcome)}"
    return f"{text}, and the limit is {limit(outcome)}." if outcome.margin else f"{text}."


def _short_reason(result: Result, candidate: CandidateResult) -> str:
    check = candidate.reasons[0].check if candidate.reasons else ""
    if candidate.verdict == "invalid":
        return f"Bad data: {words(check)}"
    if candidate.verdict == "launch":
        if (gain := view.assured_gain(candidate)) > 0:
            return f"Better by at least {difference(gain, candidate.logged_value, sign='')}"
        return "Worse, within the margin" if is_worse(candidate) else "Within the margin"
    if candidate.verdict == "reject":
        if check == "lift":
            return f"Worse by {difference(-_gain(candidate), candidate.logged_value, sign='')}"
        return f"Breaks guardrail {_guardrail(candidate, 'fail') or ''}".strip()
    if check in _SMALL_SAMPLE:
        return f"Rests on {_rests_on(result, candidate)}" if candidate.ess else "No logs of what it does"
    if check == "lift":
        return f"Unclear: {bounds(candidate)}"
    if check == "guardrail":
        return f"Unclear guardrail {_guardrail(candidate, 'open') or ''}".strip()
    return _SHORT_REASONS.get(check, f"Held: {words(check)}")
