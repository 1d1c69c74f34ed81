"""What a kind of log says about itself."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ope._base import Floats
from ope.config.logs import AssumptionName, Logs
from ope.config.study import Study
from ope.data.columns import Column
from ope.data.rules import Rule
from ope.data.sequences import Sequences

Signed = tuple[Floats, Floats | None]  # the log of a weight's magnitude, and its sign if it can be negative


@dataclass(frozen=True)
class Seen:
    """What the logs turned out to hold."""

    horizon: int  # the most steps in a unit
    loggers: int


@dataclass(frozen=True, kw_only=True)
class LogKind:
    applies: Callable[[Logs], object]
    check: Callable[[Study], None] = lambda study: None  # refuses the settings that cannot go with it
    columns: Callable[[Logs], Mapping[str, Column]] = lambda logs: {}  # further ones to read, by alias
    rules: Callable[[Logs], Iterable[Rule]] = lambda logs: ()
    assumes: Mapping[AssumptionName, str] = field(default_factory=dict)  # each with its meaning
    relies: Callable[[Logs, Seen], object] = lambda logs, seen: True  # whether a verdict would rest on those
    # The most that a candidate's value of a reward may be off by design.
    bias: Callable[[Study, str, str], float] = lambda study, candidate, reward: 0.0


@dataclass(frozen=True, kw_only=True)
class Layout(LogKind):
    """A kind that says what a unit is and how its rows are weighted. Every log has exactly one."""

    estimators: Mapping[str, str]  # for each label in the results, a function of `ope.estimators`
    combine: Callable[[Floats, Sequences], Signed] | None = None  # the rows' log ratios to their weights
    conditional: bool = False  # probabilities are given the rows above, so their product is the whole unit's
    cumulative: bool = False  # a row's weight is the product of the ratios so far
    independent: bool = False  # each row's weight stands alone, so the last is not the whole unit's
    open_ended: bool = False  # how long a unit lasts may be up to the policy, so it keeps its last weight after its end
    examined: bool = False  # only the examination-weighted mean of a unit's weights has a known mean

    def weights(self, log_ratio: Floats, sequences: Sequences) -> Floats:
        """Each row's weight, as plain floats that may overflow."""
        assert self.combine
        log_weight, sign = self.combine(log_ratio, sequences)
        weight = np.exp(log_weight)
        return weight if sign is None else weight * sign
