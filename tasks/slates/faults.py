"""Slates that policies have no say in: those that showed nothing, and those whose lists cannot be right.

The second kind are marked here, and the row rules report them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from ope._base import Flags
from ope.config.logs import is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.policy import Scored
from ope.tasks.slates.slots import Slots


def with_faults(slots: Slots, study: Study) -> pl.DataFrame:
    """The positions, with a column for each kind of fault that some have. No candidate has a say in these."""
    frame, production = slots.frame, study.production
    if c.ACTION not in frame.columns or (production and production.sampler):  # A sampler may show anything.
        return frame
    if not study.logs.repeats:
        frame = _marked(frame, "repeated_item", replace(slots.taken, starts=slots.starts).repeats)
    offered = slots.offered(production) if production else None
    if offered is None or production is None:
        return frame
    if not study.logs.repeats and offered.repeats.any():
        frame = frame.with_columns(slots.offered_twice(offered).alias(c.list_fault("repeated_offer")))
    if production.form == "action" or study.canaries:  # These may show what production's list lacks.
        return frame
    listed = Distribution(offered, np.ones(len(offered.codes)), np.ones(len(offered), bool), row_of=slots.request)
    return _marked(frame, "not_offered", listed.of(slots.taken).to_numpy() == 0)


def _marked(frame: pl.DataFrame, check: str, rows: Flags) -> pl.DataFrame:
    rows = rows & ~frame[c.EMPTY_SLATE].to_numpy() if c.EMPTY_SLATE in frame.columns else rows
    if not rows.any():
        return frame
    item = pl.format("item {}", c.ACTION)
    return frame.with_columns(pl.when(pl.Series(rows)).then(item).alias(c.list_fault(check)))


def without_faulty(frame: pl.DataFrame, numbers: Iterable[str], score: Callable[[pl.DataFrame], Scored]) -> Scored:
    """No policy sees a faulty slate, and no other rule reports what follows from its fault."""
    faults = [column for column in frame.columns if column.startswith(c.list_fault(""))]
    if not faults:
        return score(frame)
    faulty = pl.any_horizontal(pl.col(faults).is_not_null()).any().over(sequences.NUMBER)
    before = frame.get_column(c.LEFT_OUT, default=pl.Series(c.LEFT_OUT, dtype=pl.String).clear(frame.height))
    scored = score(frame.with_columns(pl.when(faulty).then(pl.lit("faulty")).otherwise(before).alias(c.LEFT_OUT)))
    left_out = pl.when(faulty).then(before).otherwise(c.LEFT_OUT).alias(c.LEFT_OUT)
    fillers = {c.filler(alias) for alias in (c.ACTION, c.PROPENSITY, *numbers)}
    excused = {alias: faulty | pl.col(alias) if alias in frame.columns else faulty for alias in fillers}
    return replace(scored, frame=scored.frame.with_columns(left_out, **excused))


def with_nothing_to_choose(scored: pl.DataFrame, read: Iterable[str], study: Study) -> pl.DataFrame:
    """A candidate fills as many positions as the logged slate. So every policy shows an empty slate for certain."""
    if c.EMPTY_SLATE not in scored.columns:
        return scored
    scales = {c.target(name): study.target_scale(name) for name in study.candidates} | {c.PROPENSITY: study.logs.scale}
    certain = {alias: 0.0 if is_log(scale) else 1.0 for alias, scale in scales.items()} | {c.TO_PRODUCTION: 1.0}
    added = (scored[alias] for alias in {*scored.columns} - ({*read} - {c.PROPENSITY}))
    return scored.with_columns(
        each.set(scored[c.EMPTY_SLATE], certain.get(each.name, 0.0)) for each in added if each.dtype == pl.Float64
    )
