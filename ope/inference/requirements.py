"""What a launch needs of one reward: a lift beyond its margin, a value within its limits, or both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

from ope.inference.bounds import Statistic
from ope.inference.interval import Value


class Bounded(Protocol):
    """A figure with one-sided bounds. A side is 1 for the lower bound, and -1 for the upper."""

    @property
    def estimate(self) -> float: ...

    @property
    def gain_test(self) -> Statistic: ...

    def bound(self, side: int, growth: float = 1, tail: float | None = None) -> float: ...


@dataclass(frozen=True)
class Requirement:
    key: Literal["margin", "at_most", "at_least"]  # as in the config; the deciding reward has a margin of 0 by default
    figure: Bounded
    direction: int  # 1 if the figure must lie above the threshold, and -1 if below
    threshold: float

    @property
    def is_on_lift(self) -> bool:
        return self.key == "margin"

    @property
    def lead(self) -> float:
        """How far the estimate lies on the good side of the threshold."""
        return self.direction * (self.figure.estimate - self.threshold)

    def clearance(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        """The same for the pessimistic (side 1) or hopeful (side -1) bound."""
        return self.direction * (self.figure.bound(side * self.direction, growth, tail) - self.threshold)


@dataclass(frozen=True, kw_only=True)
class OwnValue:
    """The candidate's value, bounded as a lift is: at the gate's level, and cautiously on the side of the limit."""

    value: Value
    estimate: float
    direction: int
    tail: float
    bias: float

    @cached_property
    def _tests(self) -> dict[int, Statistic]:
        return {side: self.value.test(side, cautious=side == self.direction) for side in (1, -1)}

    @property
    def gain_test(self) -> Statistic:
        return self._tests[self.direction]

    def bound(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        bound = float(self._tests[side].lower(tail or self.tail, growth).max()) - self.bias
        return side * max(bound, side * self.value.end(side))
