"""Thresholds. They act on summaries, so changing one reads no logs."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Interval

from ope.config.section import Count, NonNegative, Section, Share


@dataclass(frozen=True, kw_only=True)
class Gate(Section):
    min_ess: NonNegative = 100
    min_ess_fraction: Share = 0
    min_reward_ess: NonNegative = 0
    alpha: Annotated[float, Interval(gt=0, lt=0.5)] = 0.05
    looks: Annotated[int, Ge(1)] | None = None  # 1 for a single evaluation, 30 in the nightly flow
    baseline: str | None = None  # a candidate that the others must beat as well
    propensity_tolerance: NonNegative = 0.05
    max_age_days: Count = 2  # how old a verdict, and the newest logs behind it, may be
