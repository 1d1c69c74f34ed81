"""Ratios of totals, such as clicks per impression, read as if they were plain means (the delta method)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.estimators.terms import Terms


@dataclass(frozen=True)
class RatioTerms(Terms):
    """The tally holds the denominator beside the reward."""

    @cached_property
    def logged(self) -> Mean:
        return self.ratio("return", per="denominator")

    @cached_property
    def of_totals(self) -> Mean:
        """sum(w numerator) / sum(w denominator)."""
        return self.ratio("weighted_reward", per="weighted_denominator")

    @cached_property
    def weighted_reward(self) -> Mean:
        """What a plain reward with the same self-normalised value and error would sum to."""
        return self.of_totals + (self.weight - self.length) * (self.of_totals.value / self.length)

    def normalised(self, name: str, plus: str | None = None) -> Mean:
        return self.of_totals

    @property
    def denominators(self) -> tuple[Floats, Floats]:
        """The mean denominator of a unit, as logged and as weighted."""
        return self.ratio("denominator").value, self.ratio("weighted_denominator").value


def linearised_range(terms: RatioTerms, numerators: Span, denominators: Span) -> Span:
    """The range of the plain reward that one row amounts to: ratio + (numerator - ratio x denominator) / its mean."""
    logged, weighted = (float(each[-1]) for each in terms.denominators)
    ratio, mean = (terms.of_totals, weighted) if weighted > 0 else (terms.logged, logged)
    value = float(ratio.value[-1])
    gaps = np.subtract.outer([numerators.low, numerators.high], value * np.array([denominators.low, denominators.high]))
    return Span(float(value / terms.length + gaps.min() / mean), float(value / terms.length + gaps.max() / mean))
