"""A batch once the policies and the models have had their say."""

from dataclasses import dataclass, field

import polars as pl

from ope._base import Floats
from ope.data.profile import Violation


@dataclass(frozen=True)
class Scored:
    frame: pl.DataFrame  # with the propensity and each candidate's columns
    values: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)  # by candidate: q_logged and v_target
    fits: dict[str, Floats] = field(default_factory=dict)  # sums that measure the models and a declared production
    violations: dict[str, Violation] = field(default_factory=dict)  # rows that contradict a declared production
    action_shares: dict[str, dict[str, float]] = field(default_factory=dict)  # by candidate
