"""What would turn a hold into a launch or a reject. Where that is more logs, the advice is the plan's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf, isnan, nan

import numpy as np

from ope.config.logs import is_density
from ope.config.rewards import amount_of
from ope.errors import Finding
from ope.formatting import about, counted
from ope.gate.options import LONGEST_WAIT, SHORTAGES, Options, times_as_many
from ope.gate.outlook import Outlook
from ope.gate.window import WindowAnalysis
from ope.gate.wording import amount
from ope.inference.analysis import RewardAnalysis
from ope.inference.lift import paired

_OUT_OF_REACH = 1000.0  # times the present logs
_WORTHWHILE = 0.05  # the relative lift that is planned for when the estimate says little
_LUCKIEST = 0.5  # the largest relative lift that is taken from few rows
_FEW_USERS, _FEW_ROWS = 200, 100
_WORTH_SAYING = 1.3  # times fewer rows
_ASK_FOR_LESS = "Look for a candidate that differs more, or accept a near tie with a wider margin."
_LOG_ITS_ACTIONS = "Log the actions that this candidate prefers, by a canary or by exploring."


@dataclass(frozen=True)
class HoldReason:
    """One thing that stands in the way of a launch."""

    check: str
    message: str
    growth: float = inf  # how many times these logs would remove it; NaN if they are too few to tell
    remedy: str = ""  # what to do if more logs cannot
    shortcut: str = ""  # what would make fewer do
    unsupported: bool = False  # whether it stays because support is missing


def _growth_to_settle(analysis: RewardAnalysis) -> float:
    """How many times these logs would give a launch or a reject, if the estimate stayed where it is."""

    def settled(growth: float) -> bool:
        return analysis.clearance(1, growth) > 0 or analysis.clearance(-1, growth) < 0

    low, high = 1.0, 1e9
    if not settled(high):
        return nan
    for _ in range(9):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if settled(middle) else (middle, high)
    return high


def _lift_to_plan_for(analysis: RewardAnalysis) -> str:
    """As `ope plan --lift` takes it. That is the estimate, unless it is too small to extrapolate or mostly luck."""
    scale = abs(analysis.reference_value)
    lead = float(np.nan_to_num(analysis.reward.sign * analysis.lift.estimate)) + analysis.margin
    half_the_error = float(np.nan_to_num(lead - analysis.clearance(1), posinf=0)) / 2
    notable = min((size for size in (half_the_error, _WORTHWHILE * scale) if size > 0), default=0)
    gain = max(max(lead, notable, 2 * analysis.lift.bias) - analysis.margin, 0)
    if scale and analysis.ess < _FEW_ROWS:
        proven = analysis.clearance(1) - analysis.margin if analysis.by_states else 0
        gain = min(gain, max(_LUCKIEST * scale, proven))
    size, unit = (100 * gain / scale, "%") if analysis.reference_value > 0 else (gain, "")
    return np.format_float_positional(np.nan_to_num(size, posinf=0), precision=2, fractional=False, trim="-") + unit


def unproven_lift(analysis: RewardAnalysis, check: str, message: str) -> HoldReason:
    """A lift that is not yet on either side of its threshold."""
    if analysis.acts_as_the_policy_to_beat and analysis.tightest.is_on_lift and not analysis.margin:
        other = analysis.study.gate.incumbent or "production"
        remedy = f"The candidate acts exactly as {other} does; to accept a tie, give the reward a margin."
        return HoldReason(check, message, remedy=remedy)
    growth = _growth_to_settle(analysis)  # It may settle even with missing support priced at its worst.
    is_missing = analysis.support_missing or bool(analysis.incumbent and analysis.incumbent.support_missing)
    lacks_support = is_missing and not analysis.step_that_runs_out(analysis.study.gate.min_ess)
    if lacks_support and not growth <= (_OUT_OF_REACH if analysis.known else 2):
        return HoldReason(check, message, unsupported=True)
    return HoldReason(check, message, growth, shortcut=_shortcut(analysis))


def _shortcut(analysis: RewardAnalysis) -> str:
    logs, seen, terms = analysis.study.logs, analysis.observed.span, analysis.uncapped
    if terms.tally.grouped and analysis.users < _FEW_USERS:
        return f"That takes more users: the logs amount to about {analysis.users:.0f} equally active ones."
    if analysis.reward.range is None and seen.low > seen.high - seen.low:
        return f"Declare a range for {analysis.reward_name} to need fewer: without one it is taken to fall as low as 0."
    if analysis.known or is_density(logs.scale) or analysis.study.models.propensity or analysis.support_missing:
        return ""
    # The saving below is that of whole paths' weights, and comes from knowing both policies.
    if analysis.by_states or (analysis.paired and analysis.paired.exact):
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


@dataclass(frozen=True)
class _Advisor:
    """Puts a held candidate's own question to the plan."""

    window: WindowAnalysis
    name: str

    @cached_property
    def lift(self) -> str:
        return _lift_to_plan_for(self.window.judged(self.name)[0])

    @cached_property
    def options(self) -> Options:
        gain = amount_of("lift", self.lift, self.window.judged(self.name)[0].reference_value)
        return Options(Outlook(self.window, self.name, gain), windowed=self.is_a_night)

    @property
    def is_a_night(self) -> bool:
        """Whether the logs were read as a night reads them, and not all at once, as by `ope evaluate`."""
        study, days = self.window.study, [day for day in self.window.days if day]
        return study.gate.looks is not None and not (days and (max(days) - min(days)).days >= study.window.days)

    def follows_the_plan(self, reason: HoldReason) -> bool:
        """A plan is for a launch. It leaves out the baseline, and cannot explain a hold if it finds the rows enough."""
        options = self.options
        return reason.check in SHORTAGES and not (options.constant_reward or options.shortfall or options.has_enough)

    def _waiting_will_do(self, reason: HoldReason) -> bool:
        """A large enough lift shows even where some support is missing."""
        return self.follows_the_plan(reason) and self.options.today.rows is not None

    def more_days(self, reason: HoldReason) -> int | None:
        days = self.options.outlook.logged_days
        if not days or (reason.growth == inf and not (reason.unsupported and self._waiting_will_do(reason))):
            return None
        if self.follows_the_plan(reason):
            more = self.options.more_days
            return more if more and more < _OUT_OF_REACH * days else None
        return max(ceil(days * (reason.growth - 1)), 1) if reason.growth < _OUT_OF_REACH else None

    def next_step(self, reason: HoldReason) -> str:
        cannot_wait = reason.unsupported and not self._waiting_will_do(reason)
        steps = ["More days cannot help, because support is missing."] if cannot_wait else []
        if self.follows_the_plan(reason):
            return " ".join([*steps, self.options.next_step, self._premise()])
        if reason.check in SHORTAGES and self.options.shortfall:
            steps.append(self.options.next_step)
        elif reason.unsupported:
            steps.append(_LOG_ITS_ACTIONS)
        return " ".join(steps if reason.unsupported else [*steps, self._wait_at_the_estimate(reason)])

    def _premise(self) -> str:
        """With the command that gives this very plan."""
        outlook, command = self.options.outlook, f"ope plan --lift {self.lift}"
        if not self.is_a_night:
            command += " --once"
        elif last := max(filter(None, self.window.days), default=None):
            command += f" --date {last}"
        lift = amount(outlook.analysis, outlook.analysis.reward.sign * outlook.lift, "+")
        return f"That supposes a true lift of {lift} in {outlook.analysis.reward_name} ({command})."

    def _wait_at_the_estimate(self, reason: HoldReason) -> str:
        more, outcome = self.more_days(reason), "should settle it, if the estimate holds"
        if isnan(reason.growth):
            return "These logs are too few to say how many more it would take."
        if more and more <= LONGEST_WAIT:
            return f"About {counted(more, 'more day')} at this traffic {outcome}."
        if not self.options.outlook.logged_days and reason.growth < _OUT_OF_REACH:
            return f"About {times_as_many(reason.growth)} {outcome}."
        hopeless = "Waiting will not settle it at this traffic."
        return hopeless if reason.shortcut else f"{hopeless} {reason.remedy or _ASK_FOR_LESS}"


def advise(reasons: Sequence[HoldReason], window: WindowAnalysis, name: str) -> tuple[list[Finding], int | None]:
    """Each reason with its next step, and the days that would remove them all, if any number would.

    Of the reasons that better logs would remove, only the slowest says how to get them.
    """
    advisor, findings = _Advisor(window, name), []
    shortages = [each for each in reasons if each.growth != inf or each.unsupported]
    slowest = max(shortages, key=lambda each: (each.unsupported, each.growth > 0, each.growth), default=None)
    for reason in reasons:
        step = reason.shortcut
        if reason not in shortages:
            step = f"More days cannot help. {reason.remedy or step}"
        elif reason is slowest:
            step = f"{advisor.next_step(reason)} {step}"
        findings.append(Finding(reason.check, reason.message, step.strip()))
    waits = [advisor.more_days(reason) for reason in reasons]
    return findings, max(filter(None, waits)) if all(waits) else None
