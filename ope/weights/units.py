"""Weighted units: all that estimators know of the logs. The kind of log decides only how these are filled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ope._base import Floats, Ints, Span, once


@dataclass(frozen=True, kw_only=True)
class Units:
    reward: Floats
    residual: Floats | None = None  # shaped like `reward`: what the weights must correct in the reward model
    model: Floats | None = None  # [unit]: the reward model's value of the candidate
    mass: Floats | None = None  # [unit]: how many units each stands for, after down-sampling
    user_group: Ints | None = None  # [unit]: set when units of one user depend on each other


@dataclass(frozen=True, kw_only=True)
class WeightedRows(Units):
    """One decision a unit. Arrays are [unit]."""

    weight: Floats
    reward_span: Span

    @once
    def weighted_reward(self) -> Floats:
        return self.weight * (self.reward if self.mass is None else self.reward * self.mass)


@dataclass(frozen=True, kw_only=True)
class WeightedSequences(Units):
    """Episodes or slates. Arrays are [step, unit], and rewards and residuals are already discounted.

    A sequence that has ended keeps its last weight, with reward 0.
    """

    log_weight: Floats  # of the weight's magnitude
    sign: Floats | None = None  # for weights that can be negative
    independent: bool = False  # each step's weight stands alone, so the last is not the whole unit's
    first_row: Ints  # [unit]: where it starts in its batch
    real: NDArray[np.bool_]  # False past a sequence's end
    discounts: Floats  # [step]
    group: Ints  # [unit], in rising order: of the user if one is declared, or else of the sequence
