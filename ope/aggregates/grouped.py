"""Sums with one cell for each label, such as the values of a segment column."""

from dataclasses import dataclass
from typing import Any, Self

from ope.aggregates.moments import Moments
from ope.aggregates.sums import Tally


@dataclass(frozen=True)
class GroupedSums:
    labels: tuple[str, ...]  # sorted
    sums: Moments | Tally  # of single decisions, or of sequences

    @property
    def tally(self) -> Tally:
        return self.sums if isinstance(self.sums, Tally) else self.sums.tally

    def __add__(self, other: Self) -> "GroupedSums":
        labels = tuple(sorted({*self.labels, *other.labels}))
        return GroupedSums(labels, self._spread(labels) + other._spread(labels))

    def _spread(self, labels: tuple[str, ...]) -> Any:
        if labels == self.labels:
            return self.sums
        place = {label: index for index, label in enumerate(labels)}
        return self.sums.spread([place[label] for label in self.labels], len(labels))
