"""The parts that may hold a window's rows, and the days that each is known to hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any, Self
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope.config.events import Events
from ope.config.logs import Logs
from ope.config.source import Source
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding
from ope.tasks.scan.batches import dated
from ope.tasks.scan.misdated import POSSIBLE_YEARS, stray_days
from ope.tasks.sources import Part, read
from ope.tasks.sources.base import ReadLog, struct_fields
from ope.tasks.sources.coerce import as_text
from ope.tasks.sources.listing import refuse_undated
from ope.tasks.state.manifest import Manifest, RowDigest, day_key, listed, part_name
from ope.tasks.state.storage import MOST_HASHED_BYTES

SPARE_DAYS = 7  # remembered before a window, so that repeating a recent night reads nothing

HeldDays = frozenset[date | None]
Index = dict[str, tuple[str, HeldDays]]  # by the part's name: its version, and its days


@dataclass(frozen=True)
class Listing:
    """Of one source. Its span is the window, widened by the days that the window's days depend on."""

    source: Source
    timezone: str
    first: date
    last: date
    parts: list[Part]
    folders: list[date]  # the days of all `date=` folders, in order
    earlier: list[Part] = field(default_factory=list)  # filed in the spare days before the span
    index: Index = field(default_factory=dict)
    unreadable: dict[str, Finding] = field(default_factory=dict)
    row_digests: dict[str, dict[date | None, RowDigest]] = field(default_factory=dict)  # of the parts that may grow

    @classmethod
    def of(cls, source: Source, timezone: str, first: date, last: date, known: Index) -> "Listing":
        every = listed(source, timezone, since=first if first == date.min else first - timedelta(SPARE_DAYS))
        refuse_undated(source, every)
        listing = cls(source, timezone, first, last, [], sorted({part.day for part in every if part.day}))
        # A row's time outranks its folder, which may be in another time zone, begin a week, or be the day of arrival.
        before = max((day for day in listing.folders if day < first), default=first)
        after = min((day for day in listing.folders if day > last), default=last)
        for part in every:
            may_spill = source.time and part.origin != "sql" and (part.day or first) >= before
            ends_silence = isinstance(source, Events) and part.day in (before, after)
            if may_spill or ends_silence or listing.filed_inside(part):
                listing.parts.append(part)
            if part.day and 0 < (first - part.day).days <= SPARE_DAYS + 1:
                listing.earlier.append(part)
            recent = may_spill or not part.day or (first - part.day).days <= SPARE_DAYS
            if recent and (entry := known.get(part.name)) and entry[0] == part.version:
                listing.index[part.name] = entry
        return listing

    def filed_inside(self, part: Part) -> bool:
        return not part.day or self.first <= part.day <= self.last

    @property
    def unknown(self) -> list[Part]:
        return [part for part in self.parts if part.name not in self.index and part.name not in self.unreadable]

    def knowing(
        self, parts: Sequence[Part], days: Mapping[str, set[date | None]], unreadable: Mapping[str, Finding]
    ) -> Self:
        """With what a pass over these parts has shown."""
        faults = {part.name: unreadable[part.name] for part in parts if part.name in unreadable}
        read = [part for part in parts if part.name not in faults]
        index = {part.name: (part.version, frozenset(days.get(part.name, ()))) for part in read}
        return replace(self, index=self.index | index, unreadable=self.unreadable | faults)

    def scanned(self) -> Self:
        """With the days of the unknown parts, from their time column alone."""
        parts, read_log = self.unknown, ReadLog()
        if self.source.time and parts:
            for _ in self.times(parts, read_log):
                pass
        else:
            read_log.part_days.update({part.name: {part.day} for part in parts})
        return self.knowing(parts, read_log.part_days, read_log.unreadable)

    def times(self, parts: Sequence[Part], read_log: ReadLog, as_written: bool = False) -> Iterator[pl.DataFrame]:
        """The rows of these parts, with their time, if any, and their day. With `as_written`, all their cells."""
        columns = {c.TIME: Column(self.source.time, Kind.TIME)} if self.source.time else {}
        batches = read(
            self.source, parts, columns, read_log, timezone=self.timezone, everything=as_written, as_written=as_written
        )
        return dated(batches, parts, self.timezone, read_log)

    def growing(self, last: date) -> list[Part]:
        """The parts to which days after `last` may be added: a table that is one part, or small local text files."""
        days_of = {part: sorted(filter(None, days)) for part, days in self.held()}
        open_ended = [
            part
            for part in self.parts
            if not part.day or (days_of.get(part) and days_of[part][0] <= last < days_of[part][-1])
        ]
        if not self.source.time or sum(part.size for part in open_ended) > MOST_HASHED_BYTES:
            return []

        def is_finished(days: Sequence[date]) -> bool:
            """Whether it is the file of one earlier day, which may run past midnight."""
            return 0 < len(days) <= 2 and days[-1] < last

        def takes_more_rows(part: Part) -> bool:
            is_parquet = self.source.format == "parquet" or part.name.endswith(".parquet")
            return part.origin == "sql" or (part.is_local_file and not is_parquet)

        return [part for part in open_ended if takes_more_rows(part) and not is_finished(days_of.get(part, ()))]

    def with_row_digests(self, parts: Sequence[Part]) -> Self:
        """With a digest of each day's rows in these parts. One that cannot be read gets none."""
        parts = [part for part in parts if part.name not in self.row_digests]
        read_log, counts, sums = ReadLog(), Counter[tuple[int, date | None]](), Counter[tuple[int, date | None]]()
        # The order of the rows matters only where it makes the episodes.
        in_order = isinstance(self.source, Logs) and bool(self.source.terminal)
        for batch in self.times(parts, read_log, as_written=True) if parts else ():
            days = batch.get_column(c.DAY, default=pl.repeat(None, batch.height, dtype=pl.Date, eager=True))
            in_span = days.is_between(self.first, self.last).fill_null(True)  # The other days' rows are only counted.
            hashes = np.zeros(batch.height, np.uint64)
            hashes[in_span.to_numpy()] = _row_hashes(batch.filter(in_span), in_order)
            rows = pl.DataFrame({"part": batch[c.PART], "day": days, "hash": hashes})
            for index, day, count, total in rows.group_by("part", "day").agg(pl.len(), pl.sum("hash")).iter_rows():
                counts[index, day] += count
                sums[index, day] += total
        digests: dict[str, dict[date | None, RowDigest]] = {part.name: {} for part in parts}
        for (index, day), count in counts.items():
            digests[parts[index].name][day] = count, f"{sums[index, day] % 2**64:016x}"
        digests |= {name: {} for name in read_log.unreadable}
        return replace(self, row_digests=self.row_digests | digests)

    def manifest(self, window: tuple[date, date], last: date) -> Manifest:
        """Of the days from the span's first to `last`, of no day, and of the misdated days that count in the window."""
        strays, days_of, days = self.strays(*window), dict(self.held()), defaultdict[str, dict[str, Any]](dict)
        for part in self.parts:
            # An empty or half-written part shows no days of its own, so the day of its folder is taken.
            held = days_of.get(part) or ([part.day] if part.day else [])
            for day in held:
                if not day or self.first <= day <= last or day in strays.get(part.name, ()):
                    days[day_key(day)][part_name(self.source, part)] = self.row_digests.get(part.name, {}).get(day)
        return Manifest(
            window=window,
            span=(self.first, last),
            since=min([self.first, *(part.day for part in self.parts if part.day)]),
            days=dict(days),
            versions={part_name(self.source, part): part.version for part in self.parts},
        )

    def held(self) -> Iterator[tuple[Part, HeldDays]]:
        return ((part, self.index[part.name][1]) for part in self.parts if part.name in self.index)

    def holding(self, days: Collection[date | None]) -> list[Part]:
        return [part for part, held in self.held() if not held.isdisjoint(days)]

    def before_the_window(self, day: date) -> list[Part]:
        """The parts that may hold that day. Earlier folders are not indexed, and may be in another time zone."""
        near = [part for part in self.earlier if part.day and abs((part.day - day).days) <= 1]
        return list(dict.fromkeys([*near, *self.holding([day])]))

    @property
    def days(self) -> Sequence[date]:
        return sorted({day for _, held in self.held() for day in held if day})

    def strays(self, first: date, last: date) -> dict[str, set[date]]:
        """By part, the misdated days that count against that window. Events have none."""
        held = {part.name: days for part, days in self.held()}
        return stray_days(self.parts, held, first, last, self.folders) if isinstance(self.source, Logs) else {}

    @property
    def logged_days(self) -> list[date]:
        """Those that are known to have rows, and those of all the folders, but no stand-in for an unknown time."""
        strays = self.strays(self.first, date.max)
        with_rows = {day for part, held in self.held() for day in held - strays.get(part.name, set()) if day}
        return sorted(day for day in {*with_rows, *self.folders} if day.year in POSSIBLE_YEARS)

    def faults(self) -> dict[str, Finding]:
        """The unreadable parts that may hold rows of the span. Today's half-written file is not one of them.

        A part filed outside the span counts if other parts' rows lie as far from their folders.
        """
        offsets = {day - part.day for part, held in self.held() for day in held if day and part.day}

        def may_spill(filed: date) -> bool:
            # An offset may be thousands of years, so adding it to a day could overflow.
            return any(self.first - filed <= offset <= self.last - filed for offset in offsets)

        return {
            part.name: self.unreadable[part.name]
            for part in self.parts
            if part.name in self.unreadable and (self.filed_inside(part) or (part.day and may_spill(part.day)))
        }


def _row_hashes(rows: pl.DataFrame, in_order: bool) -> NDArray[np.uint64]:
    """Of each row's cells as text, with their columns' names. Empty cells are left out, as later rows may add columns.

    Polars' own hashes change between its releases, and CRC-32 never does. Squaring keeps changes to two rows from
    cancelling in a sum.
    """
    ours = {c.PART, c.ROW, c.SOURCE_ROW, c.TIME, c.DAY, *map(c.unparsed, rows.columns)}
    columns = [each for each in rows if each.name not in ours or (in_order and each.name == c.ROW)]
    leaves = {each.name: each for each in (*struct_fields(columns), *columns) if each.dtype != pl.Struct}
    cells = [f"{name}=" + _as_text(leaves[name]) for name in sorted(leaves)]
    lines = pl.select(pl.concat_str(cells, separator="\0", ignore_nulls=True).cast(pl.Binary)).to_series()
    return np.fromiter(map(crc32, lines.to_list()), np.uint64, rows.height) ** np.uint64(2)


def _as_text(column: pl.Series) -> pl.Series:
    """A number is spelled the same whether or not later rows have made its column fractional."""
    if column.dtype.is_nested():
        text = column.alias("").to_frame().to_struct().struct.json_encode().set(column.is_null(), None)
        return text.str.replace_all(r"\.0([,\]}])", "${1}")
    if column.dtype.is_float():
        return column.cast(pl.String).str.strip_suffix(".0")
    return column if column.dtype == pl.String else as_text(column)
