"""The row rules of episodes and slates."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from ope._base import Span
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.rules import Rule, number, present, with_rounding

_STEPS_HINT = " If the steps are times, which only give the order, set logs.step_is_time = true."
_POSITIONS_HINT = (
    " Weights are normalised place by place, and a gap would mix different positions in one place. If the same "
    "positions are never logged, number the rest 1, 2, 3, ..."
)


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


def episode_limits(study: Study) -> Iterator[Rule]:
    """An episode beyond a declared limit is never set aside, since it shows that the bounds rest on a wrong one."""
    logs = study.logs
    step = pl.int_range(pl.len()).over(sequences.NUMBER)
    if horizon := logs.horizon:
        yield Rule(
            "declared_horizon",
            c.PLACE,
            str(logs.sequence),
            step == horizon,
            f"must have at most the declared horizon of {horizon:,} steps",
            "Raise logs.horizon to the most steps that any policy can take.",
            tolerable=False,
            evident=lambda batch: batch.sequences.horizon <= horizon,
        )
    for name, reward in study.rewards.items():
        if reward.return_range:
            alias, (low, high) = c.reward(name), reward.return_range
            allowed = with_rounding(low, high)
            total = (pl.col(alias).fill_nan(0) * logs.discount**step).sum().over(sequences.NUMBER)
            yield Rule(
                "return_range",
                alias,
                reward.column or reward.expression or name,
                pl.col(sequences.FIRST) & ~total.is_between(allowed.low, allowed.high),
                f"must add up to a return in the declared return_range [{low:g}, {high:g}], in each episode",
                "The rows named are those episodes' first. Correct their rewards, or widen return_range.",
                tolerable=False,
                evident=partial(_returns_within, alias, logs.discount, allowed),
            )


def _returns_within(alias: str, discount: float, allowed: Span, batch: Batch) -> bool:
    returns = batch.returns(alias, discount)
    return bool(((returns >= allowed.low) & (returns <= allowed.high)).all())


def list_rules(logs: Logs) -> Iterator[Rule]:
    tolerate = "To set a few such slates aside, raise logs.max_bad_fraction."
    for check, requirement, remedy in (
        ("empty_slate", "must hold a list", "Log [] for a request that showed nothing."),
        ("list_length", "must be as long as each list beside it", "Log one value for each shown item, in order."),
        ("repeated_item", "must not hold an item twice", "Remove copies, or set logs.repeats if draws may repeat."),
        ("repeated_offer", "must come from an offer that lists each item once", "Log each offered item once."),
        (
            "not_offered",
            "must hold only items that were offered",
            "Log all that production could have shown; or if its rules add items, name its code as sampler.",
        ),
    ):
        alias = c.list_fault(check)
        yield Rule(check, alias, str(logs.action), pl.col(alias).is_not_null(), requirement, f"{remedy} {tolerate}")
