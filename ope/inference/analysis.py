"""One candidate on one reward: its summary, read at the caps that each question needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope._base import Span
from ope.aggregates.summary import RewardSummary
from ope.config.rewards import Reward
from ope.config.study import Study
from ope.config.sweep import CAP_GRID
from ope.estimators.terms import UNCAPPED, Terms, users_of
from ope.inference.interval import Headline, Leverage, headline
from ope.inference.lift import Lift
from ope.inference.support import FULL_SUPPORT, SUSPICION, mean_weight_range
from ope.result import Outcome


@dataclass(frozen=True)
class RewardAnalysis:
    study: Study
    reward_name: str
    summary: RewardSummary
    seen: Span  # the smallest and largest reward in the logs
    rows: int
    tail: float  # the gate's one-sided level
    misstated: float = 0  # the relative error that the audit by action has shown in the propensities

    @property
    def reward(self) -> Reward:
        return self.study.rewards[self.reward_name]

    @cached_property
    def reward_range(self) -> Span:
        low = min(0.0, self.seen.low)
        low, high = self.reward.range or (low, self.seen.high if self.seen.high > low else low + 1)
        padded = self.rows < self.summary.horizon * self.summary.tally.term("count")[-1, 0]
        may_end = bool(self.study.logs.episode) and self.summary.horizon > 1  # even if no logged one ends early
        return Span(low, high) + Span(0, 0) if padded or may_end else Span(low, high)  # an ended episode earns 0

    def at(self, *caps: float) -> Terms:
        return Terms.at(caps, self.summary, self.study.sweep, self.reward_range, self.study.logs.discount)

    @cached_property
    def uncapped(self) -> Terms:
        return self.at(UNCAPPED)

    @cached_property
    def cap_grid(self) -> Terms:
        return self.at(*CAP_GRID, UNCAPPED)

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of all weight that each of the largest weights holds."""
        tally = self.uncapped.tally
        log_total = np.log(tally.term("final_weight")[0, 0]) + tally.scale("final_weight")[0]
        return np.asarray(np.exp(self.summary.tails.log_largest - log_total))

    @property
    def largest_share(self) -> float:
        return float(self.shares[0]) if len(self.shares) else float("nan")

    @cached_property
    def users(self) -> float:
        """The effective number of independent units."""
        return float(users_of(self.uncapped)[0])

    @cached_property
    def leverage(self) -> Leverage:
        lasts = min(self.rows / self.uncapped.count[0] / self.uncapped.length, 1)
        floor, heaviest = self.study.logs.exploration_floor, np.exp(self.summary.tails.log_max_weight)
        possible = np.inf
        if floor and self.summary.horizon == 1:
            possible = max(1 / floor, heaviest)
        elif floor:  # a sequence leaves the weights that were seen in one step, whose ratio is at most 1 / floor
            clipping = np.compress(self.summary.clipped[:-1] > 0, self.study.sweep.tallied)
            possible = max(heaviest, clipping.max(initial=1)) / floor
        return Leverage(lasts / self.users, self.largest_share, float(possible - 1) / self.users)

    @cached_property
    def support_missing(self) -> bool:
        """Whether mean weight is below 1 by more than chance explains, under the floor if one is declared."""
        unseen = self.leverage.possible if self.study.logs.exploration_floor else 0
        return mean_weight_range(self.uncapped, heavy=unseen)[1] < FULL_SUPPORT

    @cached_property
    def headline(self) -> Headline:
        return headline(self.cap_grid, self.uncapped, self.leverage)

    @cached_property
    def lift(self) -> Lift:
        excess = self.uncapped.final_weight.value[0] - 1 if mean_weight_range(self.uncapped, SUSPICION)[0] > 1 else 0
        misstated = max(self.misstated, float(excess))
        return Lift(self.cap_grid, self.uncapped, self.tail, self.leverage, self.reward.sign, misstated)

    @cached_property
    def outcome(self) -> Outcome:
        found, logged = self.headline, float(self.uncapped.logged.value[0])
        lift = found.value - logged
        return Outcome(
            logged_value=logged,
            value=found.value,
            lower=found.lower,
            upper=found.upper,
            bound_lower=found.bound_lower,
            bound_upper=found.bound_upper,
            lift=0.0 if abs(lift) <= 1e-14 * abs(logged) else lift,
            lift_lower=self.lift.bound(1),
            lift_upper=self.lift.bound(-1),
            reward_ess=self.summary.tails.reward_ess,
        )
