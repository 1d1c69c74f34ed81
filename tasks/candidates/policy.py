"""What every kind of candidate becomes, and what a batch becomes once policies have scored it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from ope._base import Floats, Ints
from ope.config.candidates import Candidate
from ope.data.columns import Column, Kind
from ope.data.profile import Violation
from ope.tasks.candidates.distribution import Scores

if TYPE_CHECKING:
    from ope.tasks.candidates.inputs import Matches
    from ope.tasks.candidates.sampler import Sampler


@dataclass(frozen=True)
class Policy:
    """A policy gives `scores` if it knows every action, and `logged` if it knows only the logged one or has a quicker
    way to it. `scores` is the same whatever the temperature and epsilon, so a family shares it. With a `sampler`, the
    scores are only its input, and `sampling.py` finds the probabilities.
    """

    needs: dict[str, Column]
    scores: Callable[[pl.DataFrame], Scores] | None = None
    logged: Callable[[pl.DataFrame], pl.Series] | None = None  # the probability of each row's logged action
    action_shares: pl.DataFrame | None = None  # `action` and its mean `share`, if known without the logs
    explain: Callable[[pl.DataFrame], pl.Series] | None = None  # what to show of a row that has no probability
    everything: bool = False  # whether it needs all the source's columns
    takes_turns: bool = False  # users' code runs in the caller's thread alone
    sampler: "Sampler | None" = None
    matches: tuple["Matches", ...] = ()  # where its code counts what lookups found

    @property
    def knows_every_action(self) -> bool:
        return bool(self.scores or self.sampler)


@dataclass(frozen=True)
class Scored:
    """A batch once the policies and the models have had their say."""

    frame: pl.DataFrame  # with the propensity and each candidate's columns
    values: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)  # by candidate: q_logged and v_target
    fits: dict[str, Floats] = field(default_factory=dict)  # sums that measure the models and a declared production
    violations: dict[str, Violation] = field(default_factory=dict)  # rows that contradict a declared production
    action_shares: dict[str, dict[str, float]] = field(default_factory=dict)  # by candidate
    lookups: dict[str | None, dict[str, Ints]] = field(default_factory=dict)  # by candidate, or None for production


def raw(column: str) -> dict[str, Column]:
    return {raw_alias(column): Column(column, Kind.RAW)}


def raw_alias(column: str) -> str:
    return f"@raw:{column}"


def knobs(settings: Candidate) -> dict[str, Column]:
    return {knob_alias(column): Column(column, Kind.NUMBER) for column in settings.knob_columns}


def knob_alias(column: str) -> str:
    return f"@knob:{column}"


def like(ids: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Ids in another type, null where it cannot spell them: "7" becomes 7, but "007" does not."""
    if ids.dtype == dtype:
        return ids
    text = ids.cast(pl.String)
    cast = text.cast(dtype, strict=False)
    return cast.set(cast.cast(pl.String).ne_missing(text), None) if dtype.is_integer() else cast
