"""A team's own serving code, which can only be run. `pool.py` turns its draws into probabilities.

The function is called for one decision at a time, on so many copies of that decision's row, with a generator that is
seeded by the decision. Its draws therefore never depend on which other rows share the batch.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints
from ope.config.candidates import Candidate
from ope.config.lookups import ITEM
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.clusters import Hashes, as_numbers
from ope.data.groups import Codes
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, joined_names, places
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.fingerprint import require_files
from ope.tasks.candidates.function import Code
from ope.tasks.candidates.inputs import Inputs, with_lists
from ope.tasks.candidates.policy import Policy
from ope.tasks.sources.faults import Unreadable, failed, first_line

Answer = np.ndarray | pl.Series


class Stream(IntEnum):
    """Each decision has two independent streams of random numbers. Every policy gets the same two."""

    POOL = 0
    PAIRS = 1

    def seeds(self, decisions: "Decisions", purpose: int = 0) -> NDArray[np.uint32]:
        """[decision, word]. A `purpose` other than the samplers' own gives independent numbers."""
        words = decisions.seeds.view(np.uint32)
        return np.column_stack([words, np.full(len(words), self + len(Stream) * purpose, np.uint32)])


@dataclass(frozen=True)
class Draws:
    """What a sampler showed at each logged position. A single decision has one position."""

    codes: Codes  # [position, draw]: a place among the names, of which a null is an empty position
    names: pl.Series

    def beside(self, other: "Draws") -> "Draws":
        """These draws and then the other's, under the same names."""
        names = joined_names(self.names, other.names)
        return Draws(np.hstack([self.codes, places(other.names, names)[other.codes]]), names)

    def replaced(self, where: Flags, other: "Draws") -> "Draws":
        both = self.beside(other)
        own, theirs = np.hsplit(both.codes, 2)
        return Draws(np.where(where, theirs, own), both.names)


@dataclass(frozen=True)
class Decisions:
    """Some logged decisions, as a sampler is asked about them."""

    frame: pl.DataFrame  # a row for each
    logged: ActionSets  # what each showed, top first
    seeds: Hashes  # [decision, word]


def seeds_of(frame: pl.DataFrame, part_offsets: Ints) -> Hashes:
    """From each decision's day and id, so that its draws follow it from file to file. One without an id is known by its
    time, its file's name and its row. What was shown or earned has no part in a seed.
    """

    def numbers(alias: str) -> Hashes:
        return as_numbers(frame[alias].to_physical()) if alias in frame.columns else np.zeros(frame.height, np.uint64)

    by_place = np.c_[numbers(c.ROW), part_offsets[frame[c.PART].to_numpy()].astype(np.uint64), numbers(c.TIME)]
    key = next((alias for alias in (c.SEQUENCE, c.ID) if alias in frame.columns), None)
    if key:
        named = frame[key].is_not_null().to_numpy()
        by_place[named] = 0
        by_place[named, 0] = numbers(key)[named]
    return np.column_stack([numbers(c.DAY), by_place])


@dataclass(frozen=True)
class Sampler:
    study: Study
    inputs: Inputs
    code: Code

    def __call__(
        self, decisions: Decisions, scores: Scores | None, temperatures: Floats, count: int, *streams: Stream
    ) -> list[Draws]:
        """So many draws for each decision, from each stream. A decision that lacks its scores gets empty positions."""
        known = np.ones(len(decisions.logged), bool) if scores is None else scores.has_best
        columns = self._inputs(decisions.frame, scores, temperatures).get_columns()
        seeds = [stream.seeds(decisions) for stream in streams]
        rows, asked = decisions.frame[c.ROW].to_list(), np.flatnonzero(known).tolist()
        longest = int(np.diff(decisions.logged.starts).max())

        def answers_for(decision: int) -> list[Answer]:
            copies = pl.DataFrame([column.new_from_index(decision, count) for column in columns])
            generators = (np.random.default_rng(each[decision]) for each in seeds)
            return [self._answer(copies.clone(), rng, rows[decision], longest) for rng in generators]

        with self.code.setting():
            answers = [answers_for(decision) for decision in asked]
            if answers and not pl.Series(answers[0][0]).equals(pl.Series(answers_for(asked[0])[0])):
                message = f"{self.code.name} gave two answers for row {rows[asked[0]]} from the same random numbers."
                remedy = "Take all chance from its argument rng, and keep nothing from one call to the next."
                raise InputError(Finding("candidate_code", message, remedy))
        try:
            by_stream = (_stacked([each[place] for each in answers]) for place in range(len(streams)))
            return [_at_logged_positions(drawn, decisions.logged, known, count) for drawn in by_stream]
        except (TypeError, ValueError, Unreadable, pl.exceptions.PolarsError) as error:
            raise self._wrong_shape("items", first_line(error)) from None

    def _inputs(self, frame: pl.DataFrame, scores: Scores | None, temperatures: Floats) -> pl.DataFrame:
        logs, inputs = self.study.logs, self.inputs(frame)
        outcomes = {plain_name(str(column)) for column in (logs.action, logs.propensity)}
        columns = [with_lists(column) for column in inputs if plain_name(column.name) not in outcomes]
        if scores is not None:
            columns = [column for column in columns if column.name != "scores"]
            divisors = scores.sets.spread(np.where(temperatures > 0, temperatures, 1))
            columns.append(_as_lists(scores.sets, scores.values / divisors).alias("scores"))
        return pl.DataFrame(columns or [frame[c.ROW].alias("row")])  # A frame needs a column to have a height.

    def _answer(self, copies: pl.DataFrame, rng: np.random.Generator, row: int, longest: int) -> Answer:
        count = copies.height
        try:
            given = self.code.function(copies, rng)
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            remedy = "Correct it. It is called with a Polars frame of its features and scores, and a NumPy generator."
            raise failed(f"{self.code.name}, on row {row},", error, remedy) from None
        try:
            answer = _plain(given)
            if len(answer) != count:
                raise ValueError(f"it has {len(answer):,} rows, for a batch of {count:,}")
            return _one_list_a_row(answer, longest) if self.study.logs.ranked else _one_action_a_row(answer)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise self._wrong_shape(f"a {type(given).__name__}", first_line(error)) from None

    def _wrong_shape(self, what: str, why: str) -> InputError:
        shape = "one action a row, as a series or an array"
        if self.study.logs.ranked:
            shape = "a list of items a row, top first, as a series of lists or a two-dimensional array"
        message = f"{self.code.name} returned {what} that cannot be used: {why}."
        return InputError(Finding("candidate_code", message, f"Return {shape}."))


def with_sampler(study: Study, settings: Candidate, scorer: Policy) -> Policy:
    """`scorer` gives the scores, if the policy has any."""
    assert settings.sampler
    require_files(study.folder, settings)
    offered = [settings.actions] if settings.features and isinstance(settings.actions, str) else []
    # The item is a feature of the code that scores one at a time. The sampler has them all, as its actions.
    features = [name for name in settings.features if not (settings.returns == "score" and name == ITEM)]
    inputs = Inputs(study, settings, tuple(dict.fromkeys([*features, *offered])))
    return Policy(
        needs=scorer.needs | inputs.needs,
        scores=scorer.scores,
        sampler=Sampler(study, inputs, Code.load(study, settings.sampler, "The sampler")),
        everything=scorer.everything or inputs.everything,
        matches=(*scorer.matches, inputs.matches),
        takes_turns=True,
    )


def _as_lists(sets: ActionSets, values: np.ndarray) -> pl.Series:
    import pyarrow as pa  # It is slow to import.

    return pl.Series(pa.LargeListArray.from_arrays(sets.starts, values))


def _plain(answer: Any) -> Answer:
    """An array of numbers, or else a series. It is a copy, since the function may write into its array again."""
    if isinstance(answer, pl.Series):
        return answer
    if isinstance(answer, list | tuple):
        return pl.Series([row.tolist() if isinstance(row, np.ndarray) else row for row in answer])
    array = np.array(answer)
    if array.ndim not in (1, 2):
        raise ValueError(f"it has {array.ndim} dimensions")
    return array if array.dtype.kind in "iuf" else _plain(array.tolist())


def _one_list_a_row(answer: Answer, longest: int) -> Answer:
    """A sampler may rank all that was offered. No more is kept than the longest logged slate could use."""
    if answer.ndim == 1 if isinstance(answer, np.ndarray) else not isinstance(answer.dtype, pl.List | pl.Array):
        raise ValueError("it has one value a row, where the logs hold slates")
    if isinstance(answer, np.ndarray):
        return np.ascontiguousarray(answer[:, :longest])
    return (answer.arr.to_list() if answer.dtype == pl.Array else answer).list.head(longest)


def _one_action_a_row(answer: Answer) -> Answer:
    if answer.shape[1:] not in ((), (1,)) if isinstance(answer, np.ndarray) else answer.dtype.is_nested():
        raise ValueError("it has several values a row")
    return answer.ravel() if isinstance(answer, np.ndarray) else answer


def _stacked(answers: list[Answer]) -> ActionSets:
    """The items of every draw, end to end."""
    if not answers:
        return ActionSets.single(pl.Series(dtype=pl.Int64))
    if all(isinstance(each, np.ndarray) and each.shape == answers[0].shape for each in answers):
        table = np.concatenate(answers)
        items = ActionSets.single(pl.Series(table.ravel()))
        return ActionSets(np.arange(len(table) + 1) * table[0].size, items.codes, items.names)
    columns = (pl.Series("", each) for each in answers)
    frames = [(each.arr.to_list() if each.dtype == pl.Array else each).to_frame() for each in columns]
    column = pl.concat(frames, how="vertical_relaxed", rechunk=True).to_series()
    return ActionSets.listed(column) if column.dtype == pl.List else ActionSets.single(column)


def _at_logged_positions(drawn: ActionSets, logged: ActionSets, known: Flags, count: int) -> Draws:
    """Each draw is cut to the length of its logged slate, or filled up with empty positions."""
    names = joined_names(drawn.names, drawn.names.clear(1))
    items = np.append(drawn.codes, np.int32(names.is_null().arg_max() or 0))  # The last stands for an empty position.
    firsts, ends = (np.zeros((len(known), count), np.intp) for _ in range(2))
    firsts[known], ends[known] = drawn.starts[:-1].reshape(-1, count), drawn.starts[1:].reshape(-1, count)
    decision = logged.spread(np.arange(len(logged)))
    cells = firsts[decision] + (np.arange(len(decision)) - logged.starts[decision])[:, None]
    if ((ends - firsts).min(axis=1) < np.diff(logged.starts)).any():
        cells[cells >= ends[decision]] = -1
    return Draws(items.take(cells), names)
