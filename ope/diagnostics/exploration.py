"""What a candidate's weights would be if production took a uniformly random action some of the time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope._base import Additive, Floats
from ope.config.logs import is_density
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.weights.importance import ratio

_BINS_PER_OCTAVE, _BINS = 8, 320


def can_explore(study: Study) -> bool:
    """Whether the logs hold single decisions among discrete actions, all made by production."""
    logs = study.logs
    return not (logs.sequence or is_density(logs.scale) or logs.embedding or logs.logger or study.canaries)


@dataclass(frozen=True)
class ByPropensity(Additive):
    """Sums over the rows whose propensities p are about the same, for which exploration does about the same."""

    units: Floats
    weights: Floats
    squares: Floats  # of the weights
    inverses: Floats  # 1 / p: over all the rows, this counts the actions that production takes
    uniform_reward: float  # r / p
    collisions: float  # w times the candidate's probability: how surely it takes the actions that it takes
    unsupported_squares: float  # infinite if the unsupported share is unknown

    @classmethod
    def of(cls, batch: Batch, study: Study, name: str) -> Self:
        weight = ratio(batch, study, name)
        sample_weight = np.ones(len(batch)) if batch.sample_weight is None else batch.sample_weight
        propensity = np.exp(batch[c.PROPENSITY]) if study.logs.scale == "log" else batch[c.PROPENSITY]
        bins = (-np.log2(propensity) * _BINS_PER_OCTAVE).clip(0, _BINS - 1).astype(np.intp)
        sums = (np.bincount(bins, each * sample_weight, _BINS) for each in (1.0, weight, weight**2, 1 / propensity))
        units, weights, squares, inverses = (each.astype(np.float64) for each in sums)
        unsupported = batch[c.unsupported(name)] ** 2 @ sample_weight if c.unsupported(name) in batch else np.inf
        rewards = batch[c.reward(study.deciding)] / propensity @ sample_weight
        collisions = weight**2 * propensity @ sample_weight
        return cls(units, weights, squares, inverses, float(rewards), float(collisions), float(unsupported))

    @property
    def supported_actions(self) -> float:
        """How many production takes on a row, as far as the logs have shown them."""
        return float(self.inverses.sum() / self.units.sum())

    @property
    def uniform_value(self) -> float:
        """Of taking those at random."""
        return self.uniform_reward / float(self.inverses.sum())

    def squares_under(self, rate: float, actions: float, unsupported: float) -> float:
        """mean((w - 1)^2) in the logs of (1 - rate) production + rate / actions."""
        held, total = self.units > 0, self.units.sum()
        units, weights, squares = self.units[held], self.weights[held], self.squares[held]
        growth = 1 - rate + rate / actions * self.inverses[held] / units  # of the propensity
        shown = np.sum(squares / growth - 2 * weights + growth * units) / total
        if not unsupported:
            return float(shown)
        new = max(actions - self.supported_actions, actions * unsupported / 2, 1)  # Each of them gets rate / actions.
        added = self._collisions_among(new, unsupported) * actions / rate - 2 * unsupported + new * rate / actions
        return float(shown + max(added, 0))

    def _collisions_among(self, new: float, unsupported: float) -> float:
        """The sum of the candidate's squared probabilities of the actions that are new.

        It is taken to be as sure of them as of the others, or to spread over them as unevenly, whichever gives more.
        """
        total = float(self.units.sum())
        sureness = self.collisions / float(self.weights.sum()) if self.weights.any() else 1.0
        squares = self.unsupported_squares / total
        if squares == np.inf:
            squares = unsupported**2 + sureness * unsupported * (1 - unsupported)
        unevenness = self.supported_actions * self.collisions / total / max(1 - 2 * unsupported + squares, 1e-12)
        return min(squares, max(unsupported * sureness, squares * unevenness / new))
