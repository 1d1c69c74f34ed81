"""A candidate given as a table, which is joined to the logs by value."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from tempfile import TemporaryFile
from threading import Lock

import numpy as np
import polars as pl

from ope.config.candidates import Candidate
from ope.config.source import Source
from ope.config.study import MAX_CANDIDATES, Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError, nearest
from ope.tasks.candidates.action_sets import ActionSets, as_action, joined_names
from ope.tasks.candidates.choices import of_choice
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.lookup import VALUE, head_of, lookup_of
from ope.tasks.candidates.policy import Policy
from ope.tasks.candidates.scores import action_column
from ope.tasks.candidates.table_rules import CONTEXT, GIVEN, TableRules, describe
from ope.tasks.sources import Part, column_names, list_parts, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.shuffle import shuffle, stack

_UNCOVERED = "(not in the table)"  # the action that stands for what a candidate does where its table is silent


def table_policy(study: Study, candidate: Candidate) -> Policy:
    """Tables are kept between calls for as long as their files do not change."""
    action = study.logs.action
    parts, kept = table_parts(candidate.table or ""), _kept(candidate, action)
    if (policy := kept.get(parts)) is None:
        kept.clear()
        policy = kept[parts] = _load(candidate, action, parts)
    return policy


@lru_cache(maxsize=MAX_CANDIDATES)
def _kept(candidate: Candidate, action: str | None) -> dict[tuple[Part, ...], Policy]:
    """Room for the latest version alone."""
    return {}


def table_parts(path: str) -> tuple[Part, ...]:
    try:
        return tuple(list_parts(Source(path=path)))
    except InputError as error:
        findings = (Finding("table", f.message.replace("log files", "table files"), f.remedy) for f in error.findings)
        raise InputError(*findings) from None


def table_rows(path: str, columns: dict[str, Column], parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
    """At least one frame, each with all the columns."""
    source, read_log, rows = Source(path=path), ReadLog(), 0
    for batch in read(source, parts, columns, read_log):
        if absent := [column.name for alias, column in columns.items() if alias not in batch.columns]:
            part = parts[batch[c.PART][0]]
            header = column_names(source, part)
            message = f"{part.name} has no column {absent[0]!r}. It has {', '.join(header[:20])}."
            raise InputError(Finding("table", message + nearest(absent[0], header), "Name its columns in the config."))
        rows += batch.height
        yield batch.select(*columns)
    if read_log.unreadable:
        raise InputError(*read_log.unreadable.values())
    if not rows:
        raise InputError(Finding("table", f"{path} has no rows.", "Check the path, or write it again."))


def checked_rows(
    candidate: Candidate, action: str | None, parts: Sequence[Part]
) -> tuple[TableRules, Iterator[pl.DataFrame]]:
    """Frames of whole contexts. All of the table's faults are raised after the last."""
    columns = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}
    keys, value = list(columns), candidate.choice or str(candidate.scores or candidate.probability)
    columns[VALUE] = Column(value, Kind.KEY if candidate.choice else Kind.NUMBER)
    rest = table_rows(candidate.table or "", columns, parts)
    head, whole = head_of(rest)
    declared = next((c.key(key) for key in candidate.on if action and plain_name(key) == plain_name(action)), None)
    rules = TableRules(candidate, keys, declared if action else TableRules.find_action(candidate, keys, head, whole))

    def admitted() -> Iterator[pl.DataFrame]:
        frames = chain([head], rest)
        yield from map(rules.admit, shuffle(frames, rules.context) if rules.context and not whole else [stack(frames)])
        rules.raise_for_faults()

    return rules, admitted()


def _load(candidate: Candidate, action: str | None, parts: tuple[Part, ...]) -> Policy:
    rules, frames = checked_rows(candidate, action, parts)
    keys, or_zero = rules.keys, candidate.uncovered == "zero"
    needs = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}

    def explain(frame: pl.DataFrame) -> pl.Series:
        return frame.select(describe(keys)).to_series()

    if candidate.choice:
        choices = _Choices(frames, keys, or_zero)
        needs |= action_column(candidate.actions)
        return Policy(needs, lambda frame: of_choice(choices(frame), candidate.actions, frame), explain=explain)
    lookup = lookup_of((frame.select(*keys, VALUE) for frame in frames), keys)

    def logged(frame: pl.DataFrame) -> pl.Series:
        spelled = [as_action(frame[key]) if key == rules.action else frame[key] for key in keys]
        probability = lookup(pl.DataFrame(spelled))
        return probability.fill_null(0) if or_zero else probability

    # Most evaluations need only the logged action's row, so whole contexts are indexed when first asked for.
    contexts, lock = cache(lambda: _Contexts(*checked_rows(candidate, action, parts))), Lock()

    def scores(frame: pl.DataFrame) -> Scores:
        with lock:
            index = contexts()
        return index(frame)

    whole = rules.action and not candidate.partial
    shares = None if whole and or_zero else rules.action_shares  # Only the logs show how much is uncovered.
    return Policy(needs, scores if whole else None, logged, shares, explain)


class _Choices:
    """The action for each key."""

    def __init__(self, frames: Iterable[pl.DataFrame], keys: list[str], or_zero: bool) -> None:
        self.keys, self.or_zero, self.names = keys, or_zero, pl.Series([_UNCOVERED])
        self.lookup = lookup_of(map(self._coded, frames), keys)

    def _coded(self, frame: pl.DataFrame) -> pl.DataFrame:
        chosen = ActionSets.single(frame[VALUE])
        self.names = joined_names(self.names, chosen.names)
        return frame.with_columns(pl.Series(VALUE, chosen.codes_among(self.names), pl.Float64))

    def __call__(self, frame: pl.DataFrame) -> pl.Series:
        codes = self.lookup(frame.select(self.keys)).cast(pl.UInt32)
        return self.names.gather(codes.fill_null(0) if self.or_zero else codes)


class _Contexts:
    """The actions and values of each context, in a temporary file, so that memory does not grow with the table."""

    _CELL = np.dtype([("code", np.int32), ("value", np.float64)])
    _MOST = 2**22  # actions in a context; a lookup gives one number, which holds where they start and how many

    def __init__(self, rules: TableRules, frames: Iterator[pl.DataFrame]) -> None:
        self.rules, self.names, self.size = rules, pl.Series([_UNCOVERED]), 1
        self.keys = rules.context or [CONTEXT]
        with TemporaryFile(prefix="ope-") as self.file:
            np.array([(0, 1)], self._CELL).tofile(self.file)
            self.lookup = lookup_of(map(self._stored, frames), self.keys)
            self.file.flush()
            self.cells = np.memmap(self.file, self._CELL, "r")

    def _stored(self, frame: pl.DataFrame) -> pl.DataFrame:
        actions, cells = ActionSets.single(frame[str(self.rules.action)]), np.empty(frame.height, self._CELL)
        self.names = joined_names(self.names, actions.names)
        cells["code"], cells["value"] = actions.codes_among(self.names), frame[GIVEN].to_numpy()
        cells.tofile(self.file)
        starts = np.flatnonzero(frame[CONTEXT].is_first_distinct().to_numpy())
        spans = (self.size + starts) * self._MOST + np.diff(starts, append=frame.height)
        self.size += frame.height
        return frame.select(self.keys)[starts].with_columns(pl.Series(VALUE, spans, pl.Float64))

    def __call__(self, frame: pl.DataFrame) -> Scores:
        candidate = self.rules.candidate
        keys = frame.select(self.keys) if self.rules.context else pl.DataFrame({CONTEXT: np.zeros(frame.height, int)})
        spans = self.lookup(keys).fill_null(1 if candidate.uncovered == "zero" else 0).cast(pl.Int64).to_numpy()
        starts, lengths = np.divmod(spans, self._MOST)
        sets = ActionSets.numbered(lengths)
        cells = np.asarray(self.cells).take(sets.spread(starts) + sets.codes)
        sets, values = ActionSets(sets.starts, cells["code"].copy(), self.names), cells["value"].copy()
        if candidate.scores:
            return Scores(sets, values)
        return Scores(sets, values / sets.spread(sets.totals(values)), are_probabilities=True)
