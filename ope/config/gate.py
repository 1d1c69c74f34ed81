"""What a launch needs. All but `incumbent` act on summaries, so changing them reads no logs."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Interval

from ope.config.section import Count, NonNegative, Section, Share


@dataclass(frozen=True, kw_only=True)
class Gate(Section):
    min_ess: NonNegative = 100  # the least effective sample size for a launch, of uncapped weights
    min_ess_fraction: Share = 0  # the same, as a share of the rows, episodes or slates
    min_reward_ess: NonNegative = 0  # the least number of rewards that the estimate rests on
    # The rate of false launches, shared among candidates and looks.
    alpha: Annotated[float, Interval(gt=0, lt=0.5)] = 0.05
    looks: Annotated[int, Ge(1)] | None = None  # how many evaluations share `alpha`: 30 in the nightly flow, or else 1
    incumbent: str | None = None  # a candidate that stands for today's policy: lifts and margins are against it
    baseline: str | None = None  # a candidate that the others must beat as well as production
    propensity_tolerance: NonNegative = 0.05  # the proven error in the propensities at which the logs are invalid
    max_age_days: Count = 2  # how old a verdict, and the newest logs behind it, may be; yesterday is 1
