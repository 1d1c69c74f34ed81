"""How much harm could hide in units that the sample missed. It shrinks as the candidate nears production."""

from dataclasses import dataclass

import numpy as np

from ope._base import Span
from ope.inference.bounds import Figure

PLAUSIBLE = 5  # Hopeful bounds let unseen weight earn this many times the mean, counted from the worst reward.
_USER_SPREADS = 2  # An unseen user's mean may lie this many standard deviations from everyone's.


@dataclass(frozen=True, kw_only=True)
class Rewards:
    """What one decision may earn. A side is 1 for bounds from below, and -1 for those from above."""

    possible: Span
    seen: Span  # the same as `possible` if the logs show only one value
    mean: float  # under production
    spread: float  # the standard deviation
    sign: int  # 1 if high rewards are good, and -1 for costs

    def extreme(self, side: int) -> float:
        return self.possible.low if side == 1 else self.possible.high

    def extreme_seen(self, side: int) -> float:
        return self.seen.low if side == 1 else self.seen.high

    def plausible(self, side: int) -> float:
        """What unseen weight earns: the worst reward, or in a hopeful bound no more than `PLAUSIBLE` allows."""
        worst = self.extreme(self.sign)
        hopeful = np.clip(worst + PLAUSIBLE * (self.mean - worst), self.possible.low, self.possible.high)
        return worst if side == self.sign else float(hopeful)

    @property
    def user_gap(self) -> float:
        return min(_USER_SPREADS * self.spread or np.inf, self.possible.high - self.possible.low)


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """How far one more unit moves a mean over all units, for each 1 by which its reward differs from the anchor."""

    avoided: float  # a typical one of those that the candidate takes less often than production
    heaviest: float  # the one with the largest weight in the logs
    user: float  # a user, through the decisions that the candidate changes

    def unseen(self, rewards: Rewards, side: int, anchor: float, favoured: Figure = 0.0) -> Figure:
        """The most that one missed unit could take from a bound: it is avoided and pays well, or is favoured and pays
        badly, or is a user who dislikes the change. Only harm is taken to go beyond the rewards that were seen."""
        bad = rewards.extreme(side) if side == rewards.sign else rewards.extreme_seen(side)
        missed = self.avoided * max(side * (rewards.extreme_seen(-side) - anchor), 0)
        return np.maximum(max(missed, self.user * rewards.user_gap), favoured * max(side * (anchor - bad), 0))
