"""What would turn a hold into a launch or a reject."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, isfinite, isnan, nan

from ope.formatting import figure
from ope.gate.wording import amount
from ope.inference.analysis import RewardAnalysis
from ope.inference.lift import paired

_OUT_OF_REACH = 1000.0  # times the present logs
_WORTHWHILE = 0.05  # the relative lift that days are quoted for when the estimate says little
_FEW_USERS = 200
_WORTH_SAYING = 1.3  # times fewer rows
_IF_IT_HOLDS = "should settle it, if the estimate holds"
EXPLORE = "Log more exploration of the actions that this candidate prefers."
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


def _growth_to_settle(analysis: RewardAnalysis, shift: float = 0) -> float:
    """How many times these logs would give a launch or a reject, if the estimate moved by `shift` and stayed there."""

    def settled(growth: float) -> bool:
        return analysis.clearance(1, growth) + shift > 0 or analysis.clearance(-1, growth) + shift < 0

    low, high = 1.0, 1e9
    if not settled(high):
        return nan
    for _ in range(9):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if settled(middle) else (middle, high)
    return high


def unproven_lift(analysis: RewardAnalysis, check: str, message: str) -> HoldReason:
    """A lift that is not yet on either side of its threshold."""
    lift, sign = analysis.lift, analysis.reward.sign
    if analysis.acts_as_production and not analysis.margin:
        remedy = "The candidate acts exactly as production does; to accept a tie, give the reward a margin."
        return HoldReason(check, message, inf, remedy)
    if analysis.support_missing and not analysis.step_that_runs_out(analysis.study.gate.min_ess):
        growth = _growth_to_settle(analysis)  # It may settle even with the missing part priced at its worst.
        if growth <= (_OUT_OF_REACH if analysis.known else 2):
            return HoldReason(check, message, growth, outcome=_IF_IT_HOLDS, shortcut=_shortcut(analysis))
        return HoldReason(check, message, unsupported=True)
    lead = sign * lift.estimate + analysis.margin
    notable = (lead - analysis.clearance(1)) / 2
    notable = max(min(notable, _WORTHWHILE * abs(analysis.logged_value) or notable), 2 * lift.bias)
    shortcut = _shortcut(analysis)
    if abs(lead) >= notable:
        return HoldReason(check, message, _growth_to_settle(analysis), EXPLORE, _IF_IT_HOLDS, shortcut)
    outcome = (
        f"should show a lift of {amount(analysis, sign * (notable - analysis.margin), '+')}; a smaller one takes longer"
    )
    return HoldReason(check, message, _growth_to_settle(analysis, notable - lead), EXPLORE, outcome, shortcut)


def _shortcut(analysis: RewardAnalysis) -> str:
    logs, seen, terms = analysis.study.logs, analysis.observed.span, analysis.uncapped
    if terms.tally.grouped and analysis.users < _FEW_USERS:
        return f"That takes more users: the logs amount to about {analysis.users:.0f} equally active ones."
    if analysis.reward.range is None and seen.low > seen.high - seen.low:
        return f"Declare a range for {analysis.reward_name} to need fewer: without one it is taken to fall as low as 0."
    if analysis.known or "density" in logs.scale or analysis.study.models.propensity or analysis.support_missing:
        return ""
    mean, worst = analysis.logged_value / terms.length, analysis.rewards.extreme(analysis.reward.sign)
    saving = (paired(terms, worst).stderr[0] / paired(terms, mean).stderr[0]) ** 2
    if not _WORTH_SAYING < saving < inf:
        return ""
    obstacle = f"Unseen actions are priced at the worst {analysis.reward_name}, {figure(worst)}, far from its mean."
    if analysis.study.production:
        remedy = "Give the candidate's probability of every action, as scores or probabilities"
    else:
        remedy = "Declare [production] and the candidate's scores, or the logger's exploration_floor"
    return f"{obstacle} {remedy}, to need about {figure(float(f'{saving:.2g}'))} times fewer rows."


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
            return obstacle.shortcut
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
        return f"About {max(growth, 1.1):,.{int(growth < 10)}f} times as many rows {rest}"
    more = _extra_days(growth, days)
    return f"About {more:,} more day{'s' * (more > 1)} at this traffic, in a window of {days + more:,}, {rest}"
