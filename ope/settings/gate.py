"""Thresholds. They act on summaries, so changing one reads no logs."""

from dataclasses import dataclass

from ope.errors import require
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Gate(Section):
    min_ess: float = 100
    min_ess_fraction: float = 0
    min_reward_ess: float = 0
    alpha: float = 0.05
    looks: int | None = None  # 1 for a single evaluation, 30 in the nightly flow
    baseline: str | None = None  # a candidate that the others must beat as well
    propensity_tolerance: float = 0.05
    max_age_days: int = 2  # how old a verdict, and the newest logs behind it, may be

    def __post_init__(self) -> None:
        for name in ("min_ess", "min_reward_ess", "propensity_tolerance", "max_age_days"):
            require(getattr(self, name) >= 0, f"{name} is {getattr(self, name)}; it must be 0 or more.")
        fraction = self.min_ess_fraction
        require(0 <= fraction <= 1, f"min_ess_fraction is {fraction}; it must lie in [0, 1].")
        require(0 < self.alpha < 0.5, f"alpha is {self.alpha}; it must lie in (0, 0.5).")
        require(self.looks is None or self.looks >= 1, f"looks is {self.looks}; it must be 1 or more.")
