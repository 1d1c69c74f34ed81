"""A window's summaries, read as each candidate's analyses and comparisons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import pairwise

import numpy as np

from ope import weights
from ope._base import Floats, total
from ope.aggregates.delta_method import Mean
from ope.aggregates.sums import Tally
from ope.config.study import Study
from ope.data.profile import EVALUATED, SET_ASIDE
from ope.errors import Check
from ope.estimators.terms import Terms
from ope.gate.audit.excess import Excess, action_excesses, misstatement, weight_excesses
from ope.inference.analysis import RewardAnalysis
from ope.inference.bounds import effective_tests, tail_per_look
from ope.inference.change import Daily
from ope.inference.comparison import PairedEstimate, correlation, difference
from ope.inference.incumbent import LiftOverIncumbent
from ope.inference.lift import self_normalised
from ope.inference.support import CONTRADICTION, Misstatement
from ope.result import Comparison
from ope.summarise import CandidateSummary, Days, DaySummary


def _same_rows(first: CandidateSummary, second: CandidateSummary) -> bool:
    """`trained_until` cuts a day's first rows, so equal counts mean equal rows. Rows set aside could be any."""
    ones, others = first.profile.counts, second.profile.counts
    return ones[EVALUATED] == others[EVALUATED] and not (ones.get(SET_ASIDE) or others.get(SET_ASIDE))


@dataclass(frozen=True)
class WindowAnalysis:
    study: Study
    days: Days
    checks: Sequence[Check] = ()  # once judged, they tell more of the candidates' actions
    summed: DaySummary | None = None  # the days' total, if the caller has it already
    _analyses: dict[str, list[RewardAnalysis]] = field(default_factory=dict)
    _misstatements: dict[str, Misstatement] = field(default_factory=dict)
    _estimates: dict[tuple[str, frozenset[date | None]], PairedEstimate] = field(default_factory=dict)

    @cached_property
    def whole(self) -> DaySummary:
        return self.summed or total(self.days.values()) or DaySummary()

    def summary(self, name: str) -> CandidateSummary:
        return self.whole.candidates.get(name, CandidateSummary())

    def by_day(self, name: str) -> dict[date | None, CandidateSummary]:
        """The days on which the candidate has rows."""
        summaries = {when: day.candidates.get(name) for when, day in self.days.items()}
        return {when: summary for when, summary in summaries.items() if summary and summary.rewards}

    def dated(self, name: str) -> dict[date, CandidateSummary]:
        """The same in order, without the rows that have no day."""
        days = self.by_day(name)
        return {day: days[day] for day in sorted(filter(None, days))}

    def analyses(self, name: str) -> list[RewardAnalysis]:
        """The candidate on each reward, the deciding one first; empty if it has no rows."""
        if name not in self._analyses:
            self._analyses[name] = self._analyse(name, self.summary(name), self.tail(name))
        return self._analyses[name]

    def judged(self, name: str) -> list[RewardAnalysis]:
        """Those of the deciding reward and the guardrails."""
        return [analysis for analysis in self.analyses(name) if analysis.has_a_say]

    def passed(self, name: str, check: str) -> bool | None:
        """None if the candidate had no such check."""
        return next((each.passed for each in self.checks if (each.candidate, each.check) == (name, check)), None)

    def analyses_on(self, name: str, days: Collection[date | None]) -> list[RewardAnalysis]:
        own = self.by_day(name)
        if len(days) == len(own):
            return self.analyses(name)
        summary = total(own[day] for day in own if day in days) or CandidateSummary()
        return self._analyse(name, summary, self.tail(name))

    def tail(self, name: str, looks: int | None = None, days: int | None = None) -> float:
        """The chance that one of the candidate's bounds is wrong: its share of alpha, for one look."""
        gate = self.study.gate
        days = days or max(len(self.by_day(name)), 1)
        return tail_per_look(gate.alpha / self._tests, looks or gate.looks or 1, days)

    @cached_property
    def _tests(self) -> float:
        """How many independent tests the candidates amount to. Neighbours in a family are nearly the same test."""
        families: dict[str, list[PairedEstimate]] = {}
        for name, candidate in self.study.candidates.items():
            if candidate.family and name != self.study.gate.incumbent and (summary := self.summary(name)).rewards:
                estimate = PairedEstimate.of(self._analyse(name, replace(summary, joint={}), np.nan)[0], summary.pairs)
                families.setdefault(candidate.family, []).append(estimate)
        tests = float(max(len(self.study.candidates) - bool(self.study.gate.incumbent), 1))
        singles, gate = tests - sum(map(len, families.values())), self.study.gate
        chains = [
            [correlation(*pair) for pair in pairwise(member for member in members if member.differs)]
            for members in families.values()
        ]
        for _ in range(3):  # The count depends a little on the level, and falls towards its fixed point.
            tail = tail_per_look(gate.alpha / tests, gate.looks or 1, max(len(self.days), 1))
            tests = singles + sum(effective_tests(chain, tail) for chain in chains)
        return tests

    @cached_property
    def _action_excesses(self) -> list[Excess]:
        return action_excesses(self.study, self.whole.logged, self.days, CONTRADICTION)

    def _misstated(self, name: str) -> Misstatement:
        """Over the whole window, even where only some days are analysed."""
        if name not in self._misstatements:
            own = weight_excesses(self.study, self.summary(name), self.dated(name), CONTRADICTION)
            self._misstatements[name] = misstatement([*self._action_excesses, *own], self.whole.logged)
        return self._misstatements[name]

    @cached_property
    def _proven_floor(self) -> float | None:
        return self.whole.logged.audit.proven_floor if self.whole.logged.audit else None

    def _floor(self, name: str) -> float | None:
        proven = self._proven_floor if self.passed(name, "unlogged_actions") else None
        return self.study.candidates[name].canary or proven or self.study.logs.exploration_floor

    @cached_property
    def _incumbent(self) -> dict[str, RewardAnalysis]:
        """By reward."""
        name = self.study.gate.incumbent
        return {each.reward_name: each for each in self.analyses(name)} if name else {}

    def _has_joint_sums(self, summary: CandidateSummary) -> bool:
        """Whether the incumbent gave probabilities on every one of these rows."""
        joint, own = summary.joint.get(self.study.deciding), summary.rewards.get(self.study.deciding)
        return bool(joint and own and joint.count == own.at([-1]).term("count")[-1, 0])

    def lacks_incumbent(self, name: str) -> bool:
        """Whether the candidate has to be compared with an incumbent, and cannot be."""
        return self.study.gate.incumbent not in (None, name) and not all(each.incumbent for each in self.analyses(name))

    def _analyse(self, name: str, summary: CandidateSummary, tail: float) -> list[RewardAnalysis]:
        incumbent = self._incumbent if self._has_joint_sums(summary) else {}
        logged, canary = self.whole.logged, self.study.candidates[name].canary
        # A bare count of production's actions cannot say whether it could take all of this candidate's.
        is_paired = canary or self.passed(name, "known_support") is not False
        return [
            RewardAnalysis(
                study=self.study,
                reward_name=reward,
                summary=summary.rewards[reward],
                observed=logged.rewards[reward],
                paired=summary.paired.get(reward) if is_paired else None,
                decisions=summary.decisions,
                tail=tail,
                floor=self._floor(name),
                canary=canary,
                misstated=self._misstated(name),
                smoothing_bias=weights.bias(self.study, name),
                incumbent=incumbent.get(reward),
                joint=summary.joint.get(reward) if incumbent else None,
            )
            for reward in self.study.rewards
            if summary.rewards
        ]

    def daily_terms(self, name: str, analysis: RewardAnalysis) -> Terms:
        """Uncapped, with a cell for each of the candidate's days."""
        cells = [summary.rewards[analysis.reward_name].at([-1]) for summary in self.dated(name).values()]
        return replace(analysis.uncapped, tally=Tally.stack(cells), steps=None)

    def daily_lift(self, name: str, analysis: RewardAnalysis) -> Daily:
        """Over the policy to beat."""
        terms, lift = self.daily_terms(name, analysis), analysis.lift
        if not isinstance(lift, LiftOverIncumbent):
            return self._daily(name, terms, self_normalised(terms), terms.count / terms.ess - 1)
        days = [replace(lift, joint=each.joint[analysis.reward_name]) for each in self.dated(name).values()]
        gaps = Mean(np.array([day.estimate for day in days]), np.array([day.at_the_mean.stderr[-1:] for day in days]))
        return self._daily(name, terms, gaps, np.array([day.distance for day in days]))

    def daily_value(self, name: str, analysis: RewardAnalysis) -> Daily:
        terms = self.daily_terms(name, analysis)
        return self._daily(name, terms, self_normalised(terms) + terms.logged, terms.count / terms.ess)

    def daily_production(self, name: str, analysis: RewardAnalysis) -> Daily:
        terms = self.daily_terms(name, analysis)
        return self._daily(name, terms, terms.logged, np.ones(len(terms.count)))

    def _daily(self, name: str, terms: Terms, figure: Mean, spread: Floats) -> Daily:
        days, scale = list(self.dated(name)), float(np.nanmax(np.abs(terms.logged.value), initial=0))
        return Daily(days=days, value=figure.value, stderr=figure.stderr, units=terms.count, spread=spread, scale=scale)

    def compare(self, first: str, second: str, tail: float) -> Comparison:
        """On the days on which both were evaluated on the same rows."""
        ones, others = self.by_day(first), self.by_day(second)
        shared = frozenset(day for day in ones.keys() & others.keys() if _same_rows(ones[day], others[day]))
        gap = lower = upper = np.nan
        if shared:
            gap, lower, upper = difference(self._estimate(first, shared), self._estimate(second, shared), tail)
        return Comparison(candidate=first, versus=second, difference=gap, lower=lower, upper=upper)

    def _estimate(self, name: str, days: frozenset[date | None]) -> PairedEstimate:
        if (name, days) not in self._estimates:
            pairs = total(summary.pairs for day, summary in self.by_day(name).items() if day in days)
            self._estimates[name, days] = PairedEstimate.of(self.analyses_on(name, days)[0], pairs)
        return self._estimates[name, days]
