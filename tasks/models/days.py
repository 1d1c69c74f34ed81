"""A day's rows, kept on disk so that they can be read twice: for a training sample, and to be scored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from ope._base import Ints
from ope.data import columns as c
from ope.data import sequences
from ope.data.clusters import group_of
from ope.tasks.sources.shuffle import stack

_UNIT = "@unit"
_SCORED_AT_ONCE = 50_000  # rows, each with a number for every action that a model knows


@dataclass
class WholeDay:
    files: list[Path] = field(default_factory=list)
    rows: int = 0

    def _frames(self) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(path.read_bytes()) for path in self.files)

    def batches(self) -> Iterator[pl.DataFrame]:
        for frame in self._frames():
            whole = sequences.FIRST in frame.columns
            yield from sequences.split(frame, _SCORED_AT_ONCE) if whole else frame.iter_slices(_SCORED_AT_ONCE)

    def sample(self, rows: int, needed: set[str]) -> pl.DataFrame | None:
        """About so many rows, in whole episodes. Neither they nor their order depend on how the day was batched."""
        share = rows / self.rows
        for chosen in (pl.col(_UNIT).hash() / 2.0**64 <= share, pl.col(_UNIT) == pl.col(_UNIT).first()):
            kept = [frame.filter(chosen) for frame in self._frames() if needed <= {*frame.columns}]
            if sum(map(len, kept)):  # A small sample of long episodes can come out empty.
                break
        else:
            return None
        sample = stack(kept)
        if sequences.FIRST not in needed:
            return sample.sort(_UNIT, c.PART, c.ROW)
        first = (pl.col(_UNIT) != pl.col(_UNIT).shift()).fill_null(True)
        return sample.sort(_UNIT, c.PLACE).with_columns(
            first.alias(sequences.FIRST), first.cum_sum().alias(sequences.NUMBER)
        )


def whole_days(
    batches: Iterable[tuple[date | None, pl.DataFrame]], part_offsets: Ints
) -> Iterator[tuple[date | None, WholeDay]]:
    days: defaultdict[date | None, WholeDay] = defaultdict(WholeDay)
    with TemporaryDirectory(prefix="ope-") as folder:
        for index, (day, frame) in enumerate(batches):
            place = frame[c.ROW] + pl.Series(part_offsets).gather(frame[c.PART])
            unit = frame[c.SEQUENCE].cast(pl.String) if c.SEQUENCE in frame.columns else place
            days[day].files.append(Path(folder, f"{index}.arrow"))
            days[day].rows += frame.height
            frame.with_columns(unit.alias(_UNIT)).write_ipc(days[day].files[-1])
        yield from days.items()


def fold_of(frame: pl.DataFrame, folds: int) -> Ints:
    """By user; without one, by episode, or else by the row's place in its file."""
    if c.USER not in frame.columns:
        return group_of(frame[_UNIT]) % folds
    user = pl.col(c.USER).first().over(sequences.NUMBER) if sequences.NUMBER in frame.columns else pl.col(c.USER)
    return group_of(frame.select(user).to_series()) % folds
