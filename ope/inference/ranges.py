"""What a reward may be where the logs do not show it: its declared limits, or else those that were seen."""

from dataclasses import dataclass

import numpy as np

from ope._base import Span

PLAUSIBLE = 5  # Hopeful bounds let unseen weight earn this many times the mean, counted from the worst reward.
_USER_SPREADS = 2  # An unseen user's mean may lie this many standard deviations from everyone's.


@dataclass(frozen=True, kw_only=True)
class Rewards:
    """What one decision may earn. A side is 1 for bounds from below, and -1 for those from above.

    An episode's return is spread evenly over the horizon, so that `sustained` and `seen` are per decision too.
    """

    possible: Span
    sustained: Span  # over a whole unit, which may be narrower: a game that pays 1 for a win cannot do so at every step
    seen: Span  # the same as `sustained` if the logs show only one value
    mean: float  # under production
    spread: float  # the standard deviation
    sign: int  # 1 if high rewards are good, and -1 for costs
    best_is_plausible: bool = False  # A good policy may well win every game, though it cannot make every user click.

    def extreme(self, side: int) -> float:
        return end_of(self.possible, side)

    def extreme_sustained(self, side: int) -> float:
        return end_of(self.sustained, side)

    def extreme_seen(self, side: int) -> float:
        return end_of(self.seen, side)

    def plausible(self, side: int) -> float:
        """What unseen weight earns: the worst reward, or in a hopeful bound no more than `PLAUSIBLE` allows."""
        if self.best_is_plausible and side != self.sign:
            return self.extreme_sustained(side)
        worst = self.extreme(self.sign)
        hopeful = np.clip(worst + PLAUSIBLE * (self.mean - worst), self.possible.low, self.possible.high)
        return worst if side == self.sign else float(hopeful)

    @property
    def user_gap(self) -> float:
        return min(_USER_SPREADS * self.spread or np.inf, self.sustained.high - self.sustained.low)


def end_of(span: Span, side: int) -> float:
    return span.low if side == 1 else span.high


def scaled(span: Span, factor: float) -> Span:
    return Span(span.low * factor, span.high * factor)
