"""How much harm could hide in units that the sample missed. It shrinks as the candidate nears production."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope._base import Floats
from ope.aggregates.summary import RewardSummary
from ope.estimators.terms import Terms, users_of
from ope.inference.bounds import Figure
from ope.inference.ranges import Rewards


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """How far one more unit moves a mean over all units, for each 1 by which its reward differs from the anchor."""

    summary: RewardSummary
    capped: Terms  # at each cap of the grid, and last uncapped
    uncapped: Terms
    lasts: float  # the share of the horizon that a missed unit is taken to last

    @cached_property
    def units(self) -> float:
        return float(self.uncapped.count[0])

    @cached_property
    def users(self) -> float:
        """The effective number of independent units."""
        return float(users_of(self.uncapped)[0])

    @cached_property
    def largest_weight(self) -> float:
        return float(np.exp(self.summary.tails.log_max_weight))

    @cached_property
    def moved(self) -> float:
        """How much probability the candidate takes from production's actions, summed over steps: mean((1 - w)+)."""
        return max(self.capped.length - float(self.capped.weight.value[0]), 0)

    @cached_property
    def _variances(self) -> Floats:
        """Of one unit's weight, at each cap."""
        return np.asarray(self.capped.final_weight.value**2 * (self.units / self.capped.ess - 1))

    @cached_property
    def weight_spread(self) -> float:
        """The root mean square of w - 1."""
        weight = self.uncapped.final_weight
        variance = np.fmin(weight.stderr[0] ** 2 * self.units, self._variances[-1])
        return float(np.sqrt(max(variance, 0) + (weight.value[0] - 1) ** 2))

    @cached_property
    def _unit_share(self) -> float:
        """Down-sampled rows count by their effective number."""
        return 1 / (self.units if self.uncapped.tally.grouped else self.users)

    @cached_property
    def draw_share(self) -> float:
        """The share of all units that one draw of an action decides: one unit's, or a user's who keeps that action."""
        shown = np.nan_to_num(self.uncapped.final_weight.stderr[0] ** 2 / self._variances[-1])
        return float(np.clip(shown, self._unit_share, 1 / self.users))

    def at_weight(self, weight: float) -> float:
        return max(weight - 1, 0) * self.uncapped.length * self.lasts * self._unit_share

    @cached_property
    def heaviest(self) -> float:
        """To the unit with the largest weight in the logs."""
        return self.at_weight(self.largest_weight)

    @cached_property
    def avoided(self) -> float:
        """To a typical unit of those that the candidate takes less often than production does."""
        shortfall = 1 - self.capped.final_weight.value[0]
        size = np.fmin(self._variances[0] / shortfall + shortfall, 1) if shortfall > 1e-12 else 0
        return float(size * self.uncapped.length * self.lasts * self.draw_share)

    @property
    def user(self) -> float:
        """To a user, through the decisions that the candidate changes."""
        return self.moved / self.users

    def unseen(self, rewards: Rewards, side: int, anchor: float, favoured: Figure = 0.0) -> Figure:
        """The most that one missed unit could take from a bound: it is avoided and pays well, or is favoured and pays
        badly, or is a user who dislikes the change. Only harm is taken to go beyond the rewards that were seen."""
        bad = rewards.extreme_sustained(side) if side == rewards.sign else rewards.extreme_seen(side)
        missed = self.avoided * max(side * (rewards.extreme_seen(-side) - anchor), 0)
        return np.maximum(max(missed, self.user * rewards.user_gap), favoured * max(side * (anchor - bad), 0))
