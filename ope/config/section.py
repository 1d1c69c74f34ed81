"""What the sections share. Whatever concerns one key is declared in its type, so that all faults are reported at once.

A validator's `ValueError` continues a sentence that starts with the key. Rules between keys are in `__post_init__`.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Interval, Lt
from pydantic import AfterValidator


def rule(holds: Callable[[Any], object], problem: str) -> AfterValidator:
    """For a key's type. `{}` in the problem stands for the value."""

    def checked(value: Any) -> Any:
        if not holds(value):
            raise ValueError(problem.format(value))
        return value

    return AfterValidator(checked)


_HUGE = 1e100
NonNegative = Annotated[float, Ge(0)]
Count = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), Lt(_HUGE)]
Slope = Annotated[float, Ge(0), Lt(_HUGE)]
Share = Annotated[float, Interval(ge=0, le=1)]
PositiveShare = Annotated[float, Interval(gt=0, le=1)]
ShareBelowOne = Annotated[float, Interval(ge=0, lt=1)]
Columns = Annotated[tuple[str, ...], rule(lambda columns: len(set(columns)) == len(columns), "names a column twice.")]
# The value is not shown, as it may be a URL with a password.
EnvName = Annotated[str, rule(str.isidentifier, "must be the name of an environment variable, not the URL itself.")]


class Section:
    """A table of the config. Sections are plain dataclasses; the loader checks types and refuses unknown keys."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}
