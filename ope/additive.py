"""Values that merge with `+`, so that batches, files, workers and days combine in any order."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, Self, TypeVar

T = TypeVar("T")


def add(left: Any, right: Any) -> Any:
    """`+`, with None as nothing and dictionaries merged key by key."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return left + right


def total(values: Iterable[T | None]) -> T | None:
    result: T | None = reduce(add, values, None)
    return result


@dataclass(frozen=True)
class Additive:
    """A dataclass that adds field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{f.name: add(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)})


@dataclass(frozen=True)
class Span:
    low: float
    high: float

    def __add__(self, other: Self) -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))
