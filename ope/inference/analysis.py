"""One candidate on one reward, set against what a launch needs of it."""

from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np

from ope._base import Span
from ope.inference.evidence import Evidence
from ope.inference.incumbent import LiftOverIncumbent
from ope.inference.requirements import OwnValue, Requirement
from ope.result import Outcome, Status


@dataclass(frozen=True, kw_only=True)
class RewardAnalysis(Evidence):
    @cached_property
    def reference_value(self) -> float:
        """The value of the policy to beat, which lifts and margins are against: production's, or the incumbent's."""
        if not isinstance(self.lift, LiftOverIncumbent) or not self.incumbent:
            return self.logged_value
        if self.incumbent.decisions == self.decisions:
            return self.incumbent.estimate
        return self.within_possible(self.logged_value + self.lift.incumbent_estimate)

    @property
    def margin(self) -> float:
        """How much worse than the policy to beat the candidate may be, in the reward's units."""
        return self.reward.allowed_loss(self.reference_value)

    @cached_property
    def requirements(self) -> list[Requirement]:
        """A reward that has no say is still measured against a margin of 0."""
        reward, requirements = self.reward, []
        if reward.at_least is not None:
            requirements.append(Requirement("at_least", self._own_value(1), 1, reward.at_least))
        if reward.at_most is not None:
            requirements.append(Requirement("at_most", self._own_value(-1), -1, reward.at_most))
        if self.reward_name == self.study.deciding or reward.margin is not None or not requirements:
            requirements.insert(0, Requirement("margin", self.lift, reward.sign, -reward.sign * self.margin))
        return requirements

    def _own_value(self, direction: int) -> OwnValue:
        return OwnValue(
            value=self.value, estimate=self._headline, direction=direction, tail=self.lift.tail, bias=self._bias
        )

    @cached_property
    def tightest(self) -> Requirement:
        """The requirement that is furthest from being met."""
        return min(self.requirements, key=lambda requirement: requirement.clearance(1))

    def clearance(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        """How far the pessimistic (side 1) or hopeful (side -1) bounds lie on the good side of all thresholds."""
        return min(requirement.clearance(side, growth, tail) for requirement in self.requirements)

    @property
    def needs_range(self) -> bool:
        """Whether a launch depends on how bad one decision can be, and that is unknown."""
        return any(self.lacks_range(requirement.direction) for requirement in self.requirements)

    @property
    def needs_horizon(self) -> bool:
        """The same for how long an episode can go on."""
        return any(self.lacks_horizon(requirement.direction) for requirement in self.requirements)

    @property
    def has_a_say(self) -> bool:
        return self.study.has_a_say(self.reward_name)

    @cached_property
    def status(self) -> Status:
        if self.clearance(-1) < 0:
            return "fail"
        return "pass" if self.clearance(1) > 0 and not (self.needs_range or self.needs_horizon) else "open"

    def relative(self, lift: float) -> float | None:
        """As a share of the value to beat, if that is above 0. What is never negative cannot fall by over 100%."""
        if not self.reference_value > 0:
            return None
        return max(lift / self.reference_value, -1.0 if self._is_never_negative and np.isfinite(lift) else -np.inf)

    @cached_property
    def _headline(self) -> float:
        """The estimate and the lift's bounds come from different sums, and must not contradict each other.

        The bounds are taken at their narrowest, so that the estimate does not depend on who shares alpha.
        """
        alpha = self.study.gate.alpha
        lowest, highest = sorted(self.reference_value + self.lift.bound(side, tail=alpha) for side in (1, -1))
        return self.within_possible(float(np.clip(self.estimate, lowest, highest)))

    @property
    def is_rate(self) -> bool:
        """Whether the value is a share, such as a click rate."""
        seen = self.observed
        is_flag = isclose(seen.total, seen.squares, rel_tol=1e-12) and self._steps == 1
        return seen.span == Span(0, 1) and (bool(self.reward.companions) or is_flag)

    @cached_property
    def outcome(self) -> Outcome:
        value, reference, bias = self._headline, self.reference_value, self.smoothing_bias
        limits = [value, *(self.within_possible(self.value.limit(side) - side * bias) for side in (1, -1))]
        bounds = [*limits, *(self.within_possible(self.value.bound(side) - side * bias) for side in (1, -1))]
        lift = 0.0 if abs(value - reference) <= 1e-14 * abs(reference) else value - reference
        lift_lower, lift_upper = self.lift.bound(1) + 0, self.lift.bound(-1) + 0
        # Each limit is judged by the bound on its own side. A side without a limit shows the other's hopeful bound.
        own = [requirement.figure for requirement in self.requirements if not requirement.is_on_lift]
        return Outcome(
            logged_value=self.logged_value,
            incumbent_value=reference if self.incumbent else None,
            value=value,
            lower=min(limits),
            upper=max(limits),
            bound_lower=min(bounds),
            bound_upper=max(bounds),
            lift=lift,
            lift_lower=lift_lower,
            lift_upper=lift_upper,
            relative_lift=self.relative(lift),
            relative_lift_lower=self.relative(lift_lower),
            relative_lift_upper=self.relative(lift_upper),
            reward_ess=self.summary.tails.reward_ess,
            goal=self.reward.goal,
            margin=None if self.reward.margin is None else self.margin,
            at_most=self.reward.at_most,
            at_least=self.reward.at_least,
            gate_lower=own[0].bound(1) if own else None,
            gate_upper=own[-1].bound(-1) if own else None,
            status=self.status if self.has_a_say else None,
            per=self.reward.per,
            rate=self.is_rate,
        )
