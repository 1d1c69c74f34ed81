"""Passing a source's rows through the user's own function, `prepare`, before anything else sees them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ope.config.source import Reference
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.sources.base import ReadLog, Request, names_in, of_part
from ope.tasks.sources.faults import Unreadable, failed
from ope.tasks.user_code.modules import Setting, import_function

ROWS_IN, ROWS_OUT = "rows before prepare", "rows after prepare"  # how the notes name them
_SET_BY_READERS = (c.LEFT_OUT, c.DROP_PROBABILITY)


@dataclass
class Preparation:
    """The function gets each row's number in a last column. That is a struct, so that no sum of all the columns
    can take it in unnoticed. If the function keeps it, messages can name the row that a prepared row came from.
    """

    request: Request
    read_log: ReadLog
    function: Callable[[pl.DataFrame], Any]
    name: str = "prepare"
    setting: Setting = nullcontext
    takes_row_numbers: bool = True
    last_rows: dict[int, int] = field(default_factory=dict)  # the highest ROW given out so far, by part

    @classmethod
    def of(cls, request: Request, read_log: ReadLog) -> "Preparation":
        given = request.source.prepare
        assert given is not None
        if not isinstance(given, str):
            return cls(request, read_log, given)
        try:
            function, setting = import_function(str(given), given.folder if isinstance(given, Reference) else ".")
        except (Exception, SystemExit) as error:
            remedy = "Check its name, and that what it needs is installed."
            raise failed(f"Loading {given}", error, remedy, "prepare") from None
        return cls(request, read_log, function, given, setting)

    def __call__(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """From batches of all the source's columns to those that the request asks for."""
        for batch in batches:
            is_one_part = batch[c.PART][0] == batch[c.PART][-1]
            for rows in [batch] if is_one_part else batch.partition_by(c.PART):
                index, prepared = rows[c.PART][0], self.prepared(rows)
                part = self.request.parts[index]
                try:
                    made = self.request.watching(names_in(prepared.schema), index).batch(prepared)
                except Unreadable as fault:
                    self.read_log.unreadable[part.name] = fault.finding(f"{part.name}, once prepared,")
                    continue
                self._count(rows, made)
                if made.height:
                    yield made

    def prepared(self, rows: pl.DataFrame) -> pl.DataFrame:
        """What the function makes of some rows of one part, with PART, ROW and SOURCE_ROW."""
        index, numbers = rows[c.PART][0], rows[c.ROW]
        own = pl.DataFrame([each for each in rows if each.name not in (c.PART, c.ROW, *_SET_BY_READERS)])
        made = self._call(own, numbers, self.request.parts[index].name)
        if c.ROW in made.columns:
            source = made.drop_in_place(c.ROW)
            source = source.struct.unnest().to_series() if source.dtype == pl.Struct else source
        else:
            source = numbers if made.height == rows.height else pl.Series(dtype=pl.Int64).clear(made.height)
        carried = [rows[name] for name in _SET_BY_READERS if name in rows.columns and rows[name].count()]
        if carried and source.has_nulls():
            message = f"{self.name} drops the column {c.ROW!r}, which ties each row to its label and drop probability."
            raise InputError(Finding("prepare", message, "Keep that column."))
        source = source.fill_null(0).cast(pl.Int64).alias(c.SOURCE_ROW)
        added = [source, self._row_numbers(index, source), *(each[numbers.search_sorted(source)] for each in carried)]
        return of_part(made.hstack(added), index)

    def _call(self, rows: pl.DataFrame, numbers: pl.Series, part: str) -> pl.DataFrame:
        """A function that fails on the row numbers, or does not keep them, is not given them again."""
        if self.takes_row_numbers:
            with suppress(InputError):
                made = self._run(rows.hstack([numbers.to_frame().to_struct(c.ROW)]), part)
                if c.ROW in made.columns:
                    return made
        self.takes_row_numbers = False
        return self._run(rows, part)

    def _run(self, rows: pl.DataFrame, part: str) -> pl.DataFrame:
        try:
            with self.setting():
                made = self.function(rows)
                made = made.collect() if isinstance(made, pl.LazyFrame) else made
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            columns = ", ".join(f"{name} ({dtype.base_type()})" for name, dtype in list(rows.schema.items())[:20])
            raise failed(f"On {part}, {self.name}", error, f"Correct it. It got {columns}.", "prepare") from None
        if not isinstance(made, pl.DataFrame):
            seen = "nothing" if made is None else f"a {type(made).__module__.partition('.')[0]} {type(made).__name__}"
            raise InputError(Finding("prepare", f"{self.name} returned {seen}.", "Return a Polars frame."))
        return made.clone()

    def _row_numbers(self, index: int, source: pl.Series) -> pl.Series:
        """Later steps tell rows apart by ROW, so each has its source's number or else the next that is free."""
        places = pl.int_range(len(source), eager=True)
        numbers = (source - places).clip(self.last_rows.get(index, 0) + 1).cum_max() + places
        if len(numbers):
            self.last_rows[index] = numbers[-1]
        return numbers.alias(c.ROW)

    def _count(self, rows: pl.DataFrame, made: pl.DataFrame) -> None:
        """A row has a day only once it is prepared, so one that was dropped counts on the day of the next."""
        folder = self.request.parts[rows[c.PART][0]].day
        if c.TIME not in made.columns or made.is_empty():
            self.read_log.counts[folder].update({ROWS_IN: rows.height, ROWS_OUT: made.height})
            return
        days = made[c.TIME].dt.convert_time_zone(self.request.timezone).dt.date()
        reached = rows[c.ROW].search_sorted(made[c.SOURCE_ROW].cum_max(), "right").cast(pl.Int64)
        taken = reached.scatter(made.height - 1, rows.height).diff().fill_null(reached[0])
        by_day = pl.DataFrame({"day": days, "taken": taken}).group_by("day").agg(pl.sum("taken"), pl.len())
        for day, rows_in, rows_out in by_day.iter_rows():
            self.read_log.counts[day or folder].update({ROWS_IN: rows_in, ROWS_OUT: rows_out})
