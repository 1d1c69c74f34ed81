"""From the summaries of a window's days to the result: validate, estimate, compare and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import combinations

import numpy as np

from ope import breakdowns
from ope.additive import total
from ope.checks import Check, Judge, log_checks, row_checks, within_bounds
from ope.errors import Finding
from ope.evidence import Day, Days, Evidence
from ope.gate import Decision, Obstacle, decide
from ope.head_to_head import Contender, difference
from ope.interval import ALPHA
from ope.lift import tail_per_look
from ope.measure import Measure
from ope.profile import EVALUATED
from ope.result import CandidateResult, Comparison, Result
from ope.rules import candidate_rules, log_rules
from ope.settings.study import Study
from ope.support import audit_checks, weight_checks
from ope.sweep import sweep


@np.errstate(all="ignore")
def assess(study: Study, days: Days, checks: Sequence[Check] = (), judge: Judge = within_bounds) -> Result:
    """`checks` are any that were made outside the rows. `judge` says which of all the checks pass."""
    window = _Window(study, days, total(days.values()) or Day())
    pending = [*checks, *window.checks()]
    judged = [replace(check, passed=passed) for check, passed in zip(pending, judge(pending), strict=True)]
    failed = {
        name: [check for check in judged if not check.passed and check.candidate in (None, name)]
        for name in study.candidates
    }
    usable = [name for name in study.candidates if window.measures(name) and not _broken(failed[name])]
    logged, observed = window.whole.logged, window.whole.logged.rewards.get(study.deciding)
    return Result(
        name=study.name,
        unit=study.logs.unit,
        reward=study.deciding,
        goal=study.rewards[study.deciding].goal,
        rows=logged.profile.counts.get(EVALUATED, 0),
        logged_value=observed.total / observed.units if observed else None,
        candidates={name: window.candidate(name, failed[name], usable) for name in study.candidates},
        baseline=study.gate.baseline,
        comparisons=[window.compare(first, second, ALPHA / 2) for first, second in combinations(usable, 2)],
        counts=logged.profile.counts,
        notes=logged.notes,
        checks=judged,
    )


def _broken(failed: Sequence[Check]) -> bool:
    """Whether rows broke a rule, so that figures from the remaining rows would mislead."""
    return any(check.severity == "invalid" and check.kind != "audit" for check in failed)


@dataclass(frozen=True)
class _Window:
    study: Study
    days: Days
    whole: Day
    _measures: dict[str, list[Measure]] = field(default_factory=dict)
    _contenders: dict[tuple[str, frozenset[date | None]], Contender] = field(default_factory=dict)

    def evidence(self, name: str) -> Evidence:
        return self.whole.candidates.get(name, Evidence())

    def by_day(self, name: str) -> dict[date | None, Evidence]:
        found = {when: day.candidates.get(name, Evidence()) for when, day in self.days.items()}
        return {when: evidence for when, evidence in found.items() if evidence.rewards}

    def measures(self, name: str) -> list[Measure]:
        """The candidate on each reward; empty if it has no rows."""
        if name not in self._measures:
            self._measures[name] = self._measure(self.evidence(name), len(self.by_day(name)))
        return self._measures[name]

    def _measure(self, evidence: Evidence, days: int) -> list[Measure]:
        gate, rows = self.study.gate, evidence.profile.counts.get(EVALUATED, 0)
        tail = tail_per_look(gate.alpha / len(self.study.candidates), gate.looks or 1, max(days, 1))
        return [
            Measure(self.study, reward, evidence.rewards[reward], self.whole.logged.rewards[reward].span, rows, tail)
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
            if (measures := self.measures(name)) and (study.logs.max_bad_fraction or not profile.breaches):
                yield from weight_checks(name, measures[0].uncapped, study.gate)

    def compare(self, first: str, second: str, tail: float) -> Comparison:
        """On the days that both were evaluated on."""
        shared = frozenset(self.by_day(first)) & frozenset(self.by_day(second))
        gap = lower = upper = np.nan
        if shared:
            gap, lower, upper = difference(self._contender(first, shared), self._contender(second, shared), tail)
        return Comparison(candidate=first, versus=second, difference=gap, lower=lower, upper=upper)

    def _contender(self, name: str, days: frozenset[date | None]) -> Contender:
        if (name, days) not in self._contenders:
            evidence, measure = self.evidence(name), self.measures(name)[0]
            if len(days) < len(own := self.by_day(name)):
                evidence = total(own[day] for day in own if day in days) or evidence
                measure = self._measure(evidence, len(days))[0]
            self._contenders[name, days] = Contender.of(measure, evidence.pairs)
        return self._contenders[name, days]

    def _against_baseline(self, name: str, usable: list[str]) -> Iterator[Obstacle]:
        baseline, measure = self.study.gate.baseline, self.measures(name)[0]
        if baseline is None or baseline == name:
            return
        found = self.compare(name, baseline, measure.tail) if baseline in usable else None
        if not found or found.difference is None or found.lower is None or found.upper is None:
            yield Obstacle("baseline", f"It cannot be compared with {baseline}.", remedy=f"See why under {baseline}.")
            return
        sign, allowed = measure.reward.sign, measure.reward.margin or 0
        lead, least = sign * found.difference + allowed, sign * (found.lower if sign == 1 else found.upper) + allowed
        if least <= 0:
            message = f"Its lift over {baseline} lies between {found.lower:+.3g} and {found.upper:+.3g}."
            growth = ((lead - least) / lead) ** 2 if lead > 0 else np.inf
            yield Obstacle("baseline", message, growth, f"It looks no better than {baseline}.")

    def _decide(self, name: str, failed: list[Check], usable: list[str]) -> Decision:
        if invalid := [check.finding for check in failed if check.severity == "invalid"]:
            return Decision("invalid", invalid)
        held = [check.finding for check in failed if check.severity == "hold"]
        if not self.measures(name):
            message = "No row is left to evaluate: the candidate may have been trained on them all."
            return Decision("hold", [*held, Finding("trained_until", message, "Wait for logs after trained_until.")])
        days = sum(day is not None for day in self.by_day(name))
        decision = decide(self.measures(name), days, list(self._against_baseline(name, usable)))
        if not held:
            return decision
        return Decision("hold", held + (decision.reasons if decision.verdict == "hold" else []), decision.more_days)

    def candidate(self, name: str, failed: list[Check], usable: list[str]) -> CandidateResult:
        decision, evidence = self._decide(name, failed, usable), self.evidence(name)
        verdict = CandidateResult(
            verdict=decision.verdict,
            reasons=decision.reasons,
            warnings=[check.finding for check in failed if check.severity == "warning"],
            more_days=decision.more_days,
            counts=evidence.profile.counts,
        )
        if name not in usable:
            return verdict
        measure, *later = self.measures(name)
        terms, tails, (estimates, caps) = measure.uncapped, measure.summary.tails, sweep(measure)
        dated = {day: found for day, found in self.by_day(name).items() if day}
        return replace(
            verdict,
            **vars(measure.outcome),
            ess=terms.ess[0],
            ess_fraction=terms.ess[0] / terms.count[0],
            mean_weight=terms.final_weight.value[0],
            max_weight=np.exp(tails.log_max_weight),
            max_weight_share=measure.largest_share,
            negligible_share=tails.negligible / terms.count[0],
            pareto_k=tails.pareto_k,
            estimates=estimates,
            sweep=caps,
            rewards={other.reward_name: other.outcome for other in later},
            segments=breakdowns.segments(evidence.segments, measure),
            days=breakdowns.by_day(dict(sorted(dated.items())), measure),
            ess_by_step=breakdowns.ess_by_step(measure),
            weight_histogram=breakdowns.weight_histogram(measure),
            largest_shares=breakdowns.largest_shares(measure),
        )
