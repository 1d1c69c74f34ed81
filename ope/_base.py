"""Values that merge with `+`, so that batches, files, workers and days combine in any order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


def add(left: Any, right: Any) -> Any:
    """`+`, with None as nothing and dictionaries merged key by key."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict):
        return left | {key: add(left.get(key), value) for key, value in right.items()} if right else left
    return left + right


def total(values: Iterable[T | None]) -> T | None:
    result: T | None = reduce(add, values, None)
    return result


@dataclass(frozen=True)
class Additive:
    """A dataclass that adds field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            **{name: add(getattr(self, name), getattr(other, name)) for name in self.__dataclass_fields__}
        )


@dataclass(frozen=True)
class Span:
    low: float
    high: float

    def __add__(self, other: Self) -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


class once(Generic[T]):
    """`functools.cached_property` without the lock that, on Python 3.11, makes threads take turns at it."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self.work = work

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self.work.__name__] = self.work(instance)
        return value
