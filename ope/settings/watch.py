"""How each day's logs are checked against the earlier ones."""

from dataclasses import dataclass

from ope.errors import require
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Watch(Section):
    max_missing_days: int = 0  # days of the window that may have no logs, once the logs have begun
    min_volume: float = 0.5  # the least share of the usual rows that a whole day has
    max_volume: float = 2.0
    max_early_hours: float = 4  # how much earlier than any other day's the last day's rows may stop
    max_reward_change: float = 0.25  # relative to the earlier days' mean
    max_propensity_shift: float = 0.2  # the share of rows that would have to move
    bind_files: bool = True  # whether `ope gate` voids a verdict whose files have changed
    suite: str | None = None  # a Great Expectations suite of the user's, run on the rows

    def __post_init__(self) -> None:
        for name in ("max_missing_days", "max_early_hours", "max_reward_change", "max_propensity_shift"):
            require(getattr(self, name) >= 0, f"{name} is {getattr(self, name)}; it must be 0 or more.")
        require(0 <= self.min_volume < 1, f"min_volume is {self.min_volume}; it must lie in [0, 1).")
        require(self.max_volume > 1, f"max_volume is {self.max_volume}; it must be above 1.")
