"""What the sections share. Ranges are declared in the types, so that the loader reports every breach at once."""

from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Interval, Lt

_HUGE = 1e100
NonNegative = Annotated[float, Ge(0)]
Count = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), Lt(_HUGE)]
Share = Annotated[float, Interval(ge=0, le=1)]
PositiveShare = Annotated[float, Interval(gt=0, le=1)]
ShareBelowOne = Annotated[float, Interval(ge=0, lt=1)]


class Section:
    """A table of the config. Sections are plain dataclasses; the loader checks types and refuses unknown keys."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}
