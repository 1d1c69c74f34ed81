"""Row rules, each declared once: a name, an expression that is true on broken rows, and a remedy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf, log

import polars as pl

from ope._base import Span
from ope.config.logs import Logs, is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch

LARGEST_NUMBER = 1e50  # for rewards and weights, so that sums of their squares stay finite
SLACK = 1e-6  # How far above 1 a probability may lie, if it was summed in single precision.
ROUNDING = 2e-3  # The relative error in a probability that is put down to rounding.
LOG_HINT = 'If it holds logarithms, as its negative values suggest, declare scale = "log".'
DENSITY_HINT = 'If it holds densities, declare scale = "density".'


@dataclass(frozen=True)
class Rule:
    check: str
    alias: str
    column: str  # as the user knows it
    broken: pl.Expr
    requirement: str
    remedy: str
    tolerable: bool = True  # whether `max_bad_fraction` may set its rows aside
    safe: Span | None = None  # values that keep the rule: a full column within it needs no closer look
    evident: Callable[[Batch], bool] | None = None  # the same for a rule that compares rows: true if none can break it
    if_negative: str = ""  # more advice, for when some of the broken values are negative

    def is_plainly_kept(self, batch: Batch) -> bool:
        return batch.within(self.alias, self.safe) if self.safe else bool(self.evident and self.evident(batch))

    @property
    def optional(self) -> bool:
        """Whether it concerns a column that most logs lack, so that its passing is no news."""
        return self.alias == c.UNDECIDED or (self.alias == c.DROP_PROBABILITY and self.column == "pdrop")

    @property
    def name(self) -> str:
        return f"{self.check}({self.column})"


def present(alias: str, column: str, remedy: str = "Fill it in at the source, or remove those rows.") -> Rule:
    return Rule("not_null", alias, column, pl.col(alias).is_null(), "must not be empty", remedy, safe=Span(-inf, inf))


def in_range(check: str, alias: str, column: str, safe: Span, requirement: str, remedy: str) -> Rule:
    return Rule(check, alias, column, ~pl.col(alias).is_between(safe.low, safe.high), requirement, remedy, safe=safe)


def _if_finite(rule: Rule) -> Rule:
    """The rule, less the rows that the rule on finite numbers reports."""
    return replace(rule, broken=rule.broken & pl.col(rule.alias).is_finite())


def with_rounding(low: float, high: float) -> Span:
    """A range, widened by what arithmetic and single precision may add to its ends."""
    below, above = (1e-9 * (high - low) + min(2**-24 * abs(end), SLACK * (high - low)) for end in (low, high))
    return Span(low - below, high + above)


def number(alias: str, column: str) -> Iterator[Rule]:
    yield present(alias, column)
    finite = Span(-LARGEST_NUMBER, LARGEST_NUMBER)
    yield in_range("finite", alias, column, finite, "must be a finite number", "Correct those values at the source.")


def probability(logs: Logs, alias: str, column: str) -> Iterator[Rule]:
    yield from number(alias, column)
    low, high, requirement = {
        "probability": (1 / LARGEST_NUMBER, 1 + SLACK, "must lie in (0, 1]"),
        "density": (1 / LARGEST_NUMBER, LARGEST_NUMBER, "must be above 0"),
        "log": (-LARGEST_NUMBER, SLACK, "must be at most 0, as the log of a probability"),
        "log_density": (-LARGEST_NUMBER, LARGEST_NUMBER, "must be the log of a density"),
    }[logs.scale]
    remedy = f"Log the probability with which production chose the action; it cannot be 0. {DENSITY_HINT}"
    rule = _if_finite(in_range("propensity_range", alias, column, Span(low, high), requirement, remedy))
    yield replace(rule, if_negative=LOG_HINT)


def _propensity(logs: Logs) -> Iterator[Rule]:
    column, floor = str(logs.propensity), logs.exploration_floor
    yield from probability(logs, c.PROPENSITY, column)
    if floor is not None:
        least = floor * (1 - 1e-3)  # Logs are often rounded.
        below = pl.col(c.PROPENSITY) < (log(least) if is_log(logs.scale) else least)
        remedy = "Declare the floor that the logger really keeps, or remove exploration_floor."
        requirement = f"must be at least the declared exploration floor, {floor:g}"
        yield Rule("exploration_floor", c.PROPENSITY, column, below, requirement, remedy, tolerable=False)


def _reward(alias: str, column: str, declared: tuple[float, float] | None) -> Iterator[Rule]:
    """A reward out of range, an infinite one too, is never set aside: it may be the very worst outcome."""
    present, finite = number(alias, column)
    is_nan = pl.col(alias).is_nan()
    yield from (present, replace(finite, broken=is_nan))
    outside = replace(finite, check="reward_range")
    if declared:
        requirement = f"must lie in the declared range [{declared[0]:g}, {declared[1]:g}]"
        remedy = "Correct those rewards, or widen the range."
        outside = in_range("reward_range", alias, column, with_rounding(*declared), requirement, remedy)
    yield replace(outside, broken=outside.broken & ~is_nan, tolerable=False)


def _companion(alias: str, column: str, key: str, meaning: str) -> Iterator[Rule]:
    yield from number(alias, column)
    remedy = f"{meaning}: correct the column, or name another as {key}."
    yield _if_finite(in_range(f"{key}_range", alias, column, Span(0, LARGEST_NUMBER), "must be 0 or more", remedy))


def log_rules(study: Study) -> list[Rule]:
    """The rules of all logs. Each kind of log adds its own."""
    logs = study.logs
    rules = list(_propensity(logs))
    for name, reward in study.rewards.items():
        rules += _reward(c.reward(name), reward.column or reward.expression or name, reward.range)
        for key, column in reward.companions.items():
            rules += _companion(c.companion(key, name), column, key, reward.metric.companions[key])
        if reward.q_logged:
            rules += number(c.q_logged(name), reward.q_logged)
    for flag in logs.terminal:
        broken, remedy = ~pl.col(c.terminal(flag)).is_in([0.0, 1.0]).fill_null(False), "Flag each episode's last row."
        rules.append(Rule("terminal", c.terminal(flag), flag, broken, "must be true or false", remedy, tolerable=False))
    keys = {c.ACTION: None if logs.kernel else logs.action, c.USER: logs.user, c.ID: logs.id}
    rules += [present(alias, name) for alias, name in keys.items() if name]
    if logs.time:
        broken, remedy = pl.col(c.TIME).is_null(), "Correct those times, or declare how they are spelled."
        rules.append(Rule("time", c.TIME, logs.time, broken, "must be a date or a time", remedy, safe=Span(-inf, inf)))
    if logs.where:
        broken, remedy = pl.col(c.UNDECIDED).is_not_null(), "Correct those cells, or read them with try_cast."
        rules.append(Rule("where_cells", c.UNDECIDED, logs.where, broken, "must be true or false", remedy))
    column, alias = logs.drop_probability or "pdrop", c.DROP_PROBABILITY  # A reader may supply it unasked.
    broken = ~pl.col(alias).is_between(0, 1, "left").fill_null(False)
    remedy = "A row that was kept cannot have been certain to be dropped: correct the column."
    rules.append(Rule("drop_probability", alias, column, broken, "must lie in [0, 1)", remedy, safe=Span(0, 1 - 1e-16)))
    return rules
