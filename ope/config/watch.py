"""How each day's logs are checked against the earlier ones."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt

from ope.config.section import Count, NonNegative, Section, ShareBelowOne


@dataclass(frozen=True, kw_only=True)
class Watch(Section):
    max_missing_days: Count = 0  # days of the window that may have no logs, once the logs have begun
    min_volume: ShareBelowOne = 0.5  # the least share of the usual rows that a whole day has
    max_volume: Annotated[float, Gt(1)] = 2.0
    max_early_hours: NonNegative = 4  # how much earlier than any other day's the last day's rows may stop
    max_reward_change: NonNegative = 0.25  # relative to the earlier days' mean
    max_reward_scale: Annotated[float, Gt(1)] = 5  # how many times larger or smaller some days' rewards may be
    max_propensity_shift: NonNegative = 0.2  # the share of rows that would have to move
    bind_files: bool = True  # whether `ope gate` voids a verdict whose files have changed
    suite: str | None = None  # a Great Expectations suite of the user's, run on the rows
