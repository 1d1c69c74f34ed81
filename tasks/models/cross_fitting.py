"""Each day gets models of its own, so that a night's work never depends on another's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import polars as pl

from ope._base import Ints
from ope.config.study import Study
from ope.data import sequences
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.policy import Scored
from ope.tasks.models import fitted_q, propensity, reward
from ope.tasks.models.days import WholeDay, whole_days


def with_models(
    study: Study,
    candidates: Candidates,
    batches: Iterable[tuple[date | None, pl.DataFrame]],
    part_offsets: Ints,
    columns: Iterable[str],
) -> Iterator[tuple[date | None, Callable[[], Scored]]]:
    """The same rows, a day after another. Scoring is left for the caller's threads."""
    for day, rows in whole_days(batches, part_offsets):
        models = _DayModels(study, candidates, rows, columns)
        yield from ((day, partial(models.score, frame)) for frame in rows.batches())


class _DayModels:
    @np.errstate(all="ignore")
    def __init__(self, study: Study, candidates: Candidates, day: WholeDay, columns: Iterable[str]) -> None:
        self.candidates, self.needed = candidates, {*columns, sequences.FIRST} if study.logs.sequence else {*columns}
        self.propensity: propensity.PropensityModel | None = None
        self.reward: reward.RewardModel | fitted_q.FittedQ | None = None
        if guess := study.models.propensity:
            sample = day.sample(guess.sample or propensity.SAMPLE, self.needed)
            self.propensity = None if sample is None else propensity.PropensityModel(guess, sample)
        if model := study.models.reward:
            episodes = bool(study.logs.episode)
            sample = day.sample(model.sample or (fitted_q.SAMPLE if episodes else reward.SAMPLE), self.needed)
            if sample is not None and episodes:
                sample = self.propensity.score(sample).frame if self.propensity else sample
                self.reward = fitted_q.FittedQ(study, model, sample, candidates)
            elif sample is not None:
                self.reward = reward.RewardModel(model, study.logs, study.deciding, sample, candidates)

    @np.errstate(all="ignore")
    def score(self, frame: pl.DataFrame) -> Scored:
        if not self.needed <= {*frame.columns}:  # Validation names the missing column.
            return Scored(frame)
        first = self.propensity.score(frame) if self.propensity else Scored(frame)
        second = (self.reward or self.candidates).score(first.frame)
        return replace(second, fits=first.fits | second.fits)
