"""A model that is trained afresh every so often. Each row is scored by the newest version that had not seen it."""

from collections.abc import Callable, Sequence
from datetime import UTC
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ope._base import Ints
from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.tasks.candidates.mlflow_model import load_model
from ope.tasks.user_code.registry import Version

Answer = pl.Series | pl.DataFrame
WHEN = "@when"  # beside the features: each row's time, or else its day

_MOST_LOADED = 32  # versions in memory at once


def with_times(inputs: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    """A model's inputs, with what tells which version is to score each row of the batch."""
    when = frame.get_column(c.TIME, default=frame.get_column(c.DAY, default=None))
    return inputs if when is None else inputs.with_columns(when.alias(WHEN))


def load_retrained(
    study: Study, candidate: Candidate, in_turn: Sequence[Version], for_all: bool, as_polars: Callable[..., Answer]
) -> tuple[Callable[[pl.DataFrame], Answer], list[str]]:
    """As `load_model`. The newest version names the columns, and is loaded even if it has no row to score yet."""
    load = lru_cache(_MOST_LOADED)(partial(load_model, study, for_all=for_all))
    _, names = load(in_turn[-1].uri)

    def predict(inputs: pl.DataFrame) -> Answer:
        turns = _turns(inputs, in_turn, ZoneInfo(study.window.timezone))
        features, answers = inputs.drop(WHEN, strict=False), []
        for turn in np.unique(turns):
            rows = features.filter(turns == turn)
            model, _ = load(in_turn[turn].uri)
            answers.append(as_polars(model(rows), rows.height, for_all and candidate.returns != "score"))
        if len(answers) == 1:
            return answers[0]
        places = np.argsort(np.argsort(turns, kind="stable"))
        return _stacked(answers, candidate)[places]

    return predict, names


def _turns(inputs: pl.DataFrame, in_turn: Sequence[Version], zone: ZoneInfo) -> Ints:
    """Each row's place among the versions. Rows that all may have seen go to the first, and are left out later."""
    if WHEN not in inputs.columns:
        return np.zeros(inputs.height, np.intp)
    when, ends = inputs[WHEN], [version.trained_until for version in in_turn]
    spelled = [end.astimezone(zone).date() if when.dtype == pl.Date else end.astimezone(UTC) for end in ends]
    finished = pl.Series(spelled, dtype=when.dtype).search_sorted(when, side="left")
    return np.maximum(finished.to_numpy().astype(np.intp) - 1, 0)


def _stacked(answers: Sequence[Answer], candidate: Candidate) -> Answer:
    """A classifier gives an action that its training never saw no probability, and no score."""
    tables = [each if isinstance(each, pl.DataFrame) else each.to_frame("") for each in answers]
    table = pl.concat(tables, how="diagonal_relaxed")
    if isinstance(answers[0], pl.Series):
        return table.to_series()
    return table.fill_null(0) if candidate.form == "probabilities" else table
