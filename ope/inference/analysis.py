"""One candidate on one reward, set against what a launch needs of it."""

from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np

from ope._base import Span
from ope.inference.evidence import Evidence
from ope.result import Outcome, Status


@dataclass(frozen=True, kw_only=True)
class RewardAnalysis(Evidence):
    @property
    def margin(self) -> float:
        """How much worse than production the candidate may be, in the reward's units."""
        return self.reward.allowed_loss(self.logged_value)

    def clearance(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        """How far the pessimistic (side 1) or hopeful (side -1) bound lies on the good side of the margin."""
        sign = self.reward.sign
        return sign * self.lift.bound(side * sign, growth, tail) + self.margin

    @property
    def has_a_say(self) -> bool:
        return self.study.has_a_say(self.reward_name)

    @cached_property
    def status(self) -> Status:
        if self.clearance(-1) < 0:
            return "fail"
        return "pass" if self.clearance(1) > 0 and not (self.needs_range or self.needs_horizon) else "open"

    @property
    def _is_never_negative(self) -> bool:
        return self._declared.low >= 0 and self.reward.metric.keeps_sign

    def relative(self, lift: float) -> float | None:
        """As a share of production's value, if that is above 0. What is never negative cannot fall by over 100%."""
        if not self.logged_value > 0:
            return None
        return max(lift / self.logged_value, -1.0 if self._is_never_negative and np.isfinite(lift) else -np.inf)

    @cached_property
    def outcome(self) -> Outcome:
        logged, bias = self.logged_value, self.smoothing_bias
        floor = 0.0 if self._is_never_negative else -np.inf  # A ratio's tangent may reach below it.
        lower, upper = sorted(max(self.value.limit(side), floor) for side in (1, -1))
        least, most = sorted(max(self.value.bound(side), floor) for side in (1, -1))
        lifts = [self.lift.bound(1), self.lift.bound(-1)]
        value = logged + self.lift.estimate if self.lift.known else self.value.estimate
        # The estimate and the bounds come from different sums, and must not contradict each other.
        value = float(np.clip(np.clip(value, lower, upper), logged + min(lifts), logged + max(lifts)))
        ends = self.return_range
        value = float(np.clip(value, max(ends.low, floor), ends.high))
        lower, upper = max(min(lower - bias, value), ends.low), min(max(upper + bias, value), ends.high)
        lift = 0.0 if abs(value - logged) <= 1e-14 * abs(logged) else value - logged
        relative = [self.relative(each) for each in (lift, *lifts)]
        seen = self.observed
        return Outcome(
            logged_value=logged,
            value=value,
            lower=lower,
            upper=upper,
            bound_lower=min(max(least - bias, ends.low), lower),
            bound_upper=max(min(most + bias, ends.high), upper),
            lift=lift,
            lift_lower=lifts[0] + 0,
            lift_upper=lifts[1] + 0,
            relative_lift=relative[0],
            relative_lift_lower=relative[1],
            relative_lift_upper=relative[2],
            reward_ess=self.summary.tails.reward_ess,
            goal=self.reward.goal,
            margin=None if self.reward.margin is None else self.margin,
            status=self.status if self.has_a_say else None,
            per=self.reward.per,
            rate=seen.span == Span(0, 1)
            and (
                bool(self.reward.companions) or (isclose(seen.total, seen.squares, rel_tol=1e-12) and self._steps == 1)
            ),
        )
