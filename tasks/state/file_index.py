"""The parts that may hold a window's rows, and the days that each is known to hold."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Self
from zlib import crc32

import polars as pl

from ope.config.events import Events
from ope.config.logs import Logs
from ope.config.source import Source
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding
from ope.tasks.scan.batches import dated
from ope.tasks.scan.misdated import POSSIBLE_YEARS, stray_days
from ope.tasks.sources import Part, list_parts, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.listing import refuse_undated
from ope.tasks.state.storage import MOST_HASHED_BYTES

SPARE_DAYS = 7  # remembered before a window, so that repeating a recent night reads nothing

Days = frozenset[date | None]
Index = dict[str, tuple[str, Days]]  # by the part's name: its version, and its days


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

    @classmethod
    def of(cls, source: Source, timezone: str, first: date, last: date, known: Index) -> "Listing":
        every = list_parts(source, timezone, since=first - timedelta(SPARE_DAYS))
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

    def times(self, parts: Sequence[Part], read_log: ReadLog, everything: bool = False) -> Iterator[pl.DataFrame]:
        """The rows of these parts, with their time, if any, and their day. With `everything`, all their columns."""
        columns = {c.TIME: Column(self.source.time, Kind.TIME)} if self.source.time else {}
        batches = read(self.source, parts, columns, read_log, timezone=self.timezone, everything=everything)
        return dated(batches, parts, self.timezone, read_log)

    @property
    def may_grow(self) -> bool:
        """Whether all days share one table or a few text files, to which later rows are added."""
        if not self.source.time or not self.parts or any(part.day for part in self.parts):
            return False
        if len(self.parts) > 1 and sum(len(days) <= 2 for _, days in self.held()) > len(self.parts) / 2:
            return False  # Most files are of one day, which may run past midnight.
        return self.parts[0].origin == "sql" or self.is_little_local_text

    @property
    def is_little_local_text(self) -> bool:
        are_local = all(part.origin == "file" and not part.remote for part in self.parts)
        are_text = self.source.format != "parquet" and not any(part.name.endswith(".parquet") for part in self.parts)
        return are_local and are_text and sum(part.size for part in self.parts) <= MOST_HASHED_BYTES

    def window_digest(self, first: date, last: date) -> str | None:
        """Of the rows of those days and of no day, and of how many are misdated. None if they cannot be read."""
        read_log, count, total, sizes = ReadLog(), 0, 0, Counter[tuple[str, date]]()
        # The order of the rows matters only where it makes the episodes.
        unhashed = [] if isinstance(self.source, Logs) and self.source.terminal else [c.PART, c.ROW]
        for batch in self.times(self.parts, read_log, everything=True):
            rows = batch.filter(pl.col(c.DAY).is_between(first, last).fill_null(True)) if c.DAY in batch else batch
            cells = pl.DataFrame([_hashes(column) for column in rows.drop(unhashed)])
            hashes = cells.select(pl.sum_horizontal(pl.all()).hash()).to_series()
            count, total = count + len(hashes), (total + int(hashes.sum())) % 2**64
            if c.DAY in batch:
                for index, day, size in batch.group_by(c.PART, c.DAY).len().iter_rows():
                    sizes[self.parts[index].name, day] += size
        strays = self.knowing(self.parts, read_log.part_days, read_log.unreadable).strays(first, last)
        count += sum(sizes[name, day] for name, days in strays.items() for day in days)
        return None if read_log.unreadable else f"{count}-{total}"

    def held(self) -> Iterator[tuple[Part, Days]]:
        return ((part, self.index[part.name][1]) for part in self.parts if part.name in self.index)

    def holding(self, days: Collection[date | None]) -> list[Part]:
        return [part for part, held in self.held() if not held.isdisjoint(days)]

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


def _hashes(column: pl.Series) -> pl.Series:
    """Of each value with the column's name, or 0 for a null. Later rows may add columns, or make numbers fractional."""
    values = column.cast(pl.Float64) if column.dtype.is_numeric() else column
    return values.hash(crc32(column.name.encode())) * column.is_not_null().cast(pl.UInt64)
