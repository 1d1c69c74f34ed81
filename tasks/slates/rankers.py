"""Production and the candidates of one pass, where they fill slates."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.config.candidates import Candidate
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.columns import Column, Kind
from ope.data.pairs import part_offsets
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.candidates import Candidates, Pricing, Slice
from ope.tasks.candidates.policy import Policy, raw_alias
from ope.tasks.candidates.scored import Scored
from ope.tasks.candidates.scores import as_lists
from ope.tasks.models.days import whole_days
from ope.tasks.slates import faults
from ope.tasks.slates.examination import Contests
from ope.tasks.slates.lists import unfolded
from ope.tasks.slates.policies import as_ranker, check_settings, repeats_are_faults
from ope.tasks.slates.slots import Slots, places, slate_starts
from ope.tasks.sources.threads import on_all_cores
from ope.weights import layout_of

DayBatch = tuple[date | None, pl.DataFrame]

_MOST_POSITIONS = 160_000  # in one batch
_MOST_TARGETS = 500_000  # positions times candidates in one batch, since each has a column for every cap too
_CONTEST_ROWS = 10_000  # in one slice


class Rankers(Candidates):
    """Its batches hold whole slates. With `logs.shown` they come with a row for each slate, and leave unfolded."""

    def __init__(self, study: Study, names: Iterable[str], parts: Sequence[str]) -> None:
        check_settings(study)
        super().__init__(study, names, parts)
        self._offsets = part_offsets(parts)
        self._numbers: dict[str, str] = {}  # the columns of numbers, by alias
        self._examination = np.array(study.logs.examination, np.float64)
        self._slates: pl.DataFrame | None = None  # set on the copy that scores a batch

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
        # Each day has an estimate of its own, so that a night's work never depends on another's.
        for day, rows in whole_days(batches, self._offsets):
            run = map if self.production and self.production.takes_turns else on_all_cores
            contests = Contests(np.zeros((0, 0)))
            reached: Floats = np.ones(1)  # the rows at each position
            for more, place in run(self._contests, rows.batches()):
                counts = np.bincount(place, minlength=len(reached)).astype(np.float64)
                contests, reached = contests + more, counts + np.pad(reached, (0, len(counts) - len(reached)))
            rankers = copy(self)
            rankers._examination, fits = contests.estimate(reached)
            for frame in rows.batches():
                for piece in self._pieces(frame):
                    yield day, partial(rankers._reporting, piece, fits)
                    fits = {}

    def _reporting(self, frame: pl.DataFrame, fits: dict[str, Floats]) -> Scored:
        scored = self.score(frame)
        return replace(scored, fits=scored.fits | fits)

    def _pieces(self, frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
        positions = min(_MOST_POSITIONS, _MOST_TARGETS // max(len(self.policies), 1))
        if not self.study.logs.shown:
            return sequences.split(frame, positions) if sequences.FIRST in frame.columns else [frame]
        lists = as_lists(frame[c.ACTION]) if c.ACTION in frame.columns else None
        pieces = 1 if lists is None else 1 + int(lists.list.len().sum()) // positions
        return frame.iter_slices(-(-frame.height // pieces))

    def _by_position(self, frame: pl.DataFrame) -> tuple["Rankers", pl.DataFrame]:
        """The batch with a row for each position, and rankers that still know its rows of slates."""
        if not self.study.logs.shown:
            return self, frame
        if c.ACTION not in frame.columns:  # Validation names the missing column, and could not read these lists.
            return self, frame.with_columns(pl.lit(0.0).alias(alias) for alias in self._numbers if alias in frame)
        rankers, positions = copy(self), unfolded(frame, self.study, self._numbers, self._offsets)
        rankers._slates = frame.with_columns(positions[c.ACTION].filter(positions[sequences.FIRST]))
        # Only a policy that is asked about each position's own item needs the lists on every row.
        asked = [
            policy
            for policy in (self.production, *self.policies.values(), *self.canaries.values())
            if policy and policy.logged
        ]
        nested = [each for each in rankers._slates if each.dtype.is_nested() and each.name not in self._numbers]
        wanted = (each for each in nested if any(policy.everything or each.name in policy.needs for policy in asked))
        return rankers, positions.with_columns(each[positions[c.SLATE_ROW]] for each in wanted)

    def sliced(self, frame: pl.DataFrame, start: int, rows: int) -> Slots:
        number = frame[sequences.NUMBER].slice(start).to_numpy()
        positions = frame.slice(start, int(number.searchsorted(number[min(rows, len(number)) - 1], "right")))
        slots = partial(Slots, positions, logs=self.study.logs, reward=c.reward(self.study.deciding))
        if self._slates is None:
            return slots(slates=None)
        own = positions[c.SLATE_ROW].to_numpy()[positions[sequences.FIRST].to_numpy()].astype(np.intp)
        slates = self._slates.slice(int(own[0]), len(own)) if own[-1] - own[0] < len(own) else self._slates[own]
        return slots(slates=Slice(slates))

    @np.errstate(all="ignore")
    def score(self, frame: pl.DataFrame, only: Collection[str] | None = None, price: Pricing | None = None) -> Scored:
        rankers, frame = self._by_position(frame)
        if sequences.NUMBER not in frame.columns:  # Validation names the missing column.
            return Scored(frame)
        study = self.study
        if layout_of(study.logs).examined:
            frame = frame.with_columns(self._examined(frame))
        if c.ACTION in frame.columns and repeats_are_faults(study):
            frame = faults.with_repeats(frame)
        score = partial(rankers._audited, only=only)
        scored = faults.without_faulty(frame, self._numbers, score)
        if scored.violations and (offered := rankers._offered(frame)) is not None:
            scored = faults.without_faulty(faults.with_unoffered(frame, offered), self._numbers, score)
        return scored

    def _audited(self, frame: pl.DataFrame, only: Collection[str] | None) -> Scored:
        """Beside [production], logged propensities may be those that a logger knows, whatever the weighting."""
        logs = self.study.logs
        if self.production and c.PROPENSITY in frame.columns and (c.JOINT in frame or not layout_of(logs).conditional):
            logger = copy(self)
            plain = replace(logs, weighting="whole", examination=(), propensity=Logs.propensity)
            logger.study = replace(self.study, logs=plain)  # A column of that name may be absent.
            if c.JOINT in frame.columns:
                drawn = Candidates.score(logger, frame.drop(c.PROPENSITY), only=()).frame
                frame = faults.with_last_draw(frame, drawn, logs.scale) if c.PROPENSITY in drawn.columns else frame
            elif not Candidates.score(logger, frame, only=()).violations:
                frame = frame.with_columns(pl.lit(None, pl.Float64).alias(c.PROPENSITY))
        return super().score(frame, only)

    def _offered(self, frame: pl.DataFrame) -> ActionSets | None:
        """The items that production could take at each position, if a column lists them."""
        production = self.study.production
        alias = raw_alias(str(production and (production.actions or production.uniform)))
        lists = as_lists(rows[alias]) if alias in (rows := frame if self._slates is None else self._slates) else None
        if lists is None:
            return None
        return ActionSets.listed(lists if self._slates is None else lists[frame[c.SLATE_ROW]])

    def _examined(self, frame: pl.DataFrame) -> pl.Series:
        starts, given = slate_starts(frame), len(self.study.logs.examination)
        place, lengths = places(starts), np.diff(starts)
        if 0 < given < lengths.max():
            row, longest = frame[c.ROW][int(place.argmax())], lengths.max()
            message = f"The slate of row {row} has {longest:,} positions, but logs.examination has {given:,}."
            raise InputError(Finding("examination", message, "Give a number for each position of the longest slate."))
        examination = self._examination.take(place, mode="clip")
        means = np.add.reduceat(examination, starts[:-1]) / lengths
        return pl.Series(c.EXAMINATION, examination / np.repeat(means, lengths))

    @np.errstate(all="ignore")
    def _contests(self, frame: pl.DataFrame) -> tuple[Contests, Ints]:
        """What a batch says of the examination, and the place of each of its rows."""
        rankers, frame = self._by_position(frame)
        production, settings, reward = self.production, self.study.production, c.reward(self.study.deciding)
        assert production and settings
        contests = Contests(np.zeros((0, 0)))
        if not {sequences.NUMBER, c.ACTION, reward, *production.needs} <= {*frame.columns}:
            return contests, np.zeros(0, np.intp)
        counts = pl.col(reward).fill_null(0) != 0
        if c.LEFT_OUT in frame.columns:
            counts &= pl.col(c.LEFT_OUT).is_null()
        rewarded, start = frame.filter(counts.any().over(sequences.NUMBER)), 0  # The other slates add nothing.
        while start < rewarded.height:
            slots = rankers.sliced(rewarded, start, _CONTEST_ROWS)
            with self.as_production():
                contests += slots.contests(slots.marginal(production, settings))
            start += slots.frame.height
        return contests, places(slate_starts(frame))
