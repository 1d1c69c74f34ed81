"""Row rules, each declared once: a name, an expression that is true on broken rows, and a remedy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf, log

import polars as pl

from ope._base import Span
from ope.config.logs import Logs, Scale
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch

LARGEST_NUMBER = 1e50  # for rewards and weights, so that sums of their squares stay finite
_SLACK = 1e-6  # for probabilities that were summed in single precision
_LOG_HINT = 'If it holds logarithms, as its negative values suggest, declare scale = "log".'
_DENSITY_HINT = 'If it holds densities, declare scale = "density".'
_STEPS_HINT = " If the steps are times, which only give the order, set logs.step_is_time = true."
_POSITIONS_HINT = (
    " Weights are normalised place by place, and a gap would mix different positions in one place. If the same "
    "positions are never logged, number the rest 1, 2, 3, ..."
)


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
        return self.alias == c.DROP_PROBABILITY and self.column == "pdrop"

    @property
    def name(self) -> str:
        return f"{self.check}({self.column})"


def present(alias: str, column: str, remedy: str = "Fill it in at the source, or remove those rows.") -> Rule:
    return Rule("not_null", alias, column, pl.col(alias).is_null(), "must not be empty", remedy, safe=Span(-inf, inf))


def _range(check: str, alias: str, column: str, safe: Span, requirement: str, remedy: str) -> Rule:
    return Rule(check, alias, column, ~pl.col(alias).is_between(safe.low, safe.high), requirement, remedy, safe=safe)


def _if_finite(rule: Rule) -> Rule:
    """The rule, less the rows that the rule on finite numbers reports."""
    return replace(rule, broken=rule.broken & pl.col(rule.alias).is_finite())


def _with_rounding(low: float, high: float) -> Span:
    """A range, widened by what arithmetic and single precision may add to its ends."""
    below, above = (1e-9 * (high - low) + min(2**-24 * abs(end), _SLACK * (high - low)) for end in (low, high))
    return Span(low - below, high + above)


def number(alias: str, column: str) -> Iterator[Rule]:
    yield present(alias, column)
    finite = Span(-LARGEST_NUMBER, LARGEST_NUMBER)
    yield _range("finite", alias, column, finite, "must be a finite number", "Correct those values at the source.")


def probability(logs: Logs, alias: str, column: str) -> Iterator[Rule]:
    yield from number(alias, column)
    low, high, requirement = {
        "probability": (1 / LARGEST_NUMBER, 1 + _SLACK, "must lie in (0, 1]"),
        "density": (1 / LARGEST_NUMBER, LARGEST_NUMBER, "must be above 0"),
        "log": (-LARGEST_NUMBER, _SLACK, "must be at most 0, as the log of a probability"),
        "log_density": (-LARGEST_NUMBER, LARGEST_NUMBER, "must be the log of a density"),
    }[logs.scale]
    remedy = f"Log the probability with which production chose the action; it cannot be 0. {_DENSITY_HINT}"
    rule = _if_finite(_range("propensity_range", alias, column, Span(low, high), requirement, remedy))
    yield replace(rule, if_negative=_LOG_HINT)


def _propensity(logs: Logs) -> Iterator[Rule]:
    column, floor = str(logs.propensity), logs.exploration_floor
    yield from probability(logs, c.PROPENSITY, column)
    if logs.mixture_propensity:
        yield from probability(logs, c.MIXTURE, logs.mixture_propensity)
    if floor is not None:
        least = floor * (1 - 1e-3)  # logs are often rounded
        below = pl.col(c.PROPENSITY) < (log(least) if logs.scale.startswith("log") else least)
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
        outside = _range("reward_range", alias, column, _with_rounding(*declared), requirement, remedy)
    yield replace(outside, broken=outside.broken & ~is_nan, tolerable=False)


def _companion(alias: str, column: str, key: str, meaning: str) -> Iterator[Rule]:
    yield from number(alias, column)
    remedy = f"{meaning}: correct the column, or name another as {key}."
    yield _if_finite(_range(f"{key}_range", alias, column, Span(0, LARGEST_NUMBER), "must be 0 or more", remedy))


def sequence_rules(logs: Logs) -> Iterator[Rule]:
    unit, column, noun = logs.unit, str(logs.place), "step" if logs.episode else "position"
    place, first = pl.col(c.PLACE), pl.col(sequences.FIRST)
    gap, hint = place - place.shift(), _STEPS_HINT if logs.episode else _POSITIONS_HINT
    yield present(c.SEQUENCE, str(logs.sequence))
    yield from number(c.PLACE, column)
    for check, broken, requirement, remedy in (
        ("duplicate_step", ~first & (gap == 0), f"must not repeat within one {unit}", "Remove the duplicate rows."),
        (
            "missing_step",
            pl.when(first).then((place != 0) & (place != 1)).otherwise((gap != 1) & (gap != 0)),
            f"must count up by one from 0 or 1, but a {noun} is missing before these",
            f"Restore the missing rows, or remove those {unit}s whole.{hint}",
        ),
        (
            "horizon",
            place > sequences.MAX_HORIZON,
            f"must be at most {sequences.MAX_HORIZON:,}",
            f"Cut {unit}s shorter: importance sampling says nothing at this length.",
        ),
    ):
        yield Rule(check, c.PLACE, column, broken, requirement, remedy, evident=lambda batch: batch.counts_up)
    constant = {c.DROP_PROBABILITY: logs.drop_probability or "pdrop"}
    if logs.user and not logs.user_is_guessed:
        constant[c.USER] = logs.user
    for alias, name in constant.items():
        varies, requirement = ~first & (pl.col(alias) != pl.col(alias).shift()), f"must not vary within one {unit}"
        remedy = f"Each {unit} has one user, and is kept or dropped whole: give all its rows the same value."
        yield Rule(f"varies_within_{unit}", alias, str(name), varies, requirement, remedy)
    too_long = first & ((pl.col(sequences.LAST_DAY) - pl.col(c.DAY)).dt.total_days() > logs.episode_days)
    requirement = f"must end within {logs.episode_days} day(s) of its start"
    yield Rule(
        "episode_days", sequences.LAST_DAY, str(logs.sequence), too_long, requirement, "Raise logs.episode_days."
    )


def list_rules(logs: Logs) -> Iterator[Rule]:
    tolerate = "To set a few such slates aside, raise logs.max_bad_fraction."
    for check, requirement, remedy in (
        ("empty_slate", "must list at least one item", "Do not log the requests that showed nothing."),
        ("list_length", "must be as long as each list beside it", "Log one value for each shown item, in order."),
        ("repeated_item", "must not hold an item twice", "Remove copies, or set logs.repeats if draws may repeat."),
        ("not_offered", "must hold only items that were offered", "Log all that production could have shown."),
    ):
        alias = c.list_fault(check)
        yield Rule(check, alias, str(logs.action), pl.col(alias).is_not_null(), requirement, f"{remedy} {tolerate}")


def log_rules(study: Study) -> list[Rule]:
    """The rules that concern every candidate."""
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
    keys = {
        c.USER: logs.user,
        c.ID: logs.id,
        c.EMBEDDING: logs.embedding,
        c.LOGGER: logs.logger,
        c.STATE: logs.markov_state,
    }
    if logs.action:
        rules += number(c.ACTION, logs.action) if logs.kernel else [present(c.ACTION, logs.action)]
    rules += [present(alias, name) for alias, name in keys.items() if name]
    if logs.time:
        broken, remedy = pl.col(c.TIME).is_null(), "Correct those times, or declare how they are spelled."
        rules.append(Rule("time", c.TIME, logs.time, broken, "must be a date or a time", remedy, safe=Span(-inf, inf)))
    column, alias = logs.drop_probability or "pdrop", c.DROP_PROBABILITY  # a reader may supply it unasked
    broken = ~pl.col(alias).is_between(0, 1, "left").fill_null(False)
    remedy = "A row that was kept cannot have been certain to be dropped: correct the column."
    rules.append(Rule("drop_probability", alias, column, broken, "must lie in [0, 1)", remedy, safe=Span(0, 1 - 1e-16)))
    if logs.ranked and logs.action:
        rules += list_rules(logs)
    if logs.episode or logs.slate:
        rules += sequence_rules(logs)
    return rules


def candidate_rules(study: Study, name: str) -> list[Rule]:
    """The rules whose breach spoils only this candidate."""
    candidate, alias, scale = study.candidates[name], c.target(name), study.target_scale(name)
    column = candidate.target or f"probability under {name}"
    model = list(number(c.v_target(name), candidate.v_target)) if candidate.v_target else []
    if study.smoothed(name):
        return [
            *number(alias, column),
            *_weight(study, alias, column, pl.lit(-log(study.logs.bandwidth or 1))),
            *model,
        ]
    requirement, high = _TARGETS[scale]
    safe = Span(-inf if scale.startswith("log") else 0, high)
    remedy = f"Give the candidate's probability of the logged action. {_DENSITY_HINT}"
    in_range = replace(_range("target_range", alias, column, safe, requirement, remedy), if_negative=_LOG_HINT)
    rules = [present(alias, column), in_range]
    if candidate.table:
        remedy = 'Add the missing rows to the table, or declare uncovered = "zero" if the candidate never does this.'
        rules[0] = replace(rules[0], check="table_covers", requirement="must be given by the table", remedy=remedy)
    if (scale, study.logs.scale) != ("probability", "probability"):
        rules += _weight(study, alias, column, _logarithm(alias, scale))
    return rules + model


def _logarithm(alias: str, scale: Scale) -> pl.Expr:
    return pl.col(alias) if scale.startswith("log") else pl.col(alias).log()


def _weight(study: Study, alias: str, column: str, log_target: pl.Expr) -> Iterator[Rule]:
    logs = study.logs
    if logs.sequence and logs.weighting in ("whole", "cascade"):  # products are taken in log space
        return
    broken = (log_target - _logarithm(c.PROPENSITY, logs.scale)).fill_nan(0) > log(LARGEST_NUMBER)
    remedy = "Check that the column and the propensity are on the declared scales."
    yield Rule("weight", alias, column, broken, f"must give a weight under {LARGEST_NUMBER:g}", remedy)


_TARGETS: dict[Scale, tuple[str, float]] = {
    "probability": ("must lie in [0, 1]", 1 + _SLACK),
    "density": ("must be a finite number, 0 or more", LARGEST_NUMBER),
    "log": ("must be at most 0, as the log of a probability", _SLACK),
    "log_density": ("must be the log of a density", LARGEST_NUMBER),
}
