"""Metrics of several totals, such as clicks per impression, read as if they were plain means (the delta method)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.aggregates.sums import Tally
from ope.estimators.terms import Terms, components_of
from ope.metrics import Metric


@dataclass(frozen=True)
class Tangent:
    """A metric near some means of its columns. As it ignores their scale, the slopes times those means sum to 0."""

    value: float
    slopes: dict[str, float]  # by column

    @classmethod
    def of(cls, metric: Metric, means: Mapping[str, float]) -> "Tangent":
        """An influence is a derivative, so a unit influence for each column gives all the slopes."""
        unit = np.eye(len(means))
        mean = metric.value(**{name: Mean(np.array(means[name]), unit[place]) for place, name in enumerate(means)})
        return cls(float(mean.value), dict(zip(means, mean.influence.tolist(), strict=True)))


@dataclass(frozen=True)
class LinearisedTerms(Terms):
    """The tally holds the metric's companions beside the reward."""

    def of_totals(self, tally: Tally, prefix: str, components: Floats) -> Mean:
        totals = {name: tally.total(prefix + name, components) for name in self._columns}
        mean: Mean = self.metric.value(**totals)
        return mean

    @property
    def _columns(self) -> tuple[str, ...]:
        return "reward", *self.metric.companions

    @cached_property
    def _weighted(self) -> Mean:
        return self.of_totals(self.tally, "weighted_", components_of(self.tally))

    @cached_property
    def weighted_reward(self) -> Mean:
        """What a plain reward with the same self-normalised value and error would sum to."""
        return self._weighted + (self.weight - self.length) * (self._weighted.value / self.length)

    def normalised(self, name: str, plus: str | None = None) -> Mean:
        return self._weighted

    @cached_property
    def tangents(self) -> tuple[Tangent, Tangent]:
        """Of the last cell: at a unit's means as logged, and as weighted."""
        logged, weighted = (
            Tangent.of(self.metric, {name: self.ratio(prefix + name).value[-1] for name in self._columns})
            for prefix in ("", "weighted_")
        )
        return logged, weighted

    def range_of_row(self, spans: Mapping[str, Span]) -> Span:
        """Of the plain reward that one row amounts to: the value, plus each column times its slope."""
        logged, weighted = self.tangents
        tangent = weighted if np.isfinite([*weighted.slopes.values()]).all() else logged
        ends = np.sort([[slope * spans[name].low, slope * spans[name].high] for name, slope in tangent.slopes.items()])
        return Span(*(tangent.value / self.length + ends.sum(axis=0)).tolist())
