"""How each day's logs are checked against the earlier ones."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt

from ope.config.section import Count, NonNegative, Section, ShareBelowOne


@dataclass(frozen=True, kw_only=True)
class Watch(Section):
    max_missing_days: Count = 0  # days of the window that may have no logs, once the logs have begun
    min_volume: ShareBelowOne = 0.5  # the least share of the usual rows that a whole day has
    max_volume: Annotated[float, Gt(1)] = 2.0  # the most, as a multiple
    max_early_hours: NonNegative = 4  # how much earlier than any other day's the last day's rows may stop
    max_reward_change: NonNegative = 0.25  # of a day's mean reward, relative to the earlier days'
    max_reward_scale: Annotated[float, Gt(1)] = 5  # how many times larger or smaller some days' rewards may be
    max_propensity_shift: NonNegative = 0.2  # the share of a day's propensities that may move to other powers of two
    bind_files: bool = True  # whether `ope gate` voids a verdict whose logs have changed
    suite: str | None = None  # your own Great Expectations suite, as a JSON file
