"""What would turn a hold into a launch or a reject."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, isfinite, isnan, nan

from ope.inference.analysis import RewardAnalysis

_OUT_OF_REACH = 1000.0  # times the present logs
_WORTHWHILE = 0.05  # the relative lift that days are quoted for when the estimate says little
_FEW_USERS = 200
_NO_SUPPORT = "More days cannot help, because support is missing. Log the actions that this candidate prefers."


@dataclass(frozen=True)
class HoldReason:
    """One thing that stands in the way of a launch."""

    check: str
    message: str
    growth: float = inf  # how many times these logs would remove it; NaN if they are too few to tell
    remedy: str = ""  # what to do if more logs cannot
    outcome: str = "should settle it"  # what that many logs would do
    shortcut: str = ""  # what would make fewer do
    unsupported: bool = False  # whether it stays because support is missing


def room(measure: RewardAnalysis, side: int, growth: float = 1) -> float:
    """How far the pessimistic (side 1) or optimistic (side -1) bound lies on the good side of the margin."""
    sign, recovers = measure.reward.sign, growth > 1 and not measure.support_missing
    return sign * measure.lift.bound(side * sign, growth, recovers) + (measure.reward.margin or 0)


def _growth_to_settle(measure: RewardAnalysis, shift: float = 0) -> float:
    """How many times these logs would give a launch or a reject, if the estimate moved by `shift` and stayed there."""

    def settled(growth: float) -> bool:
        return room(measure, 1, growth) + shift > 0 or room(measure, -1, growth) + shift < 0

    low, high = 1.0, 1e9
    if not settled(high):
        return nan
    for _ in range(9):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if settled(middle) else (middle, high)
    return high


def lift_obstacle(measure: RewardAnalysis, check: str, message: str) -> HoldReason:
    """A lift that is not yet on either side of its threshold."""
    lift, sign, allowed = measure.lift, measure.reward.sign, measure.reward.margin or 0
    if measure.support_missing:
        growth = _growth_to_settle(measure)  # it may be all but settled even with the missing part priced at its worst
        return HoldReason(check, message, growth) if growth <= 2 else HoldReason(check, message, unsupported=True)
    weight = measure.uncapped.weight
    if not allowed and weight.stderr[0] < 1e-12 and abs(weight.value[0] / measure.uncapped.length - 1) < 1e-12:
        remedy = "The candidate acts exactly as production does; to accept a tie, give the reward a margin."
        return HoldReason(check, message, inf, remedy)
    lead = sign * lift.estimate + allowed
    notable = (lead - room(measure, 1)) / 2
    notable = max(min(notable, _WORTHWHILE * abs(measure.uncapped.logged.value[0]) or notable), 2 * lift.allowance)
    remedy, shortcut = "Log more exploration of the actions that this candidate prefers.", _shortcut(measure)
    if abs(lead) >= notable:
        outcome = "should settle it, if the estimate holds"
        return HoldReason(check, message, _growth_to_settle(measure), remedy, outcome, shortcut)
    outcome = f"should show a lift of {sign * (notable - allowed):+.2g}; a smaller one takes longer"
    return HoldReason(check, message, _growth_to_settle(measure, notable - lead), remedy, outcome, shortcut)


def _shortcut(measure: RewardAnalysis) -> str:
    logs, seen, terms = measure.study.logs, measure.seen, measure.uncapped
    if logs.user and measure.users < _FEW_USERS:
        return f"That takes more users: the logs amount to about {measure.users:.0f} equally active ones."
    if measure.reward.range is None and seen.low > seen.high - seen.low:
        return f"Declare a range for {measure.reward_name} to need fewer: without one it is taken to fall as low as 0."
    worst = (measure.reward_range.low, measure.reward_range.high)[measure.reward.sign == -1]
    weight_noise = terms.weight.stderr[0] * abs(measure.lift.usual - worst)
    may_declare = not (
        logs.exploration_floor or "density" in logs.scale or logs.kernel or measure.study.models.propensity
    )
    if may_declare and weight_noise > (terms.weighted_reward - terms.weight * measure.lift.usual).stderr:
        return "If the logger keeps an exploration_floor, declare it to need fewer."
    return ""


def _extra_days(growth: float, days: int) -> int:
    return max(ceil(days * (growth - 1)), 1)


def more_days(obstacles: Sequence[HoldReason], days: int) -> int | None:
    """The days that would remove every obstacle, if any number would."""
    if days and all(obstacle.growth < _OUT_OF_REACH for obstacle in obstacles):
        return _extra_days(max(obstacle.growth for obstacle in obstacles), days)
    return None


def advise(obstacles: Sequence[HoldReason], days: int) -> list[str]:
    """The next step for each. Only the one that needs most names days, and none does while support is missing."""
    blocked = any(obstacle.unsupported for obstacle in obstacles)
    slowest = max((each for each in obstacles if isfinite(each.growth)), key=lambda each: each.growth, default=None)

    def step(obstacle: HoldReason) -> str:
        if obstacle.unsupported or (blocked and obstacle.growth != inf):
            return _NO_SUPPORT
        if isfinite(obstacle.growth) and obstacle is not slowest:
            return f"The longer wait covers this too. {obstacle.shortcut}"
        return _advice(obstacle, days)

    return [step(obstacle).strip() for obstacle in obstacles]


def _advice(obstacle: HoldReason, days: int) -> str:
    growth, rest = obstacle.growth, f"{obstacle.outcome}. {obstacle.shortcut}"
    if growth == inf:
        return f"More days cannot help. {obstacle.remedy}"
    if isnan(growth):
        return f"These logs are too few to say how many more days it would take. {obstacle.shortcut}"
    if growth >= _OUT_OF_REACH:
        return f"It would take over 1,000 times these logs and days. {obstacle.shortcut or obstacle.remedy}"
    if not days:
        return f"About {max(growth, 1.1):,.1f} times as many logs (and days, at this traffic) {rest}"
    more = _extra_days(growth, days)
    return f"About {more:,} more day{'s' * (more > 1)} at this traffic, in a window of {days + more:,}, {rest}"
