"""A frame in canonical columns, with the arrays that all candidates share."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope._base import Floats, Ints, Span, once
from ope.data import columns as c
from ope.data.clusters import GROUPS, Hashes, as_numbers, group_of
from ope.data.compiled import read_only
from ope.data.groups import Cells, Index, stretches_of
from ope.data.pairs import pair_groups
from ope.data.sequences import FIRST, MAX_HORIZON, NUMBER, Sequences, first_rows
from ope.errors import Finding, InputError

MAX_SEGMENTS = 250  # values of one column
MISSING = "(missing)"


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    part_offsets: Ints
    _arrays: dict[str, Floats] = field(default_factory=dict)
    _spans: dict[str, Span] = field(default_factory=dict)
    _cells: dict[str, tuple[tuple[str, ...], Cells]] = field(default_factory=dict)

    def __getitem__(self, alias: str) -> Floats:
        if alias not in self._arrays:
            self._arrays[alias] = self._columns[alias].to_numpy()
        return self._arrays[alias]

    def __contains__(self, alias: str) -> bool:
        return alias in self._columns

    def __len__(self) -> int:
        return self.frame.height

    @once
    def _columns(self) -> dict[str, pl.Series]:
        return self.frame.to_dict()

    def log(self, alias: str) -> Floats:
        if (name := f"log {alias}") not in self._arrays:
            self._arrays[name] = np.log(self[alias])
        return self._arrays[name]

    def difference(self, alias: str, less: str) -> Floats:
        if (name := f"{alias} less {less}") not in self._arrays:
            self._arrays[name] = self[alias] - self[less]
        return self._arrays[name]

    def span(self, alias: str) -> Span:
        """Of a column of numbers; NaN if it holds a NaN or a null."""
        if alias not in self._spans:
            numbers = self[alias]
            self._spans[alias] = Span(float(numbers.min(initial=np.inf)), float(numbers.max(initial=-np.inf)))
        return self._spans[alias]

    def within(self, alias: str, safe: Span) -> bool:
        """Whether the column is full and, if it holds numbers, they all lie in the span."""
        if alias not in self._spans and (column := self._columns[alias]).dtype != pl.Float64:
            return not column.has_nulls() and safe == Span(-np.inf, np.inf)
        span = self.span(alias)
        return safe.low <= span.low and span.high <= safe.high

    def without(self, rows: pl.Expr) -> "Batch":
        """The batch less these rows, and less all of any episode or slate that has one."""
        rows = rows.fill_null(False)
        kept = self.frame.filter(~(rows.any().over(NUMBER) if NUMBER in self else rows))
        return Batch(kept, self.part_offsets)

    @once
    def sample_weight(self) -> Floats | None:
        """How many of production's rows each stands for, after down-sampling or beside a canary."""
        kept = 1 / (1 - self[c.DROP_PROBABILITY]) if c.DROP_PROBABILITY in self else None
        return self[c.TO_PRODUCTION] * (1 if kept is None else kept) if c.TO_PRODUCTION in self else kept

    @once
    def users(self) -> Hashes:
        """A number for the user of each unit: of each row, or of each episode or slate."""
        return as_numbers(self.frame[c.USER].gather(self.starts) if FIRST in self else self.frame[c.USER])

    @once
    def user_group(self) -> Ints | None:
        if c.USER not in self:
            return None
        return self.sequence_group.repeat(self.sequences.lengths) if FIRST in self else group_of(self.users)

    @once
    def stretch(self) -> Index:
        """Each row's stretch of the day."""
        return stretches_of(read_only(self.frame[c.TIME].to_physical().to_numpy()))

    @once
    def suspected_units(self) -> dict[str, Index]:
        """By alias: each row's hash group, or one past the last where it has no value."""
        columns = (column for alias, column in self._columns.items() if alias.startswith(c.suspected_unit("")))
        return {column.name: column.fill_null(GROUPS).to_numpy() for column in columns}

    @once
    def period(self) -> Span | None:
        return period_of(self.frame)

    @once
    def pair_group(self) -> Ints | int:
        return pair_groups(self.frame, self.part_offsets)

    @once
    def starts(self) -> Ints:
        """The first row of each episode or slate."""
        return first_rows(self.frame)

    @once
    def sequences(self) -> Sequences:
        return Sequences(np.append(self.starts, len(self)))

    def returns(self, alias: str, discount: float) -> Floats:
        """Each sequence's discounted sum of a column."""
        discounts = self.sequences.discounts(discount)
        return self.sequences.total(self[alias] if discounts is None else self[alias] * discounts)

    @once
    def counts_up(self) -> bool:
        """Whether each sequence's steps count up by one from 0 or 1, and end within the longest horizon."""
        if FIRST not in self:
            return False
        place, rises = self[c.PLACE], np.empty(len(self), bool)
        rises[1:] = np.diff(place) == 1
        rises[self.starts] = np.isin(place[self.starts], (0, 1))
        return bool(rises.all() and self.sequences.lengths.max(initial=0) < MAX_HORIZON)

    @once
    def sequence_group(self) -> Ints:
        """The group of each episode or slate: its user's if users are declared, or else that of its own id."""
        return group_of(self.users if c.USER in self else self.frame[c.SEQUENCE].gather(self.starts))

    def cells(self, alias: str, column: str) -> tuple[tuple[str, ...], Cells]:
        """The values of a column as sorted labels, and the units that have each. A sequence has its first row's."""
        if alias not in self._cells:
            values = self._columns[alias].gather(self.starts) if FIRST in self else self._columns[alias]
            values = values.cast(pl.String).fill_null(MISSING) if values.has_nulls() else values
            cells = Cells.by_value(values, MAX_SEGMENTS)
            if cells is None:
                check_segments(column, values.n_unique())
            assert cells
            self._cells[alias] = cells
        return self._cells[alias]


def period_of(rows: pl.DataFrame) -> Span | None:
    """In seconds since the epoch: from the rows' first time to their last, or else from their days."""
    alias, seconds = (c.TIME, 1e-6) if c.TIME in rows else (c.DAY, 86_400)
    ticks = rows[alias].to_physical().drop_nulls().to_numpy()
    return Span(int(ticks.min()) * seconds, int(ticks.max()) * seconds) if len(ticks) else None


def check_segments(column: str, values: int) -> None:
    if values > MAX_SEGMENTS:
        message = (
            f"Column {column!r} has at least {values:,} values; the limit for segments or loggers is {MAX_SEGMENTS}."
        )
        raise InputError(Finding("segments", message, "Group its rare values together, or do without it."))
