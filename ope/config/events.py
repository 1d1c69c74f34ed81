"""A second stream that holds a reward's events."""

import re
from dataclasses import dataclass
from datetime import timedelta
from math import isfinite
from typing import TYPE_CHECKING, Literal

from ope.config.section import Share
from ope.config.source import Source
from ope.errors import ConfigError, require

if TYPE_CHECKING:
    Duration = timedelta
else:
    Duration = timedelta | str  # text is converted as the section is built

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST = timedelta(days=366)


def _duration(key: str, value: timedelta | str) -> timedelta:
    if not isinstance(value, timedelta):
        spelled = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", str(value))
        if not spelled:
            raise ConfigError(f'{key} is {value!r}; give a number and a unit, such as "30m", "1h" or "7d".')
        value = timedelta(**{_UNITS[spelled[2]]: float(spelled[1])})
    require(timedelta(0) <= value <= _LONGEST, f"{key} is {value}; it must be between 0 and {_LONGEST.days} days.")
    return value


@dataclass(frozen=True, kw_only=True)
class Events(Source):
    on: tuple[str, ...]  # the columns that tie an event to its decision
    window: Duration  # how long after a decision an event counts, its end included: "30m", "1h", "7d"
    event_on: tuple[str, ...] | None = None  # the events' names for those columns, if they differ
    id: str | None = None  # names an event; without it, a repeat has the same keys, time and value
    value: float | None = None  # what every event is worth; without it, the reward's column is read
    aggregate: Literal["first", "sum", "max", "mean"] = "first"  # of a decision's events
    no_event: float = 0.0  # the reward of a decision that has none
    max_silence: Duration = timedelta(0)  # how long the stream may be silent and still be trusted
    max_unmatched: Share = 0.5  # the share of events that may be late or orphaned

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("window", "max_silence"):
            object.__setattr__(self, key, _duration(key, getattr(self, key)))
        require(self.path or self.table, "The events need a path or a table.")
        require(self.time, "time must name the events' time column.")
        require(self.window, "window must be longer than zero.")
        require(self.on and len(set(self.on)) == len(self.on), "on must name one or more different columns.")
        require(len(self.event_on or self.on) == len(self.on), "event_on must name as many columns as on.")
        require(isfinite(self.no_event + (self.value or 0)), "no_event and value must be finite numbers.")
