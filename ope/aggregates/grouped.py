"""Sums with one cell for each label, such as the values of a segment column."""

from dataclasses import dataclass
from typing import Self

from ope.aggregates.sums import Tally, groups_within

_MOST_SUMS = 6 * 1024  # labels x user groups


@dataclass(frozen=True)
class GroupedSums:
    """With users declared, the more labels there are the fewer user groups each has, which bounds the size."""

    labels: tuple[str, ...]  # sorted
    tally: Tally

    def __add__(self, other: Self) -> "GroupedSums":
        labels = tuple(sorted({*self.labels, *other.labels}))
        return GroupedSums(labels, self._spread(labels) + other._spread(labels))

    def _spread(self, labels: tuple[str, ...]) -> Tally:
        place = {label: index for index, label in enumerate(labels)}
        return self.tally.folded(user_groups(labels)).spread([place[label] for label in self.labels], len(labels))


def user_groups(labels: tuple[str, ...]) -> int:
    return groups_within(_MOST_SUMS, len(labels))
