"""Production and the candidates of one pass, where they fill slates."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError
from ope.tasks.candidates.candidates import Candidates, Pricing
from ope.tasks.candidates.policy import Policy, Scored
from ope.tasks.candidates.scores import as_lists
from ope.tasks.models.days import whole_days
from ope.tasks.slates import faults
from ope.tasks.slates.examination import Contests, positions_reached
from ope.tasks.slates.lists import unfolded
from ope.tasks.slates.policies import as_ranker, check_settings
from ope.tasks.slates.slots import Slots
from ope.tasks.sources.threads import on_all_cores
from ope.weights import layout_of

DayBatch = tuple[date | None, pl.DataFrame]

_MOST_POSITIONS = 160_000  # in one batch
_MOST_TARGETS = 500_000  # positions times candidates in one batch, since each has a column for every cap too


class Rankers(Candidates):
    """Its batches hold whole slates. With `logs.shown` they come with a row for each slate, and leave unfolded."""

    def __init__(self, study: Study, names: Iterable[str], parts: Sequence[str]) -> None:
        check_settings(study)
        super().__init__(study, names, parts)
        self._numbers: dict[str, str] = {}  # the columns of numbers, by alias
        self._given = np.array(study.logs.examination, np.float64)

    def load(self, settings: Candidate) -> Policy:
        return as_ranker(super().load(settings), settings, self.study)

    def work(
        self, batches: Iterable[DayBatch], columns: Mapping[str, Column]
    ) -> Iterator[tuple[date | None, Callable[[], Scored]]]:
        """The scoring of each batch, for the caller's threads. `columns` are those that were asked of the logs."""
        logs = self.study.logs
        self._numbers = {c.reward(name): name for name in self.study.rewards}  # Events and expressions give some.
        self._numbers |= {alias: each.name for alias, each in columns.items() if each.kind is Kind.NUMBER}
        if not layout_of(logs).examined or logs.examination:
            yield from ((day, partial(self.score, piece)) for day, frame in batches for piece in self._pieces(frame))
            return
        # Each day is weighted by an estimate of its own, so that a night's work never depends on another's.
        for day, rows in whole_days(batches, self._offsets):
            run = map if self.production and self.production.takes_turns else on_all_cores
            contests = sum(run(self._contests, rows.batches()), Contests.none())
            examination, fits = contests.estimate()
            for frame in rows.batches():
                for piece in self._pieces(frame):
                    yield day, partial(self._score_slates, piece, examination, fits)
                    fits = {}

    def _pieces(self, frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
        positions = min(_MOST_POSITIONS, _MOST_TARGETS // max(len(self.policies), 1), self.most_decisions)
        if not self.study.logs.shown:
            return sequences.split(frame, positions) if sequences.FIRST in frame.columns else [frame]
        lists = as_lists(frame[c.ACTION]) if c.ACTION in frame.columns else None
        pieces = 1 if lists is None else 1 + int(lists.list.len().sum()) // positions
        return frame.iter_slices(-(-frame.height // pieces))

    def _slots(self, frame: pl.DataFrame) -> Slots:
        """A batch in either layout, in the one that is scored."""
        slots = partial(Slots, logs=self.study.logs, reward=c.reward(self.study.deciding))
        if not self.study.logs.shown:
            return slots(frame, slates=None)
        if c.ACTION not in frame.columns:  # Validation names the missing column, and could not read these lists.
            numbers = (pl.lit(0.0).alias(alias) for alias in self._numbers if alias in frame)
            return slots(frame.with_columns(numbers), slates=None)
        positions = unfolded(frame, self.study, self._numbers, self._offsets)
        return slots(positions, slates=frame.with_columns(positions[c.ACTION].filter(positions[sequences.FIRST])))

    def score(self, frame: pl.DataFrame, only: Collection[str] | None = None, price: Pricing | None = None) -> Scored:
        return self._score_slates(frame, self._given, {}, only)

    @np.errstate(all="ignore")
    def _score_slates(
        self, frame: pl.DataFrame, examination: Floats, fits: dict[str, Floats], only: Collection[str] | None = None
    ) -> Scored:
        slots = self._slots(frame)
        if sequences.NUMBER not in slots.frame.columns:  # Validation names the missing column.
            return Scored(slots.frame)
        positions = faults.with_faults(slots, self.study)
        if layout_of(self.study.logs).examined:
            positions = positions.with_columns(self._examined(slots, examination))
            fits = fits | positions_reached(slots.place, examination)
        scored = faults.without_faulty(
            positions, self._numbers, lambda kept: self.score_rows(slots.with_frame(kept), only)
        )
        frame = faults.with_nothing_to_choose(scored.frame, positions.columns, self.study)
        return replace(scored, frame=frame, fits=scored.fits | fits)

    def _examined(self, slots: Slots, examination: Floats) -> pl.Series:
        given, longest = len(self._given), slots.lengths.max()
        if 0 < given < longest:
            row = slots.frame[c.ROW][int(slots.place.argmax())]
            message = f"The slate of row {row} has {longest:,} positions, but logs.examination has {given:,}."
            raise InputError(Finding("examination", message, "Give a number for each position of the longest slate."))
        examination = examination.take(slots.place, mode="clip")
        means = np.add.reduceat(examination, slots.starts[:-1]) / slots.lengths
        return pl.Series(c.EXAMINATION, examination / means[slots.slate])

    @np.errstate(all="ignore")
    def _contests(self, frame: pl.DataFrame) -> Contests:
        """What a batch says of the examination."""
        slots, production, settings = self._slots(frame), self.production, self.study.production
        assert production and settings
        contests, frame = Contests.none(), slots.frame
        if not {sequences.NUMBER, c.ACTION, slots.reward, *production.needs} <= {*frame.columns}:
            return contests
        counts = pl.col(slots.reward).fill_null(0) != 0
        if c.LEFT_OUT in frame.columns:
            counts &= pl.col(c.LEFT_OUT).is_null()
        rewarded = slots.with_frame(frame.filter(counts.any().over(sequences.NUMBER)))  # The others add nothing.
        if self.canaries and rewarded.frame.height:  # The sample weights take no account of the examination.
            rewarded = rewarded.with_frame(rewarded.frame.with_columns(pl.lit(1.0).alias(c.EXAMINATION)))
            rewarded = rewarded.with_frame(self.reweighted(rewarded))
        for _, rows in self.slices(rewarded, production.takes_turns):
            with self.as_production():
                sampled, described = self.sampling(rows).placements, partial(rows.placements, production, settings)
                contests += rows.contests(sampled if production.sampler else described)
        return contests.widened(int(slots.lengths.max()))
