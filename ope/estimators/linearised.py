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
from ope.thresholds import ENOUGH_ROWS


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

    def over(self, spans: Mapping[str, Span], rows: float) -> Span:
        """Its range on one of a unit's rows, from those of the columns."""
        ends = np.sort([[slope * spans[name].low, slope * spans[name].high] for name, slope in self.slopes.items()])
        return Span(*(self.value / rows + ends.sum(axis=0)).tolist())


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
    def logged_tangent(self) -> Tangent:
        return Tangent.of(self.metric, {name: self.ratio(name).value[-1] for name in self._columns})

    def range_of_row(self, spans: Mapping[str, Span]) -> Span:
        """Of the plain reward that one row amounts to: the value, plus each column times its slope.

        Each cap has a tangent of its own, and so has production. The range must hold for all of them, or a few heavy
        rows could narrow it for a cap that clips them. The uncapped means count as they stand too, since they fall
        short where support is missing.
        """
        means = np.array([self.ratio(f"weighted_{name}").value for name in self._columns]).T
        # Beside a canary a low cap may leave few effective units, and its ratio is then mostly noise.
        enough = min(self.ess[-1], ENOUGH_ROWS) * (1 - 1e-9)  # Rounding must not choose among caps of equal ESS.
        normalised = (means / self.weight.value[:, None] * self.length)[self.ess >= enough]
        points = np.unique([*normalised, means[-1]], axis=0)
        tangents = [Tangent.of(self.metric, dict(zip(self._columns, point, strict=True))) for point in points]
        ranges = [tangent.over(spans, self.length) for tangent in tangents]
        return sum(
            (each for each in ranges if np.isfinite(each.high - each.low)), self.logged_tangent.over(spans, self.length)
        )
