"""A second stream that holds a reward's events."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from ope.settings.source import Source


@dataclass(frozen=True, kw_only=True)
class Events(Source):
    on: tuple[str, ...]
    window: timedelta
    aggregate: Literal["first", "sum", "max", "mean"] = "first"
    no_event: float = 0.0
