"""A window's summaries, read as each candidate's measures, checks and comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np

from ope._base import total
from ope.config.study import Study
from ope.data.profile import EVALUATED, SET_ASIDE
from ope.data.rules import candidate_rules, log_rules
from ope.diagnostics.loggers import logger_checks
from ope.errors import Check
from ope.gate.assumptions import widened
from ope.gate.checks import log_checks, row_checks
from ope.gate.rankings import position_checks
from ope.inference.analysis import RewardAnalysis
from ope.inference.comparison import PairedEstimate, difference
from ope.inference.lift import tail_per_look
from ope.inference.support import audit_checks, misstatement, weight_checks
from ope.result import Comparison
from ope.summarise import CandidateSummary, Days, DaySummary


def _same_rows(first: CandidateSummary, second: CandidateSummary) -> bool:
    """`trained_until` cuts a day's first rows, so equal counts mean equal rows. Rows set aside could be any."""
    ones, others = first.profile.counts, second.profile.counts
    return ones[EVALUATED] == others[EVALUATED] and not (ones.get(SET_ASIDE) or others.get(SET_ASIDE))


@dataclass(frozen=True)
class Window:
    study: Study
    days: Days
    whole: DaySummary
    _measures: dict[str, list[RewardAnalysis]] = field(default_factory=dict)
    _contenders: dict[tuple[str, frozenset[date | None]], PairedEstimate] = field(default_factory=dict)

    def evidence(self, name: str) -> CandidateSummary:
        return self.whole.candidates.get(name, CandidateSummary())

    def by_day(self, name: str) -> dict[date | None, CandidateSummary]:
        found = {when: day.candidates.get(name, CandidateSummary()) for when, day in self.days.items()}
        return {when: evidence for when, evidence in found.items() if evidence.rewards}

    def measures(self, name: str) -> list[RewardAnalysis]:
        """The candidate on each reward; empty if it has no rows."""
        if name not in self._measures:
            self._measures[name] = self._measure(self.evidence(name), len(self.by_day(name)))
        return self._measures[name]

    @cached_property
    def _misstated(self) -> float:
        return misstatement(self.whole.logged.audit)

    def _measure(self, evidence: CandidateSummary, days: int) -> list[RewardAnalysis]:
        gate, rows = self.study.gate, evidence.profile.counts.get(EVALUATED, 0)
        tail = tail_per_look(gate.alpha / len(self.study.candidates), gate.looks or 1, max(days, 1))
        observed = self.whole.logged.rewards
        return [
            RewardAnalysis(
                self.study, reward, evidence.rewards[reward], observed[reward].span, rows, tail, self._misstated
            )
            for reward in self.study.rewards
            if evidence.rewards
        ]

    def checks(self) -> Iterator[Check]:
        study, logged = self.study, self.whole.logged
        yield from row_checks(logged.profile, log_rules(study), study.logs.max_bad_fraction, None)
        yield from log_checks(study, logged)
        yield from audit_checks(logged.audit, study.gate)
        for name in study.candidates:
            profile = self.evidence(name).profile
            yield from row_checks(profile, candidate_rules(study, name), study.logs.max_bad_fraction, name)
            if (measures := self.measures(name)) and (study.logs.max_bad_fraction or not profile.violations):
                yield from weight_checks(name, measures[0].uncapped, study.gate)
                yield from position_checks(name, measures[0])
                yield from logger_checks(name, self.evidence(name).extras.loggers, measures[0])

    def compare(self, first: str, second: str, tail: float) -> Comparison:
        """On the days on which both were evaluated on the same rows."""
        ones, others = self.by_day(first), self.by_day(second)
        shared = frozenset(day for day in ones.keys() & others.keys() if _same_rows(ones[day], others[day]))
        gap = lower = upper = np.nan
        if shared:
            gap, lower, upper = difference(self._contender(first, shared), self._contender(second, shared), tail)
        found = Comparison(candidate=first, versus=second, difference=gap, lower=lower, upper=upper)
        return widened(found, self.study, first, second)

    def _contender(self, name: str, days: frozenset[date | None]) -> PairedEstimate:
        if (name, days) not in self._contenders:
            evidence, measure = self.evidence(name), self.measures(name)[0]
            if len(days) < len(own := self.by_day(name)):
                evidence = total(own[day] for day in own if day in days) or evidence
                measure = self._measure(evidence, len(days))[0]
            self._contenders[name, days] = PairedEstimate.of(measure, evidence.pairs)
        return self._contenders[name, days]
