"""The verdict on a candidate whose data is valid, with its reasons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, isfinite

from ope.errors import Finding
from ope.gate.advice import HoldReason, advise, lift_obstacle, more_days, room
from ope.inference.analysis import RewardAnalysis
from ope.result import Verdict


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reasons: list[Finding]
    more_days: int | None = None


def with_a_say(measures: Sequence[RewardAnalysis]) -> list[RewardAnalysis]:
    """The deciding reward, and the guardrails."""
    return [measures[0], *(measure for measure in measures[1:] if measure.reward.margin is not None)]


def decide(measures: Sequence[RewardAnalysis], days: int, others: Sequence[HoldReason] = ()) -> Decision:
    """`measures` starts with the deciding reward. `days` is how many the logs cover, or 0 if they have no time."""
    deciding, judged = measures[0], with_a_say(measures)
    if worse := [finding for measure in judged for finding in _worse(measure)]:
        return Decision("reject", worse)
    obstacles = [*_sample_size(deciding), *(found for measure in judged for found in _unproven(measure)), *others]
    if not obstacles:
        return Decision("launch", [Finding(_check(measure), _proven(measure)) for measure in judged])
    advice = advise(obstacles, days)
    reasons = [Finding(found.check, found.message, text) for found, text in zip(obstacles, advice, strict=True)]
    return Decision("hold", reasons, more_days(obstacles, days))


def _check(measure: RewardAnalysis) -> str:
    return "lift" if measure.reward_name == measure.study.deciding else "guardrail"


def _bound(measure: RewardAnalysis, side: int) -> str:
    side *= measure.reward.sign
    return f"at {'least' if side == 1 else 'most'} {measure.lift.bound(side):+.3g}"


def _extent(measure: RewardAnalysis) -> str:
    lower, upper = measure.lift.bound(1), measure.lift.bound(-1)
    if isfinite(lower) and isfinite(upper):
        return f"lies between {lower:+.3g} and {upper:+.3g}"
    return "cannot be bounded from these logs"


def _threshold(measure: RewardAnalysis) -> str:
    reward = measure.reward
    return f"{'above' if reward.sign == 1 else 'below'} {-reward.sign * (reward.margin or 0) + 0:g}"


def _proven(measure: RewardAnalysis) -> str:
    return f"The lift in {measure.reward_name} is {_bound(measure, 1)}, safely {_threshold(measure)}."


def _worse(measure: RewardAnalysis) -> Iterator[Finding]:
    if room(measure, -1) < 0:
        message = (
            f"The lift in {measure.reward_name} is {_bound(measure, -1)}; the gate needs it {_threshold(measure)}."
        )
        yield Finding(_check(measure), message, "Keep the production policy.")


def _sample_size(measure: RewardAnalysis) -> Iterator[HoldReason]:
    gate, unit = measure.study.gate, measure.study.logs.unit
    ess, units = float(measure.uncapped.ess[0]), float(measure.uncapped.count[0])
    seen = f"Effective sample size is {_size(ess)} of {units:,.0f} {unit}s"
    explore = "Log more exploration of the actions that this candidate prefers."
    if ess == 0:
        message = f"Every weight is 0: no logged {unit} could come from this candidate, so snips does not exist."
        yield HoldReason("min_ess", message, inf, explore)
    elif ess < gate.min_ess:
        yield HoldReason("min_ess", f"{seen}; the gate needs {gate.min_ess:,g}.", gate.min_ess / ess, explore)
    if ess < gate.min_ess_fraction * units:
        message = f"{seen}, or {ess / units:.2%}; the gate needs {gate.min_ess_fraction:.2%}."
        yield HoldReason("min_ess_fraction", message, inf, explore)
    if (rewards := measure.summary.tails.reward_ess) < gate.min_reward_ess:
        message = f"The estimate rests on about {_size(rewards)} rewards; the gate needs {gate.min_reward_ess:,g}."
        yield HoldReason("min_reward_ess", message, gate.min_reward_ess / max(rewards, 1), explore)


def _size(size: float) -> str:
    return f"{int(size):,}" if size >= 10 else f"{int(size * 10) / 10:g}"


def _unproven(measure: RewardAnalysis) -> Iterator[HoldReason]:
    name, reward = measure.reward_name, measure.reward
    if reward.range is None and (reward.sign == -1 or measure.seen.low < 0):
        message = f"{name} {'is a cost' if reward.sign == -1 else 'can be negative'}, and its worst value is not known."
        yield HoldReason("reward_range", message, inf, f"Declare range = [lowest, highest] for {name}.")
    if not room(measure, 1) > 0:
        message = f"The lift in {name} {_extent(measure)}; the gate needs it safely {_threshold(measure)}."
        if measure.lift.misstated:
            message += f" That allows for propensities that look {measure.lift.misstated:.1%} off."
        yield lift_obstacle(measure, _check(measure), message)
