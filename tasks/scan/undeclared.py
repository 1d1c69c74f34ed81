"""Columns that the config does not name, and which show that the propensities or the rows mean something else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ope._base import total
from ope.aggregates.meanings import side_sums, treatment_checks
from ope.aggregates.samples import Sample
from ope.config import names
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.sources.shuffle import hashed

_ARM, _DROP = "@undeclared_arm", "@undeclared_drop"
_GLANCE = 100  # rows, which show that most columns of actions hold more than two


def columns(logs: Logs, header: Sequence[str]) -> dict[str, Column]:
    """The likeliest column of an uplift table's arms, and that of a down-sampled row's chance of being dropped."""
    suspects = {}
    if not logs.action and logs.scale == "probability":
        suspects[_ARM] = names.matching(names.TREATMENT, header)
    if logs.drop_probability is None:
        suspects[_DROP] = names.matching(names.DROP_PROBABILITY, header)
    return {alias: Column(named[0], Kind.RAW) for alias, named in suspects.items() if named}


def samples(rows: pl.DataFrame, watched: Mapping[str, Column]) -> dict[tuple[str, ...], Sample]:
    sampled: dict[tuple[str, ...], Sample] = {}
    for alias, sample_of in ((_ARM, _arms), (_DROP, _chances)):
        if alias in rows and not rows[alias].dtype.is_nested() and (sample := sample_of(rows)):
            sampled[alias, watched[alias].name] = sample
    return sampled


def _arms(rows: pl.DataFrame) -> Sample | None:
    """Rows at random, each with its propensity as the value and its arm as the part."""
    if c.PROPENSITY not in rows or len({*rows[_ARM].head(_GLANCE).to_list()} - {None}) > 2:
        return None
    rows = rows.filter(rows[_ARM].is_not_null() & (rows[c.PROPENSITY] <= 1))
    arms = rows[_ARM].unique()
    if not 0 < len(arms) <= 2:
        return None
    propensity, arm = rows[c.PROPENSITY].to_numpy(), (rows[_ARM] != arms[0]).to_numpy().astype(np.intp)
    return Sample.of(hashed(rows, [c.PART, c.ROW]), lambda at: (propensity[at], arm[at]), tuple(map(str, arms)))


def _chances(rows: pl.DataFrame) -> Sample | None:
    """The different chances of being dropped."""
    if c.DROP_PROBABILITY in rows:  # DSJSON's reader supplies them unasked.
        return None
    chances = rows[_DROP].cast(pl.Float64, strict=False).drop_nulls().drop_nans().unique()
    return Sample.of(chances.hash().to_numpy(), lambda at: (chances.to_numpy()[at], np.zeros(len(at), np.intp)))


def undeclared_checks(logs: Logs, days: Days) -> Iterator[Check]:
    own = ({key: each for key, each in day.logged.samples.items() if key[0] in (_ARM, _DROP)} for day in days.values())
    for (role, column), sample in (total(own) or {}).items():
        if role == _ARM:
            propensity, arm = sample.value.repeat(sample.rows), sample.part.repeat(sample.rows)
            sides = {name: side_sums(arm == at, propensity, np.empty(0))[0] for at, name in enumerate(sample.parts)}
            for check in treatment_checks(sides, 1, str(logs.propensity)):  # It only holds, as the column is a guess.
                message = f"It looks as if column {column!r} is the action. {check.message}"
                remedy = f"{check.remedy} If another column is the action, name it as logs.action."
                yield replace(check, severity="hold", message=message, remedy=remedy)
        elif len(sample.value) and 0 <= sample.value.min() < sample.value.max() < 1:  # One chance for all is harmless.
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
