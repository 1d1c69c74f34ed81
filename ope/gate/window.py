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
from ope.aggregates.transitions import Transitions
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
from ope.inference.markov import MarkovAnalysis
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
    _by_states: dict[str, list[MarkovAnalysis]] = field(default_factory=dict)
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
            self._analyses[name] = self._as_judged(name, self.by_day(name))
        return self._analyses[name]

    def judged(self, name: str) -> list[RewardAnalysis]:
        """Those of the deciding reward and the guardrails."""
        return [analysis for analysis in self.analyses(name) if analysis.has_a_say]

    def passed(self, name: str, check: str) -> bool | None:
        """None if the candidate had no such check."""
        return next((each.passed for each in self.checks if (each.candidate, each.check) == (name, check)), None)

    def analyses_on(self, name: str, days: Collection[date | None]) -> list[RewardAnalysis]:
        return self.analyses(name) if len(days) == len(self.by_day(name)) else self._as_judged(name, days)

    def _summary_on(self, name: str, days: Collection[date | None]) -> CandidateSummary:
        own = self.by_day(name)
        if len(days) == len(own):
            return self.summary(name)
        return total(own[day] for day in own if day in days) or CandidateSummary()

    def by_states(self, name: str, days: Collection[date | None] | None = None) -> list[MarkovAnalysis]:
        """The candidate on each reward by state weights, whether or not they may decide; empty with no state."""
        is_whole = days is None or len(days) == len(self.by_day(name))
        if is_whole and name in self._by_states:
            return self._by_states[name]
        summary = self.summary(name) if days is None else self._summary_on(name, days)
        states = summary.extras.state_weights
        analyses = self._analyse(name, replace(summary, joint={}), self.tail(name)) if states else []
        found = [MarkovAnalysis.of(each, states) for each in analyses if states]
        return self._by_states.setdefault(name, found) if is_whole else found

    def _rewards_judged_by_states(self, name: str) -> set[str]:
        """All or none of those that have a say, since `min_ess` concerns one kind of weight."""
        if "markov" not in self.study.logs.assume:
            return set()
        rewards = {each.reward_name for each in self.by_states(name) if each.looks_markov}
        if (incumbent := self.study.gate.incumbent) and incumbent != name:
            comparable = len(self._shared_days(name, incumbent)) == len(self.by_day(name))
            rewards &= self._rewards_judged_by_states(incumbent) if comparable else set()
        return rewards if rewards >= set(filter(self.study.has_a_say, self.study.rewards)) else set()

    def _as_judged(self, name: str, days: Collection[date | None]) -> list[RewardAnalysis]:
        by_paths = self._analyse(name, self._summary_on(name, days), self.tail(name))
        if not (by_paths and (rewards := self._rewards_judged_by_states(name))):
            return by_paths
        by_states = self.by_states(name, days)
        if (incumbent := self.study.gate.incumbent) and incumbent != name:
            pairs = zip(by_states, self.by_states(incumbent, days), strict=True)
            by_states = [replace(own, incumbent=other) for own, other in pairs]
        return [own if own.reward_name in rewards else other for own, other in zip(by_states, by_paths, strict=True)]

    def tail(self, name: str, looks: int | None = None, days: int | None = None) -> float:
        """The chance that one of the candidate's bounds is wrong: its share of alpha, for one look."""
        gate = self.study.gate
        days = days or max(len(self.by_day(name)), 1)
        return tail_per_look(gate.alpha / self._tests, looks or gate.looks or 1, days)

    @cached_property
    def _tests(self) -> float:
        """How many independent tests the candidates amount to. Neighbours in a family are nearly the same test."""
        families: dict[str, list[PairedEstimate]] = {}
        # Their likeness is measured on whole paths, which says nothing of state weights.
        related = {} if "markov" in self.study.logs.assume else self.study.candidates
        for name, candidate in related.items():
            if candidate.family and (estimate := self._against_the_policy_to_beat(name)):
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

    def _against_the_policy_to_beat(self, name: str) -> PairedEstimate | None:
        """Two settings that differ alike from production may lie on opposite sides of the incumbent.

        None if the candidate has no lift, or the incumbent has other rows.
        """

        def against_production(policy: str) -> PairedEstimate:
            summary = self.summary(policy)
            return PairedEstimate.of(self._analyse(policy, replace(summary, joint={}), np.nan)[0], summary.pairs)

        incumbent = self.study.gate.incumbent
        if name == incumbent or not self.summary(name).rewards:
            return None
        if not incumbent:
            return against_production(name)
        if not self.by_day(name).keys() == self._shared_days(name, incumbent) == self.by_day(incumbent).keys():
            return None
        own, other = against_production(name), against_production(incumbent).value
        return replace(own, to_beat=other) if own.value.influence.shape == other.influence.shape else None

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
        return self.study.canaries.get(name) or proven or self.study.logs.exploration_floor

    @cached_property
    def _incumbent(self) -> dict[str, RewardAnalysis]:
        """By reward, and by the weights of whole paths."""
        name = self.study.gate.incumbent
        analyses = self._analyse(name, self.summary(name), self.tail(name)) if name else []
        return {each.reward_name: each for each in analyses}

    def _has_joint_sums(self, summary: CandidateSummary) -> bool:
        """Whether the incumbent gave probabilities on every one of these rows."""
        joint, own = summary.joint.get(self.study.deciding), summary.rewards.get(self.study.deciding)
        return bool(joint and own and joint.count == own.uncapped.term("count")[-1, 0])

    def lacks_incumbent(self, name: str) -> bool:
        """Whether the candidate has to be compared with an incumbent, and cannot be."""
        return self.study.gate.incumbent not in (None, name) and not all(each.incumbent for each in self.analyses(name))

    def _analyse(self, name: str, summary: CandidateSummary, tail: float) -> list[RewardAnalysis]:
        incumbent = self._incumbent if self._has_joint_sums(summary) else {}
        logged, canary = self.whole.logged, self.study.canaries.get(name)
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
                smoothing_bias=weights.bias(self.study, name, reward),
                incumbent=incumbent.get(reward),
                joint=summary.joint.get(reward) if incumbent else None,
            )
            for reward in self.study.rewards
            if summary.rewards
        ]

    def daily_terms(self, name: str, analysis: RewardAnalysis) -> Terms:
        """Uncapped, with a cell for each of the candidate's days."""
        cells = [summary.rewards[analysis.reward_name].uncapped for summary in self.dated(name).values()]
        return replace(analysis.uncapped, tally=Tally.stack(cells), steps=None)

    def daily_lift(self, name: str, analysis: RewardAnalysis) -> Daily:
        """Over the policy to beat."""
        terms, lift = self.daily_terms(name, analysis), analysis.lift
        if isinstance(analysis, MarkovAnalysis):
            lifts = analysis.lift_by_day(
                self._daily_moves(name, name), self._daily_moves(name, self.study.gate.incumbent)
            )
            return self._daily(name, terms, lifts, np.ones(len(terms.count)))
        if not isinstance(lift, LiftOverIncumbent):
            return self._daily(name, terms, self_normalised(terms), terms.count / terms.ess - 1)
        days = [replace(lift, joint=each.joint[analysis.reward_name]) for each in self.dated(name).values()]
        gaps = Mean(np.array([day.estimate for day in days]), np.array([day.at_the_mean.stderr[-1:] for day in days]))
        return self._daily(name, terms, gaps, np.array([day.distance for day in days]))

    def daily_value(self, name: str, analysis: RewardAnalysis) -> Daily:
        terms = self.daily_terms(name, analysis)
        if isinstance(analysis, MarkovAnalysis):
            values = analysis.value_by_day(self._daily_moves(name, name))
            return self._daily(name, terms, values, np.ones(len(terms.count)))
        return self._daily(name, terms, self_normalised(terms) + terms.logged, terms.count / terms.ess)

    def daily_reference(self, name: str, analysis: RewardAnalysis) -> Daily:
        """The value of the policy to beat. It is NaN on the days that only the incumbent has."""
        if incumbent := analysis.incumbent and self.study.gate.incumbent:
            own = next(each for each in self.analyses(incumbent) if each.reward_name == analysis.reward_name)
            daily, shared = self.daily_value(incumbent, own), self.dated(name)
            return replace(daily, value=np.where([day in shared for day in daily.days], daily.value, np.nan))
        terms = self.daily_terms(name, analysis)
        return self._daily(name, terms, terms.logged, np.ones(len(terms.count)))

    def _daily_moves(self, name: str, policy: str | None) -> list[Transitions]:
        """Those of the candidate or of the incumbent, on the candidate's days."""
        days = (self.by_day(policy)[day].extras.transitions for day in self.dated(name)) if policy else ()
        return [day for day in days if day]

    def _daily(self, name: str, terms: Terms, figure: Mean, spread: Floats) -> Daily:
        days, scale = list(self.dated(name)), float(np.nanmax(np.abs(terms.logged.value), initial=0))
        return Daily(days=days, value=figure.value, stderr=figure.stderr, units=terms.count, spread=spread, scale=scale)

    def compare(self, first: str, second: str, tail: float) -> Comparison:
        """On the days on which both were evaluated on the same rows."""
        shared, gap, lower, upper = self._shared_days(first, second), np.nan, np.nan, np.nan
        by_states = [name for name in (first, second) if shared and self.analyses(name)[0].by_states]
        if len(by_states) == 2:
            gap, lower, upper = self.by_states(first, shared)[0].less(self.by_states(second, shared)[0], tail)
        # A candidate that state weights judge has not been held to `min_ess` on its whole paths.
        elif shared and all(self._estimate(name, shared).analysis.ess >= self.study.gate.min_ess for name in by_states):
            gap, lower, upper = difference(self._estimate(first, shared), self._estimate(second, shared), tail)
        return Comparison(candidate=first, versus=second, difference=gap, lower=lower, upper=upper)

    def _shared_days(self, first: str, second: str) -> frozenset[date | None]:
        ones, others = self.by_day(first), self.by_day(second)
        return frozenset(day for day in ones.keys() & others.keys() if _same_rows(ones[day], others[day]))

    def _estimate(self, name: str, days: frozenset[date | None]) -> PairedEstimate:
        if (name, days) not in self._estimates:
            pairs = total(summary.pairs for day, summary in self.by_day(name).items() if day in days)
            analysis = self.analyses_on(name, days)[0]
            by_paths = analysis.by_paths if isinstance(analysis, MarkovAnalysis) else analysis
            self._estimates[name, days] = PairedEstimate.of(by_paths, pairs)
        return self._estimates[name, days]
