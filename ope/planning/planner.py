"""From a window's summaries to a plan: each candidate's options, the cheapest, and what stands in its way today."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, isfinite
from typing import TypeVar

import numpy as np

from ope.config.rewards import amount_of
from ope.config.study import Study
from ope.data.profile import EVALUATED
from ope.diagnostics.exploration import can_explore
from ope.errors import Finding, require
from ope.formatting import counted, figure, percent
from ope.gate.outlook import CANARY_SHARES, Outlook
from ope.gate.window import Window
from ope.inference.forecast import POWER, fewest_units
from ope.planning.options import Options
from ope.planning.plan import CandidatePlan, Obstacle, Option, Plan
from ope.result import Result
from ope.summarise import Days

EXPLORATION_RATES = (0.02, 0.05)
_LONGEST_WAIT = 180  # days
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
def plan_of(study: Study, days: Days, result: Result, question: Question) -> Plan:
    """`result` is that of the same days. If it has a date, they are a window of the study's length."""
    window, window_days = Window.given(study, days, result.checks), study.window.days if result.date else None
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
        candidates={name: _candidate(window, name, result, question, window_days) for name in names},
    )


def _candidate(window: Window, name: str, result: Result, question: Question, window_days: int | None) -> CandidatePlan:
    verdict, reasons = result.candidates[name].verdict, result.candidates[name].reasons
    judged = [analysis for analysis in window.analyses(name) if analysis.has_a_say]
    if verdict == "invalid" or not judged:
        obstacle: Obstacle = "invalid" if verdict == "invalid" else "doubt"
        return CandidatePlan(
            verdict=verdict, obstacle=obstacle, explanation=f"It cannot be planned for. {_whole(reasons[0])}"
        )
    rows = window.summary(name).profile.counts[EVALUATED]
    if flat := [each.reward_name for each in judged if not each.unit_spread > 0]:
        explanation = f"It cannot be planned for until {flat[0]} has varied: the logs do not show how noisy it is."
        return CandidatePlan(verdict=verdict, rows=rows, obstacle="rows", explanation=explanation)

    deciding = judged[0]
    lift = amount_of("lift", question.lift, deciding.logged_value)
    # Guardrails are expected not to move, so that their margins are all the room that they have.
    outlook = Outlook(
        window, name, {each.reward_name: each.margin + (lift if each is deciding else 0) for each in judged}
    )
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
        rows_by_reward=dict(zip(outlook.gains, map(ways.rows, _units_alone(outlook)), strict=True)),
        explanation="",
        options=[*options, ways.ab_test()],
    )
    in_the_way, explanation = _obstacle(plan, outlook, ways)
    if doubts := [reason for reason in reasons if verdict == "hold" and reason.check not in _GROWING]:
        in_the_way, explanation = (
            in_the_way or "doubt",
            f"{explanation} No number of rows settles this: {_whole(doubts[0])}",
        )
    # What the range costs is saved by a change of the config, for which no traffic need be moved.
    cheapest = _cheapest([today] if in_the_way == "range" else options, rows, window.study.window.days)
    return replace(plan, obstacle=in_the_way, explanation=explanation, cheapest=cheapest)


def _whole(finding: Finding) -> str:
    return f"{finding.message} {finding.remedy}".strip()


def _units_alone(outlook: Outlook) -> list[float]:
    tail, pairs = outlook.window.tail(outlook.name), zip(outlook.today, outlook.gains.values(), strict=True)
    return [fewest_units(partial(forecast.power, gain, tail=tail)) for forecast, gain in pairs]


def _disturbance(option: Option) -> tuple[float, bool]:
    """At the same share a canary comes first, since it leaves production as the policy to beat."""
    return option.share, option.kind == "explore"


def _cheapest(options: Sequence[Option], rows: int, patience: int) -> Option | None:
    """Of those that end within a window's length, the one that moves least traffic; or else the quickest."""
    possible = [each for each in options if each.rows and (each.days or 0) <= _LONGEST_WAIT]
    quick = [each for each in possible if (each.days <= patience if each.days else (each.rows or 0) <= 2 * rows)]
    if quick:
        return min(quick, key=_disturbance)
    fewest = min((each.rows or 0 for each in possible), default=0)
    return min((each for each in possible if (each.rows or 0) <= 2 * fewest), key=_disturbance, default=None)


def _obstacle(plan: CandidatePlan, outlook: Outlook, ways: Options) -> tuple[Obstacle | None, str]:
    """The one thing that most stands in the way under today's logging."""
    needed, gate = plan.rows_needed or inf, outlook.window.study.gate
    if needed <= plan.rows:
        return None, f"The present {counted(plan.rows, 'row')} are enough to show such a lift."
    alone = {name: rows or inf for name, rows in plan.rows_by_reward.items()}
    slowest = max(alone, key=alone.__getitem__)
    place = list(alone).index(slowest)
    forecaster, forecast, gain = outlook.forecasters[place], outlook.today[place], outlook.gains[slowest]
    analysis = forecaster.analysis
    if not gain:
        what = "give it a margin above 0" if place else "ask for a lift above 0, or give it a margin"
        return "guardrail" if place else "rows", f"No logs can show that {slowest} is exactly no worse; {what}."
    if step := analysis.step_that_runs_out(gate.min_ess):
        return (
            "min_ess",
            f"The episodes' length is the obstacle: weights multiply, and the sample runs out at step {step}.",
        )
    if np.min(forecast.handicap) > gain / 3 or forecast.ess < _RARE:
        return "support", (
            "Support is the obstacle: production never, or almost never, takes some actions that this candidate "
            f"prefers, and they are priced at the worst {slowest}."
        )
    if not isfinite(needed) or (needed > 1.5 * alone[slowest] and forecast.ess * forecaster.units < gate.min_ess):
        return "min_ess", (
            f"The effective sample size is the obstacle: it is {percent(forecast.ess)} of the rows, and a launch needs "
            f"{figure(gate.min_ess)}."
        )
    if (plan.rows_at_one_look or inf) <= plan.rows:
        return (
            "looks",
            f"The error rate is the obstacle: these rows would do for one look, but it is shared among {gate.looks}.",
        )
    if place:
        return "guardrail", (
            f"The guardrail on {slowest} is the obstacle: its margin takes {figure(alone[slowest])} rows, and the lift "
            f"{figure(next(iter(alone.values())))}."
        )
    centred = fewest_units(partial(forecaster.without_the_range().power, gain, tail=analysis.tail))
    if 3 * (ways.rows(centred) or inf) < alone[slowest]:
        remedy = "Narrow it if you can" if analysis.known else "Declare [production] and the candidate's scores"
        return (
            "range",
            f"The range of {slowest} is the obstacle: what the logs miss is priced at its far end. {remedy}.",
        )
    if ways.window_days and plan.days_needed and plan.days_needed > ways.window_days:
        longer = (
            f"Set window.days to {plan.days_needed}."
            if plan.days_needed <= _LONGEST_WAIT
            else "Nor would a longer one."
        )
        return (
            "window",
            f"The window is the obstacle: {counted(ways.window_days, 'day')} never hold enough rows. {longer}",
        )
    return "rows", f"It only takes more rows: about {figure(needed / plan.rows, digits=2)} times the present ones."
