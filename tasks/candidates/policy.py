"""What every kind of candidate becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from ope.data.columns import Column, Kind

# From a batch and some actions, as text, to columns of probabilities: first that of each row's logged action, then
# one for each of those actions. A candidate that knows only the first gives only the first.
Probabilities = Callable[[pl.DataFrame, Sequence[str]], list[pl.Series]]


@dataclass(frozen=True)
class Policy:
    needs: dict[str, Column]
    probabilities: Probabilities
    explain: Callable[[pl.DataFrame], pl.Series] | None = None  # what to show of a row that has no probability
    action_shares: pl.DataFrame | None = None  # `action` and its mean `share`, if known without the logs
    everything: bool = False  # whether it needs all the source's columns
    takes_turns: bool = False  # users' code runs in the caller's thread alone


def raw(column: str) -> dict[str, Column]:
    return {raw_alias(column): Column(column, Kind.RAW)}


def raw_alias(column: str) -> str:
    return f"@raw:{column}"


def like(ids: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Ids in another type, null where it cannot spell them: "7" becomes 7, but "007" does not."""
    if ids.dtype == dtype:
        return ids
    text = ids.cast(pl.String)
    cast = text.cast(dtype, strict=False)
    return cast.set(cast.cast(pl.String).ne_missing(text), None) if dtype.is_integer() else cast
