"""How actions are spelled, and which of them each row offers."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints, once
from ope.config.candidates import Action
from ope.data.compiled import compiled
from ope.data.groups import Codes, factorised
from ope.data.sequences import totals
from ope.errors import Finding, InputError
from ope.tasks.sources.coerce import WHOLE_FLOAT, as_key

_TRUTHS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


def as_action(ids: pl.Series) -> pl.Series:
    """Ids with true spelled 1 and false spelled 0, so that either spelling meets the other."""
    return ids.replace(_TRUTHS) if ids.dtype == pl.String and ids.is_in(list(_TRUTHS)).any() else ids


def spelled(actions: Iterable[Action]) -> pl.Series:
    """Declared actions as text, as those of the logs are spelled."""
    ids = (re.sub(WHOLE_FLOAT, r"\1", str(action).strip()) for action in actions)
    names = [_TRUTHS.get(name, name) for name in ids]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        message = f"The action {twice[0]!r} is named twice: 1, 1.0 and true are one id, whatever the spaces around it."
        raise InputError(Finding("actions", message, "Name each action once."))
    return pl.Series(names, dtype=pl.String)


def _alike(names: pl.Series, others: pl.Series) -> list[pl.Series]:
    """Whole numbers stay so until they meet text, since spelling a large catalogue takes long."""
    return [names, others] if names.dtype == others.dtype else [names.cast(pl.String), others.cast(pl.String)]


def _same(names: pl.Series, others: pl.Series) -> bool:
    return names is others or names.equals(others, check_dtypes=True)


def places(ids: pl.Series, among: pl.Series) -> Codes:
    """Where each id is among the distinct ones, or else one past their end."""
    if _same(ids, among):
        return np.arange(len(ids), dtype=np.int32)
    codes, _ = factorised(pl.concat(_alike(among, ids)))
    return codes[len(among) :].clip(max=len(among))


def joined_names(names: pl.Series, more: pl.Series) -> pl.Series:
    return names if _same(names, more) else pl.concat(_alike(names, more)).unique(maintain_order=True)


def _encoded(ids: pl.Series) -> tuple[Codes, pl.Series]:
    if ids.dtype.is_signed_integer() and len(ids) and not ids.has_nulls():
        numbers = ids.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < min(len(ids), 2**16):  # Close numbers are their own codes.
            codes = np.subtract(numbers, low, np.empty(len(ids), np.int32), dtype=np.int64, casting="unsafe")
            return codes, pl.Series(low + np.arange(high - low + 1))
    ids = ids.cast(pl.String) if ids.dtype == pl.Null else ids
    codes, first_rows = factorised(ids)
    names = as_action(as_key(distinct := ids.gather(first_rows)))
    if names is distinct or ids.dtype.is_integer():
        return codes, names
    merged, first_rows = factorised(names)  # Two ids may have one spelling.
    return merged.take(codes), names.gather(first_rows)


def items_of(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def lengths_of(lists: pl.Series) -> Ints:
    """A missing list has 0."""
    lengths = lists.list.len()
    return (lengths.fill_null(0) if lengths.has_nulls() else lengths).to_numpy().astype(np.intp)


def starts_of(lengths: NDArray[Any]) -> Ints:
    starts = np.zeros(len(lengths) + 1, np.intp)
    lengths.cumsum(out=starts[1:])
    return starts


@dataclass(frozen=True)
class ActionSets:
    """Each row's actions, end to end. Row i has the cells from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    codes: Codes  # for each cell, the place of its action among the names
    names: pl.Series  # distinct: whole numbers, or text as `spelled` gives it
    _among: list[tuple[pl.Series, Codes]] = field(default_factory=list, init=False)  # the latest of `codes_among`

    @classmethod
    def listed(cls, lists: pl.Series) -> Self:
        return cls(starts_of(lengths_of(lists)), *_encoded(items_of(lists)))

    @classmethod
    def single(cls, ids: pl.Series) -> Self:
        return cls(np.arange(len(ids) + 1), *_encoded(ids))

    @classmethod
    def numbered(cls, lengths: NDArray[Any], names: pl.Series | None = None) -> Self:
        """Each row has the first so many of the names, which are 0, 1, 2, ... unless given."""
        starts = starts_of(lengths)
        names = pl.Series(np.arange(int(lengths.max(initial=0)))) if names is None else names
        return cls(starts, _counted_from_zero(starts), names)

    @classmethod
    def repeated(cls, names: pl.Series, rows: int) -> Self:
        return cls.numbered(np.full(rows, len(names)), names)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def codes_among(self, names: pl.Series) -> Codes:
        """The cells' places among other names; one past their end for an action that they lack."""
        for known, codes in [(self.names, self.codes), *self._among]:
            if _same(names, known):
                return codes
        codes = places(self.names, names).take(self.codes)
        self._among[:] = [(names, codes)]
        return codes

    def totals(self, numbers: Floats) -> Floats:
        """Over each row's cells."""
        return totals(self.starts, numbers)

    def spread(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """A number of each row's, on each of its cells."""
        return numbers.repeat(np.diff(self.starts))

    def cells_of(self, rows: Ints, numbers: NDArray[Any]) -> NDArray[Any]:
        """From a number for each cell, those of these rows, end to end."""
        return _rows(self.starts, numbers, rows)

    def of_rows(self, rows: Ints) -> "ActionSets":
        return ActionSets(starts_of(np.diff(self.starts)[rows]), self.cells_of(rows, self.codes), self.names)

    @once
    def repeats(self) -> Flags:
        """For each cell, whether its row has had that action already."""
        return _repeated(self.starts, self.codes, len(self.names))

    def matches(self, other: "ActionSets") -> bool:
        """Whether each row has the same actions, in the same order."""
        return self is other or (
            np.array_equal(self.starts, other.starts) and np.array_equal(self.codes, other.codes_among(self.names))
        )

    def aligned(self, own: Floats, other: "ActionSets", theirs: Floats) -> tuple["ActionSets", Floats, Floats]:
        """The actions of either side, with both sides' numbers for them, and 0 where a side lacks the action."""
        if self.matches(other):
            return self, own, theirs
        names = joined_names(self.names, other.names)
        codes = other.codes_among(names)
        starts, codes, own, theirs = _united(self.starts, self.codes, own, other.starts, codes, theirs, len(names))
        return ActionSets(starts, codes, names), own, theirs


@compiled
def _rows(starts: Ints, cells: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """The cells of these rows, end to end."""
    size = 0
    for row in rows:
        size += starts[row + 1] - starts[row]
    taken, end = np.empty(size, cells.dtype), np.uint64(0)
    for row in rows:
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            taken[end] = cells[cell]
            end += np.uint64(1)
    return taken


@compiled
def _repeated(starts: Ints, codes: Codes, names: int) -> Flags:
    twice, latest_row = np.empty(len(codes), np.bool_), np.full(names, -1)
    for row in range(len(starts) - 1):
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            twice[cell] = latest_row[np.uint32(codes[cell])] == row
            latest_row[np.uint32(codes[cell])] = row
    return twice


@compiled
def _counted_from_zero(starts: Ints) -> Codes:
    codes = np.empty(starts[-1], np.int32)
    for row in range(len(starts) - 1):
        first = np.uint64(starts[row])
        for place in range(np.uint64(starts[row + 1]) - first):
            codes[first + place] = place
    return codes


@compiled
def _united(
    starts: Ints, codes: Codes, own: Floats, other_starts: Ints, other_codes: Codes, theirs: Floats, names: int
) -> tuple[Ints, Codes, Floats, Floats]:
    most = len(codes) + len(other_codes)
    united_starts, united = np.zeros_like(starts), np.empty(most, np.int32)
    left, right = np.zeros(most), np.zeros(most)
    latest, size = np.full(names, -1), 0  # The latest cell of each action tells whether this row has it yet.
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            if latest[codes[cell]] < united_starts[row]:
                latest[codes[cell]], united[size] = size, codes[cell]
                size += 1
            left[latest[codes[cell]]] += own[cell]
        for cell in range(other_starts[row], other_starts[row + 1]):
            if latest[other_codes[cell]] < united_starts[row]:
                latest[other_codes[cell]], united[size] = size, other_codes[cell]
                size += 1
            right[latest[other_codes[cell]]] += theirs[cell]
        united_starts[row + 1] = size
    return united_starts, united[:size], left[:size], right[:size]
