"""Values worked out once for each object."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class once(Generic[T]):
    """`functools.cached_property` without the lock that, on Python 3.11, makes threads take turns at it."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self.work = work

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self.work.__name__] = self.work(instance)
        return value
