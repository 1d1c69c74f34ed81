"""A second stream that holds a reward's events."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, FiniteFloat

from ope.config.section import Columns, Share, rule
from ope.config.source import Source
from ope.config.sql import Sql
from ope.errors import require

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _with_unit(value: object) -> object:
    if not isinstance(value, str):
        return value
    if spelled := re.fullmatch(r"(-?\d{1,7}(?:\.\d+)?) ?([smhdw])", value):
        return timedelta(**{_UNITS[spelled[2]]: float(spelled[1])})
    raise ValueError(f'is {value!r}; give a number and a unit, such as "30m", "1h" or "7d".')


_IN_RANGE = rule(lambda span: timedelta(0) <= span <= timedelta(366), "is {}; it must be between 0 and 366 days.")
Duration = Annotated[timedelta, BeforeValidator(_with_unit), _IN_RANGE]
_WITHIN_A_YEAR = rule(lambda span: abs(span) <= timedelta(366), "is {}; it must be within 366 days of 0.")
Offset = Annotated[timedelta, BeforeValidator(_with_unit), _WITHIN_A_YEAR]


@dataclass(frozen=True, kw_only=True)
class Events(Source):
    on: Columns  # the columns that tie an event to its decision
    window: Duration  # how long after a decision an event counts, its end included: "30m", "1h", "7d"
    after: Offset = timedelta(0)  # how long after a decision events start to count; below 0 allows for clock skew
    where: Sql | None = None  # a SQL condition that picks these events from among the source's rows
    event_on: tuple[str, ...] | None = None  # the events' names for those columns, if they differ
    id: str | None = None  # the column that names an event; without it, a repeat has the same keys, time and value
    value: FiniteFloat | None = None  # what every event is worth; without it, the reward's column is read
    aggregate: Literal["first", "last", "sum", "max", "mean"] = "first"  # how a decision's events are combined
    no_event: FiniteFloat = 0.0  # the reward of a decision that has none
    max_silence: Duration = timedelta(0)  # how long the stream may be silent and still be trusted
    max_unmatched: Share = 0.5  # the share of events that may be early, late or orphaned

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path or self.table, "The events need a path or a table.")
        require(self.time, "time must name the events' time column.")
        require(self.window, "window must be longer than zero.")
        require(self.after < self.window, "after must be less than window, since both count from the decision.")
        require(self.on, "on must name one or more columns.")
        require(len(self.event_on or self.on) == len(self.on), "event_on must name as many columns as on.")

    @property
    def reach(self) -> timedelta:
        """How far from its decision, either way, an event that counts may be."""
        return max(self.window, -self.after)
