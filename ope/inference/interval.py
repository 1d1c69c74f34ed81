"""A candidate's own value and its limits: wide where support is unknown, and tight where it is known."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ope.config.sweep import CAP_GRID
from ope.estimators import beta_ips
from ope.estimators.terms import Terms
from ope.inference.bounds import Statistic
from ope.inference.exposure import Exposure
from ope.inference.known_support import KnownSupport
from ope.inference.ranges import Rewards

ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Value:
    """A side is 1 for the lower limit, and -1 for the upper."""

    capped: Terms  # at each cap of the grid, and last uncapped
    rewards: Rewards
    exposure: Exposure
    known: KnownSupport | None
    heaviest_missed: Mapping[int, float]  # by side: the largest weight that known support leaves room for
    may_get_stuck: bool  # whether a unit that the logs missed may well be far worse than any that they show

    @property
    def estimate(self) -> float:
        """`beta_ips` at the cap nearest the square root of the number of units (Ionides, 2008)."""
        cap = np.abs(np.log(CAP_GRID) - np.log(self.capped.count[0]) / 2).argmin()
        return float(beta_ips(self.capped).value[cap])

    def limit(self, side: int) -> float:
        """Of the 95% interval. What is lost earns the worst reward at one end, and a plausible one at the other."""
        return self._within_range(side, self.test(side, cautious=self.may_get_stuck and side == self.rewards.sign))

    def bound(self, side: int) -> float:
        """The limit that assumes nothing: all weight that is not seen earns the extreme reward."""
        return self._within_range(side, self._with_unknown_support(side, self.rewards.extreme(side), cautious=False))

    def test(self, side: int, cautious: bool) -> Statistic:
        """A cautious test gives the extreme reward to lost probability and to missed units, as a launch must."""
        price = self.rewards.extreme(side) if cautious else self.rewards.plausible(side)
        unknown = self._with_unknown_support(side, price, cautious)
        if not self.known:
            return unknown
        known = self._with_known_support(self.known, side, price, cautious)
        is_narrower = known.reach(ALPHA / 2)[-1] <= unknown.reach(ALPHA / 2)[-1]
        return known if self.known.is_complete or is_narrower else unknown

    def end(self, side: int) -> float:
        """Of what is possible."""
        return self.rewards.extreme_sustained(side) * self.capped.length

    def _within_range(self, side: int, statistic: Statistic) -> float:
        return float(np.clip(side * statistic.lower(ALPHA / 2).max(), self.end(1), self.end(-1)))

    def _unseen(self, side: int, price: float, weight: float, cautious: bool) -> float:
        """The missed unit has an extreme reward, or has no weight, or is a user unlike the rest."""
        exposure, rewards = self.exposure, self.rewards
        extreme = rewards.extreme_sustained(side) if cautious else rewards.extreme_seen(side)
        heavy = max(weight, 1) * exposure.lasts * max(side * (price - extreme), 0)
        one_draw = max(heavy, abs(price - rewards.mean)) * exposure.draw_share
        return max(one_draw, rewards.user_gap / exposure.users) * self.capped.length

    def _with_unknown_support(self, side: int, price: float, cautious: bool) -> Statistic:
        terms = self.capped
        value = terms.weighted_reward - price * (terms.weight - terms.length)
        return Statistic(
            mean=side * value.value,
            stderr=value.stderr,
            units=terms.independent[0],
            unseen=self._unseen(side, price, self.exposure.largest_weight, cautious),
            last_cap_only=price != self.rewards.extreme(side),
        )

    def _with_known_support(self, known: KnownSupport, side: int, price: float, cautious: bool) -> Statistic:
        baseline = float(np.clip(self.estimate / known.steps, self.rewards.possible.low, self.rewards.possible.high))
        value = known.value(price, baseline, self.rewards.plausible(-side))
        return Statistic(
            mean=side * value.mean,
            stderr=value.stderr,
            skewness=side * value.skewness,
            last_cap_only=price != self.rewards.extreme(side),
            units=self.capped.independent[0],
            unseen=self._unseen(side, baseline, self.heaviest_missed[side], cautious),
        )
