"""Slates whose lists cannot be right. They are marked here, and the row rules report them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from ope._base import Flags
from ope.config.logs import Scale
from ope.data import columns as c
from ope.data import sequences
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.scored import Scored
from ope.tasks.slates.slots import repeated, slate_starts


def with_repeats(frame: pl.DataFrame) -> pl.DataFrame:
    shown = replace(ActionSets.single(frame[c.ACTION]), starts=slate_starts(frame))
    return _marked(frame, "repeated_item", repeated(shown))


def with_unoffered(frame: pl.DataFrame, offered: ActionSets) -> pl.DataFrame:
    listed = Distribution(offered, np.ones(len(offered.codes)), np.ones(frame.height, bool))
    return _marked(frame, "not_offered", listed.of(ActionSets.single(frame[c.ACTION])).to_numpy() == 0)


def _marked(frame: pl.DataFrame, check: str, rows: Flags) -> pl.DataFrame:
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


def with_last_draw(frame: pl.DataFrame, drawn: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    """Each slate's joint propensity as that of its last draw, given production's probabilities of those above."""
    each = pl.col(c.PROPENSITY).filter(c.JOINT)
    above = drawn.select((each.sum() if scale == "log" else each.product()).over(sequences.NUMBER)).to_series()
    last = frame[c.PROPENSITY] - above if scale == "log" else frame[c.PROPENSITY] / above
    return frame.with_columns(last.set(frame[c.JOINT], None)).drop(c.JOINT)
