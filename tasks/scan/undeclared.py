"""Columns that the config does not name, and which show that the propensities or the rows mean something else."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from ope._base import Floats, total
from ope.aggregates.logs import LogSummary
from ope.aggregates.meanings import by_chance
from ope.aggregates.samples import Sample
from ope.config import names
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Check
from ope.summarise import Days

_ARM, _DROP = "@undeclared_arm", "@undeclared_drop"


def columns(logs: Logs, header: Sequence[str]) -> dict[str, Column]:
    """The likeliest column of an uplift table's arms, and that of a down-sampled row's chance of being dropped."""
    suspects = {}
    if not logs.action and logs.scale == "probability":
        suspects[_ARM] = names.matching(names.TREATMENT, header)
    if logs.drop_probability is None:
        suspects[_DROP] = names.matching(names.DROP_PROBABILITY, header)
    return {alias: Column(named[0], Kind.RAW) for alias, named in suspects.items() if named}


def summary(rows: pl.DataFrame, watched: Mapping[str, Column]) -> LogSummary:
    """Of those of the `columns` that these rows have."""
    plain = {alias: column.name for alias, column in watched.items() if not rows[alias].dtype.is_nested()}
    has_drops = _DROP in plain and c.DROP_PROBABILITY not in rows  # DSJSON's reader supplies them unasked.
    has_arms = _ARM in plain and c.PROPENSITY in rows and rows[c.PROPENSITY].dtype == pl.Float64
    return LogSummary(
        samples={(_DROP, plain[_DROP]): _chances(rows[_DROP])} if has_drops else {},
        by_chance={plain[_ARM]: _arms(rows[_ARM], rows[c.PROPENSITY])} if has_arms else {},
    )


def _arms(arms: pl.Series, propensities: pl.Series) -> dict[str, Floats]:
    """No rule has yet set aside the rows that are empty or out of range."""
    propensity = propensities.to_numpy()
    if arms.has_nulls() or not 0 < propensity.min() <= propensity.max() <= 1:
        is_sound = arms.is_not_null().to_numpy() & (propensity > 0) & (propensity <= 1)
        arms, propensity = arms.filter(is_sound), propensity[is_sound]
    return by_chance(arms, propensity, None)


def _chances(column: pl.Series) -> Sample:
    """The different chances of being dropped."""
    chances = column.cast(pl.Float64, strict=False).drop_nulls().drop_nans().unique()
    return Sample.of(chances.hash().to_numpy(), lambda at: (chances.to_numpy()[at], np.zeros(len(at), np.intp)))


def undeclared_checks(days: Days) -> Iterator[Check]:
    own = ({key[1]: each for key, each in day.logged.samples.items() if key[0] == _DROP} for day in days.values())
    for column, sample in (total(own) or {}).items():
        if len(sample.value) and 0 <= sample.value.min() < sample.value.max() < 1:  # One chance for all is harmless.
            yield Check(
                check="undeclared_drop_probability",
                column=column,
                kind="watch",
                severity="hold",
                observed=1,
                message=f"It looks as if column {column!r} is the chance that a row was down-sampled away, but each "
                "row counted once.",
                remedy=f'Set drop_probability = "{column}" under [logs], or drop_probability = false if it is not.',
            )
