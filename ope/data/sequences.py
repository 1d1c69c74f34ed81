"""From rows in any order to episodes or slates, laid out as [step, unit] blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.data import columns as c

MAX_HORIZON = 20_000
NUMBER = "@sequence_number"  # which sequence of the frame a row belongs to
FIRST = "@first"  # whether the row opens its sequence
LAST_DAY = "@last_day"
_BLOCK_CELLS = 1 << 18


def arrange(frame: pl.DataFrame) -> pl.DataFrame:
    """Sort whole sequences into order, and give each the day on which it began."""
    sequence, place, day = pl.col(c.SEQUENCE), pl.col(c.PLACE), pl.col(c.DAY)
    dated = c.DAY in frame.columns
    same = sequence == sequence.shift()
    if dated:
        # An id that starts afresh on a later day is a new sequence, not a duplicate.
        same &= (day == day.shift()) | (place > place.shift()) | (place > 1)
    in_order = (sequence > sequence.shift()) | (same & (place > place.shift()))
    if not frame.select(in_order.fill_null(False).slice(1).all()).item():
        frame = frame.sort(c.SEQUENCE, *[c.DAY] * dated, c.PLACE, nulls_last=True)
    frame = frame.with_columns((~same).fill_null(True).alias(FIRST)).with_columns(pl.col(FIRST).cum_sum().alias(NUMBER))
    if dated:
        frame = frame.with_columns(day.max().over(NUMBER).alias(LAST_DAY), day.min().over(NUMBER))
    return frame


@dataclass(frozen=True)
class Block:
    """Sequences of similar length, so that padding at most doubles the work."""

    rows: Ints  # [step, unit]: the frame's row; a sequence's last row stands in past its end
    real: NDArray[np.bool_]
    group: Ints  # [unit], rising

    def padded(self, column: Floats) -> Floats:
        """The column as [step, unit], with zeros past the ends."""
        cells = column.take(self.rows)
        return cells if self.real[-1].all() else np.where(self.real, cells, 0)


def blocks(starts: Ints, rows: int, group: Ints) -> Iterator[Block]:
    lengths = np.diff(starts, append=rows)
    size_class = np.ceil(np.log2(lengths)).astype(np.intp)
    for size in np.unique(size_class):
        similar = np.flatnonzero(size_class == size)
        for part in np.array_split(similar, min(len(similar), 1 + lengths[similar].sum() // _BLOCK_CELLS)):
            units = part[np.argsort(group[part].astype(np.uint16), kind="stable")]
            step = np.arange(lengths[units].max())[:, None]
            yield Block(starts[units] + np.minimum(step, lengths[units] - 1), step < lengths[units], group[units])


def split(arranged: pl.DataFrame, rows: int) -> Iterator[pl.DataFrame]:
    """Slices of about so many rows, cut between sequences."""
    starts = np.append(np.flatnonzero(arranged[FIRST].to_numpy()), arranged.height)
    cuts = np.unique(starts[starts.searchsorted(np.linspace(0, arranged.height, 2 + arranged.height // rows))])
    return (arranged[start:end] for start, end in pairwise(cuts.tolist()))
