"""From a question and a window's summaries to the plan of every candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import TypeVar

import numpy as np

from ope.config.rewards import amount_of
from ope.config.study import Study
from ope.diagnostics.exploration import can_explore
from ope.errors import Finding, require
from ope.gate.options import CANARY_SHARES, SHORTAGES, Options
from ope.gate.outlook import Outlook, delay_days
from ope.gate.window import WindowAnalysis
from ope.inference.forecast import POWER
from ope.planning.plan import CandidatePlan, Plan
from ope.result import Result

EXPLORATION_RATES = (0.02, 0.05)

AnyStudy = TypeVar("AnyStudy", bound=Study)
Shares = Sequence[float | str] | float | str | None


@dataclass(frozen=True, kw_only=True)
class Question:
    lift: str | float  # a gain in the reward's units, or such as "2%" of production's value
    explore: tuple[float, ...]
    canary: tuple[float, ...]
    actions: int | None
    may_explore: bool  # Exploration changes the policy to beat, so it is proposed only to those who name its rates.

    @classmethod
    def of(
        cls, lift: str | float, explore: Shares = None, canary: Shares = None, actions: int | None = None
    ) -> "Question":
        require(isinstance(lift, str | int | float), f'lift is {lift!r}; give a number, or a percentage such as "2%".')
        require(0 <= amount_of("lift", lift, 1) < inf, f"lift is {lift}; give the size of the gain, even for a cost.")
        require(actions is None or (isinstance(actions, int) and actions > 1), f"actions is {actions}; give 2 or more.")
        rates, shares = _shares("explore", explore, EXPLORATION_RATES), _shares("canary", canary, CANARY_SHARES)
        return cls(lift=lift, explore=rates, canary=shares, actions=actions, may_explore=explore is not None)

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
    names = sorted(study.candidates, key=lambda name: result.candidates[name].verdict != "hold")
    return Plan(
        name=study.name,
        date=result.date,
        reward=study.deciding,
        goal=result.goal,
        lift=question.lift,
        power=POWER,
        alpha=study.gate.alpha,
        looks=study.gate.looks or 1,
        window_days=study.window.days if result.date else None,
        delay_days=delay_days(study),
        incumbent=result.incumbent,
        candidates={name: _candidate(window, result, name, question) for name in names},
    )


def _candidate(window: WindowAnalysis, result: Result, name: str, question: Question) -> CandidatePlan:
    candidate, judged = result.candidates[name], window.judged(name)
    verdict = candidate.verdict
    if verdict == "invalid" or not judged or name == result.incumbent or window.lacks_incumbent(name):
        text = f"It cannot be planned for. {_whole(candidate.reasons[0])}"
        return CandidatePlan(verdict=verdict, obstacle="invalid" if verdict == "invalid" else "doubt", explanation=text)
    outlook = Outlook(window, name, amount_of("lift", question.lift, judged[0].reference_value))
    options = Options(
        outlook,
        windowed=bool(result.date),
        canary_shares=question.canary,
        exploration_rates=question.explore if question.may_explore else (),
        actions=question.actions,
    )
    if flat := options.constant_reward:
        text = f"It cannot be planned for until {flat} has varied: the logs do not show how noisy it is."
        return CandidatePlan(verdict=verdict, rows=options.present_rows, obstacle="rows", explanation=text)

    obstacle, text = options.obstacle
    reasons = candidate.reasons if verdict == "hold" else []
    if doubts := [reason for reason in reasons if reason.check not in SHORTAGES]:
        obstacle, text = obstacle or "doubt", f"{text} This holds it too: {_whole(doubts[0])}"
    if verdict != "hold" and obstacle:
        text = "It has its verdict already, so nothing need change. The options are for a lift of just that size."
    wants_logs = len(reasons) > len(doubts) and not options.has_enough
    looks_worse = bool(reasons and options.shortfall)
    explored = filter(None, map(options.explore, question.explore))
    return CandidatePlan(
        verdict=verdict,
        rows=options.present_rows,
        lift=judged[0].reward.sign * outlook.lift,
        rows_needed=options.today.rows,
        days_needed=options.today.days,
        rows_at_one_look=options.rows_at_one_look,
        rows_by_reward=options.rows_by_reward,
        obstacle=obstacle,
        explanation=text,
        options=[options.today, *filter(None, [options.more_draws]), *explored, *options.canaries, options.ab_test],
        cheapest=options.cheapest,
        proposed=options.cheapest if wants_logs and not looks_worse else None,
        next_step=options.next_step if wants_logs or looks_worse else "",
    )


def _whole(finding: Finding) -> str:
    return f"{finding.message} {finding.remedy}".strip()
