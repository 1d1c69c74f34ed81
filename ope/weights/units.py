"""Weighted units: all that estimators know of the logs. The kind of log decides only how these are filled."""

from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ope._base import Floats, Ints, once
from ope.data.groups import Cells
from ope.data.sequences import Sequences

LARGEST_LOG = 700.0  # of a number that a float can hold


@dataclass(frozen=True, kw_only=True)
class Weights:
    """One candidate's weights, which all rewards share."""

    sample_weight: Floats | None = None  # [unit]: how many units each stands for, after down-sampling
    user_group: Ints | None = None  # [unit]: set when units of one user depend on each other
    _buckets: dict[tuple[float, ...], Cells] = field(default_factory=dict, init=False)

    @property
    def heaviest(self) -> Floats:
        """[unit]: its largest weight."""
        raise NotImplementedError

    def buckets(self, caps: tuple[float, ...]) -> Cells:
        """The units by how many of the caps clip them."""
        if caps not in self._buckets:
            self._buckets[caps] = Cells.by_cap(self.heaviest, caps)
        return self._buckets[caps]


@dataclass(frozen=True, kw_only=True)
class RowWeights(Weights):
    """One decision a unit."""

    weight: Floats

    @property
    def heaviest(self) -> Floats:
        return self.weight


@dataclass(frozen=True, kw_only=True)
class SequenceWeights(Weights):
    """Episodes or slates. A sequence that has ended counts as keeping its last weight, with reward 0."""

    sequences: Sequences
    group: Ints  # [unit]: of the user if one is declared, or else of the sequence
    log_ratio: Floats  # [row]: of its own decision
    log_weight: Floats  # [row]: of the weight's magnitude
    sign: Floats | None = None  # [row]: for weights that can be negative
    discounts: Floats | None = None  # [row]
    independent: bool = False  # each step's weight stands alone, so the last is not the whole unit's
    examination: Floats | None = None  # [row]: if set, only a unit's mean weight under these has a known mean

    @once
    def weight(self) -> Floats:
        weight = np.exp(np.minimum(self.log_weight, LARGEST_LOG))
        return weight if self.sign is None else weight * self.sign

    def scaled(self, log_scale: Floats | float) -> Floats:
        """[row]: the weights in units of exp(log_scale)."""
        if not np.any(log_scale):
            return self.weight
        weight = np.exp(np.minimum(self.log_weight - log_scale, LARGEST_LOG))
        return weight if self.sign is None else weight * self.sign

    @property
    def heaviest(self) -> Floats:
        return self.sequences.largest(self.weight)

    @once
    def log_final(self) -> Floats:
        """[unit]"""
        return self.log_weight.take(self.sequences.last_rows)

    @once
    def log_largest_by_step(self) -> Floats:
        largest = np.full(self.sequences.horizon, -np.inf)
        np.maximum.at(largest, self.sequences.steps, self.log_weight)
        return largest


W = TypeVar("W", bound=Weights, covariant=True)


@dataclass(frozen=True)
class Units(Generic[W]):
    """The weights with one reward. In sequences, all values are already discounted."""

    weights: W
    reward: Floats  # [row]
    # [row]: the further columns of the metric, or else the `residual` that the weights must correct in a reward model
    companions: dict[str, Floats] = field(default_factory=dict)
    model: Floats | None = None  # [unit]: the reward model's value of the candidate

    @property
    def columns(self) -> dict[str, Floats]:
        """All that are weighted."""
        return {"reward": self.reward} | self.companions

    def without_model(self) -> Self:
        return replace(self, companions={k: each for k, each in self.companions.items() if k != "residual"}, model=None)
