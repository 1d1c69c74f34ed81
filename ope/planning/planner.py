"""From a window's summaries to a plan: each candidate's options, the cheapest, and what stands in its way today."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import TypeVar

import numpy as np

from ope.config.rewards import amount_of
from ope.config.study import Study
from ope.data.profile import EVALUATED
from ope.diagnostics.exploration import can_explore
from ope.errors import Finding, require
from ope.formatting import about, counted, figure, percent
from ope.gate.outlook import CANARY_SHARES, LONGEST_WAIT, Outlook
from ope.gate.window import WindowAnalysis
from ope.inference.forecast import POWER
from ope.planning.options import Options
from ope.planning.plan import CandidatePlan, Obstacle, Option, Plan
from ope.result import CandidateResult, Result

EXPLORATION_RATES = (0.02, 0.05)
_RARE = 0.01  # of the units, as their effective number
_GROWING = ("lift", "guardrail", "min_ess", "min_ess_fraction", "min_reward_ess")  # the reasons that a plan covers

AnyStudy = TypeVar("AnyStudy", bound=Study)
Shares = Sequence[float | str] | float | str | None


@dataclass(frozen=True, kw_only=True)
class Question:
    lift: str | float  # a gain in the reward's units, or such as "2%" of production's value
    explore: tuple[float, ...]
    canary: tuple[float, ...]
    actions: int | None

    @classmethod
    def of(
        cls, lift: str | float, explore: Shares = None, canary: Shares = None, actions: int | None = None
    ) -> "Question":
        require(isinstance(lift, str | int | float), f'lift is {lift!r}; give a number, or a percentage such as "2%".')
        require(0 <= amount_of("lift", lift, 1) < inf, f"lift is {lift}; give the size of the gain, even for a cost.")
        require(actions is None or (isinstance(actions, int) and actions > 1), f"actions is {actions}; give 2 or more.")
        rates, shares = _shares("explore", explore, EXPLORATION_RATES), _shares("canary", canary, CANARY_SHARES)
        return cls(lift=lift, explore=rates, canary=shares, actions=actions)

    def prepared(self, study: AnyStudy) -> AnyStudy:
        """With the sums that the answer needs from the pass."""
        return replace(study, sweep=replace(study.sweep, by_propensity=bool(self.explore) and can_explore(study)))


def _shares(key: str, given: Shares, default: tuple[float, ...]) -> tuple[float, ...]:
    if given is None:
        return default
    listed = given.split(",") if isinstance(given, str) else [given] if isinstance(given, int | float) else given
    shares = {amount_of(key, str(each) if not isinstance(each, float) else each, 1) for each in listed if each != ""}
    require(all(0 < share < 1 for share in shares), f"{key} is {given}; give shares above 0 and below 1, such as 0.05.")
    return tuple(sorted(shares))


@np.errstate(all="ignore")
def plan_of(window: WindowAnalysis, result: Result, question: Question) -> Plan:
    """`result` is that of the window. If it has a date, the window is of the study's length."""
    study = window.study
    window_days = study.window.days if result.date else None
    names = sorted(study.candidates, key=lambda name: result.candidates[name].verdict != "hold")
    return Plan(
        name=study.name,
        date=result.date,
        reward=study.deciding,
        lift=question.lift,
        power=POWER,
        alpha=study.gate.alpha,
        looks=study.gate.looks or 1,
        window_days=window_days,
        candidates={name: _candidate(window, name, result.candidates[name], question, window_days) for name in names},
    )


def _candidate(
    window: WindowAnalysis, name: str, result: CandidateResult, question: Question, window_days: int | None
) -> CandidatePlan:
    verdict, judged = result.verdict, window.judged(name)
    if verdict == "invalid" or not judged:
        text = f"It cannot be planned for. {_whole(result.reasons[0])}"
        return CandidatePlan(verdict=verdict, obstacle="invalid" if verdict == "invalid" else "doubt", explanation=text)
    rows = result.counts[EVALUATED]
    if flat := [each.reward_name for each in judged if not each.unit_spread > 0]:
        text = f"It cannot be planned for until {flat[0]} has varied: the logs do not show how noisy it is."
        return CandidatePlan(verdict=verdict, rows=rows, obstacle="rows", explanation=text)

    deciding, *guardrails = judged
    lift = amount_of("lift", question.lift, deciding.logged_value)
    # Guardrails are expected not to move, so that their margins are all the room that they have.
    outlook = Outlook(window, name, [lift + deciding.margin, *(each.margin for each in guardrails)])
    ways = Options(outlook, lift, window_days, question.actions)
    today = ways.today()
    options = [today, *filter(None, map(ways.explore, question.explore))]
    options += map(ways.canary, question.canary if outlook.may_have_canary else ())
    plan = CandidatePlan(
        verdict=verdict,
        rows=rows,
        lift=deciding.reward.sign * lift,
        rows_needed=today.rows,
        days_needed=today.days,
        rows_at_one_look=ways.rows(outlook.units(outlook.today, looks=1)),
        rows_by_reward={
            analysis.reward_name: ways.rows(outlook.units_alone(forecast, gain))
            for analysis, forecast, gain in zip(judged, outlook.today, outlook.gains, strict=True)
        },
        explanation="",
        options=[*options, ways.ab_test()],
    )
    obstacle, text = _obstacle(plan, ways)
    if doubts := [reason for reason in result.reasons if verdict == "hold" and reason.check not in _GROWING]:
        obstacle, text = obstacle or "doubt", f"{text} This holds it too: {_whole(doubts[0])}"
    # What the range costs is saved by a change of the config, for which no traffic need be moved.
    cheapest = _cheapest([today] if obstacle == "range" else options, rows, window.study.window.days)
    return replace(plan, obstacle=obstacle, explanation=text, cheapest=cheapest)


def _whole(finding: Finding) -> str:
    return f"{finding.message} {finding.remedy}".strip()


def _disturbance(option: Option) -> tuple[float, bool]:
    """At the same share a canary comes first, since it leaves production as the policy to beat."""
    return option.share, option.kind == "explore"


def _cheapest(options: Sequence[Option], rows: int, patience: int) -> Option | None:
    """Of those that end within a window's length, the one that moves least traffic; or else the quickest."""
    possible = [each for each in options if each.rows and (each.days or 0) <= LONGEST_WAIT]
    quick = [each for each in possible if (each.days <= patience if each.days else (each.rows or 0) <= 2 * rows)]
    if quick:
        return min(quick, key=_disturbance)
    fewest = min((each.rows or 0 for each in possible), default=0)
    return min((each for each in possible if (each.rows or 0) <= 2 * fewest), key=_disturbance, default=None)


def _obstacle(plan: CandidatePlan, ways: Options) -> tuple[Obstacle | None, str]:
    """The one thing that most stands in the way under today's logging."""
    outlook, needed, gate = ways.outlook, plan.rows_needed or inf, ways.outlook.window.study.gate
    if needed <= plan.rows:
        return None, f"The present {counted(plan.rows, 'row')} are enough to show such a lift, if it has one."
    alone = [rows or inf for rows in plan.rows_by_reward.values()]
    slowest = alone.index(max(alone))  # The deciding reward is the first, and the others are guardrails.
    forecaster, forecast, gain = outlook.forecasters[slowest], outlook.today[slowest], outlook.gains[slowest]
    reward = forecaster.analysis.reward_name
    if not gain:
        what = "give it a margin above 0" if slowest else "ask for a lift above 0, or give it a margin"
        return "guardrail" if slowest else "rows", f"No logs can show that {reward} is exactly no worse; {what}."
    if step := forecaster.analysis.step_that_runs_out(gate.min_ess):
        why = f"weights multiply, and the sample runs out at step {step}"
        return "min_ess", f"The episodes' length is the obstacle: {why}."
    if (bias := forecaster.analysis.lift.bias) > gain / 3:
        cause = "the kernel's smoothing" if forecaster.analysis.smoothing_bias else "an error in the propensities"
        return "doubt", f"A possible bias is the obstacle: the bounds on {reward} allow {figure(bias)} for {cause}."
    if np.min(forecast.handicap) > gain / 3 or forecast.ess < _RARE:
        why = "production never, or almost never, takes some actions that this candidate prefers"
        return "support", f"Support is the obstacle: {why}, and they are priced at the worst {reward}."
    if not isfinite(needed) or (needed > 1.5 * max(alone) and forecast.ess * forecaster.units < gate.min_ess):
        why = f"it is {percent(forecast.ess)} of the rows, and a launch needs {figure(gate.min_ess)}"
        return "min_ess", f"The effective sample size is the obstacle: {why}."
    if (plan.rows_at_one_look or inf) <= plan.rows:
        why = f"these rows would do for one look, but it is shared among {gate.looks}"
        return "looks", f"The error rate is the obstacle: {why}."
    if slowest:
        why = f"its margin takes {about(max(alone))} rows, and the lift {about(alone[0])}"
        return "guardrail", f"The guardrail on {reward} is the obstacle: {why}."
    if 3 * (ways.rows(outlook.units_alone(forecaster.without_the_range(), gain)) or inf) < max(alone):
        remedy = "Narrow it if you can" if outlook.analysis.known else "Declare [production] and the candidate's scores"
        return "range", f"The range of {reward} is the obstacle: what the logs miss is priced at its far end. {remedy}."
    if ways.window_days and (plan.days_needed or 0) > ways.window_days:
        return "window", f"The window is the obstacle: {counted(ways.window_days, 'day')} never hold enough rows."
    return "rows", f"It only takes more rows: about {figure(needed / plan.rows, digits=2)} times the present ones."
