"""What is measured."""

import re
from dataclasses import dataclass
from math import inf, isfinite
from typing import Annotated, Literal

from ope.config.events import Events
from ope.config.section import NonNegative, Section, Slope, rule
from ope.config.sql import columns_of, is_condition
from ope.errors import ConfigError, require
from ope.metrics import METRICS, Metric

_AMOUNT = re.compile(r"\s*\+?(\d+\.?\d*|\.\d+)\s*(%?)\s*")
_NO_AMOUNT = 'is {!r}; give a number that is 0 or more, or a percentage such as "2%".'

Amount = Annotated[
    NonNegative | str, rule(lambda given: not isinstance(given, str) or _AMOUNT.fullmatch(given), _NO_AMOUNT)
]
Finite = Annotated[float, rule(isfinite, "is {}; give a finite number.")]
Range = Annotated[
    tuple[float, float],
    rule(lambda ends: 0 < ends[1] - ends[0] < inf, "is [{0[0]}, {0[1]}]; give finite [lowest, highest]."),
]


def amount_of(key: str, given: float | str, whole: float) -> float:
    """A number as it stands, or a percentage of the whole."""
    if not isinstance(given, str):
        return given
    if not (spelled := _AMOUNT.fullmatch(given)):
        raise ConfigError(f"{key} {_NO_AMOUNT.format(given)}")
    return float(spelled[1]) * (abs(whole) / 100 if spelled[2] else 1)


@dataclass(frozen=True, kw_only=True)
class Reward(Section):
    column: str | None = None  # the reward's column; NAME if absent
    expression: str | None = None  # SQL on the row's columns, in place of a column
    winsorize_at: float | None = None  # larger values are lowered to this
    per: str | None = None  # a column: the metric is the total of the reward over the total of this
    range: Range | None = None  # one row's [lowest, highest]; needed for costs and for rewards below 0
    return_range: Range | None = None  # the same for an episode's discounted return, under any policy
    max_slope: Slope | None = None  # this reward's own `logs.max_slope`
    goal: Literal["maximize", "minimize"] = "maximize"  # which way is better
    q_logged: str | None = None  # a column: your reward model's prediction for the logged action; first reward only
    margin: Amount | None = None  # how much worse than production it may be, as 0.01 or "2%"
    at_most: Finite | None = None  # an upper limit on the candidate's own value, such as a budget
    at_least: Finite | None = None  # a lower limit on that value
    events: Events | None = None  # a second stream that holds the reward

    def __post_init__(self) -> None:
        require(not (self.column and self.expression), "column and expression are both set; keep one.")
        require(not (self.companions and self.q_logged), "a ratio takes no reward model; remove per or q_logged.")
        require(not (self.events and self.expression), "a reward comes from events or an expression; keep one.")
        require(not (self.companions and self.return_range), "a ratio has no return; remove per or return_range.")
        if self.at_least is not None and self.at_most is not None:
            require(self.at_least < self.at_most, "at_least must be less than at_most.")
        if self.expression is not None:
            require(columns_of(self.expression), "expression reads no column, so no policy could change it.")
        if (cap := self.winsorize_at) is not None:
            low, high = self.range or (-inf, inf)
            require(low < cap < inf, f"winsorize_at is {cap}; give a finite number above the lowest reward.")
            if self.range:
                object.__setattr__(self, "range", (low, min(high, cap)))
        if self.at_most == 0 and self.known_range:
            message = "at_most is 0, but no logs can prove that a thing never happens; give a limit such as 0.001."
            require(self.known_range[0] < 0, message)

    def columns(self, name: str) -> list[str]:
        """All that the reward of that name is worked out from."""
        own = columns_of(self.expression) if self.expression else [self.column or name]
        return [*own, *self.companions.values()]

    @property
    def known_range(self) -> tuple[float, float] | None:
        """As declared. A condition, such as `latency_ms > 500`, needs none."""
        return self.range or ((0.0, 1.0) if self.expression and is_condition(self.expression) else None)

    @property
    def metric(self) -> Metric:
        return next(metric for metric in METRICS if all(getattr(self, key) for key in metric.companions))

    @property
    def companions(self) -> dict[str, str]:
        """The further columns whose totals its metric needs, by the key that names each."""
        return {key: getattr(self, key) for key in self.metric.companions}

    def allowed_loss(self, logged_value: float) -> float:
        """The margin in the reward's own units."""
        return amount_of("margin", self.margin or 0, logged_value)

    @property
    def sign(self) -> int:
        return 1 if self.goal == "maximize" else -1

    @property
    def guarded_sides(self) -> set[int]:
        """Where a launch needs a cautious bound: 1 from below, and -1 from above."""
        return {self.sign} | {side for side, limit in ((1, self.at_least), (-1, self.at_most)) if limit is not None}
