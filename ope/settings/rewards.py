"""What is measured."""

from dataclasses import dataclass
from math import isfinite
from typing import Literal

from ope.errors import require
from ope.settings.events import Events
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Reward(Section):
    column: str | None = None  # the reward's own name if absent
    range: tuple[float, float] | None = None
    goal: Literal["maximize", "minimize"] = "maximize"
    q_logged: str | None = None
    margin: float | None = None  # how much worse than production it may be; makes a later reward a guardrail
    events: Events | None = None

    def __post_init__(self) -> None:
        if self.range:
            low, high = self.range
            require(isfinite(high - low) and low < high, f"range is {list(self.range)}; give finite [lowest, highest].")
        require(self.margin is None or self.margin >= 0, f"margin is {self.margin}; it must be 0 or more.")

    @property
    def sign(self) -> int:
        return 1 if self.goal == "maximize" else -1
