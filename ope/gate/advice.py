"""What would turn a hold into a launch or a reject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf, isfinite, isnan, nan

from ope.config.logs import is_density
from ope.errors import Finding
from ope.formatting import about, counted, percent
from ope.gate.outlook import CANARY_SHARES, LONGEST_WAIT, Outlook
from ope.gate.window import WindowAnalysis
from ope.gate.wording import amount
from ope.inference.analysis import RewardAnalysis
from ope.inference.lift import paired

_OUT_OF_REACH = 1000.0  # times the present logs
_WORTHWHILE = 0.05  # the relative lift that days are quoted for when the estimate says little
_LUCKIEST = 0.5  # the largest relative lift that is taken from few rows
_FEW_USERS, _FEW_ROWS = 200, 100
_PATIENCE = 14  # days
_PATIENT_GROWTH = 3  # times the present logs, where those have no days
_MILD = 0.5  # of the units, as their effective number
_WORTH_SAYING = 1.3  # times fewer rows
_IF_IT_HOLDS = "should settle it, if the estimate holds"
_ASK_FOR_LESS = "See which lifts can be shown (ope plan), or accept a near tie with a wider margin."
_LOG_ITS_ACTIONS = "Log the actions that this candidate prefers, by a canary or by exploring (ope plan)."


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


def _leads(analysis: RewardAnalysis) -> tuple[float, float]:
    """How far the estimate lies beyond the threshold, and the least such lead that is worth extrapolating."""
    lead = analysis.reward.sign * analysis.lift.estimate + analysis.margin
    notable = (lead - analysis.clearance(1)) / 2
    return lead, max(min(notable, _WORTHWHILE * abs(analysis.logged_value) or notable), 2 * analysis.lift.bias)


def _gain_to_plan_for(analysis: RewardAnalysis) -> float:
    """An estimate that rests on a few rows is mostly luck, so only part of a large one is counted on."""
    lead, notable = _leads(analysis)
    is_lucky = analysis.uncapped.ess[0] < _FEW_ROWS and analysis.logged_value
    return min(max(abs(lead), notable), _LUCKIEST * abs(analysis.logged_value) + analysis.margin if is_lucky else inf)


def _if_true(analysis: RewardAnalysis, gain: float) -> str:
    """`gain` is how far the truth is taken to lie beyond the threshold."""
    return f"if the true lift is {amount(analysis, analysis.reward.sign * (gain - analysis.margin), '+')}"


def unproven_lift(analysis: RewardAnalysis, check: str, message: str) -> HoldReason:
    """A lift that is not yet on either side of its threshold."""
    if analysis.acts_as_production and not analysis.margin:
        remedy = "The candidate acts exactly as production does; to accept a tie, give the reward a margin."
        return HoldReason(check, message, remedy=remedy)
    if analysis.support_missing and not analysis.step_that_runs_out(analysis.study.gate.min_ess):
        growth = _growth_to_settle(analysis)  # It may settle even with the missing part priced at its worst.
        if growth <= (_OUT_OF_REACH if analysis.known else 2):
            return HoldReason(check, message, growth, outcome=_IF_IT_HOLDS, shortcut=_shortcut(analysis))
        return HoldReason(check, message, unsupported=True)
    (lead, notable), shortcut = _leads(analysis), _shortcut(analysis)
    if abs(lead) >= notable:
        return HoldReason(check, message, _growth_to_settle(analysis), "", _IF_IT_HOLDS, shortcut)
    outcome = f"should settle it, {_if_true(analysis, notable)}; a nearer tie takes longer"
    return HoldReason(check, message, _growth_to_settle(analysis, notable - lead), "", outcome, shortcut)


def _shortcut(analysis: RewardAnalysis) -> str:
    logs, seen, terms = analysis.study.logs, analysis.observed.span, analysis.uncapped
    if terms.tally.grouped and analysis.users < _FEW_USERS:
        return f"That takes more users: the logs amount to about {analysis.users:.0f} equally active ones."
    if analysis.reward.range is None and seen.low > seen.high - seen.low:
        return f"Declare a range for {analysis.reward_name} to need fewer: without one it is taken to fall as low as 0."
    if analysis.known or is_density(logs.scale) or analysis.study.models.propensity or analysis.support_missing:
        return ""
    mean, worst = analysis.logged_value / terms.length, analysis.rewards.extreme(analysis.reward.sign)
    saving = (paired(terms, worst).stderr[0] / paired(terms, mean).stderr[0]) ** 2
    if not _WORTH_SAYING < saving < inf:
        return ""
    reason = f"Unseen actions are priced at the worst {analysis.reward_name}, far from its mean."
    if analysis.study.production:
        remedy = "Give the candidate's probability of every action, as scores or probabilities"
    else:
        remedy = "Declare [production] and the candidate's scores, or the logger's exploration_floor"
    return f"{reason} {remedy}, to need about {about(saving, 2)} times fewer rows."


def _extra_days(growth: float, days: int) -> int:
    return max(ceil(days * (growth - 1)), 1)


def more_days(reasons: Sequence[HoldReason], window: WindowAnalysis, name: str) -> int | None:
    """The days that would remove every reason to hold, if any number would."""
    days = len(window.dated(name))
    if days and all(reason.growth < _OUT_OF_REACH for reason in reasons):
        return _extra_days(max(reason.growth for reason in reasons), days)
    return None


def advise(reasons: Sequence[HoldReason], window: WindowAnalysis, name: str) -> Iterator[Finding]:
    """Each with its next step. Of those that better logs would remove, only the slowest says how to get them."""
    shortages = [each for each in reasons if each.growth != inf or each.unsupported]
    slowest = max(shortages, key=lambda each: (each.unsupported, each.growth > 0, each.growth), default=None)
    for reason in reasons:
        step = reason.shortcut
        if reason not in shortages:
            step = f"More days cannot help. {reason.remedy or step}"
        elif reason is slowest:
            step = f"{_cheapest(reason, window, name)} {step}"
        yield Finding(reason.check, reason.message, step.strip())


def _cheapest(reason: HoldReason, window: WindowAnalysis, name: str) -> str:
    """Waiting costs nothing, so it comes first unless it is slow and a canary is much quicker."""
    outlook = Outlook(window, name, [_gain_to_plan_for(analysis) for analysis in window.judged(name)])
    growth, days = reason.growth, outlook.logged_days
    more = _extra_days(growth, days) if days and growth < _OUT_OF_REACH else inf
    is_slow = more > _PATIENCE if days else not growth <= _PATIENT_GROWTH
    canary = _canary(outlook, growth) if is_slow and reason.check != "baseline" else ""
    if reason.unsupported:
        return f"More days cannot help, because support is missing. {canary or _LOG_ITS_ACTIONS}"
    if canary:
        return canary
    if isnan(growth):
        return "These logs are too few to say how many more days it would take."
    if more <= LONGEST_WAIT:
        return f"About {counted(more, 'more day')} at this traffic, in a window of {days + more:,}, {reason.outcome}."
    if not days and growth < _OUT_OF_REACH:
        decimals = 1 if growth < 10 else 0
        return f"About {max(growth, 1.1):,.{decimals}f} times as many rows {reason.outcome}."
    hopeless = "Waiting will not settle it at this traffic."
    return hopeless if reason.shortcut else f"{hopeless} {reason.remedy or _ASK_FOR_LESS}"


def _canary(outlook: Outlook, growth: float) -> str:
    """The smallest share that takes no longer than a window, or else the quickest; if that beats waiting."""
    analysis, present = outlook.analysis, outlook.present_units
    # Where the weights are mild, production's own rows say as much as a canary's would.
    if not outlook.may_have_canary or not (analysis.support_missing or analysis.uncapped.ess[0] < _MILD * present):
        return ""
    if not all(each.variance > 0 for each in outlook.forecasters):
        return ""
    for share in CANARY_SHARES:
        units = outlook.with_canary(share)
        days = outlook.days(units)
        if days <= analysis.study.window.days if days else units <= present:
            break
    if not isfinite(units) or (days or 0) > LONGEST_WAIT or 2 * units > (growth - 1) * present:
        return ""
    span = counted(days, "day") if days else f"{about(units, 2)} {analysis.study.logs.unit}s"
    longer = f", in a window of {days}" if days and days > analysis.study.window.days else ""
    premise = _if_true(analysis, outlook.gains[0])
    return f"Send it {percent(share)} of traffic for about {span}{longer} (ope plan). That should settle it, {premise}."
