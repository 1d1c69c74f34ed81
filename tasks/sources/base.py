"""What a caller asks of the parts, what a reader offers, and the step from a reader's rows to a batch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Protocol, runtime_checkable

import polars as pl

from ope.config.source import Source
from ope.config.study import plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding
from ope.tasks.sources.coerce import as_key, as_natural, as_number, decimal_mark
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.parts import Part
from ope.tasks.sources.schema import SPARSE, Schema, spells_the_same, written
from ope.tasks.sources.times import as_time

BATCH_ROWS = 250_000
FULL_ROWS = 100_000  # A batch's fixed cost is small beside so many, so it need not wait for more.
BATCH_BYTES = 8 << 20  # Rows that hold lists may take kilobytes each.
FROM_READERS = (c.PART, c.ROW, c.SOURCE_ROW, c.LEFT_OUT, c.DROP_PROBABILITY, SPARSE)

Watch = Callable[[tuple[str, ...], int], Mapping[str, Column]]  # from a part's header and index to more columns to read


def match(header: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """The header's spelling of each of the names that it has."""
    spellings = defaultdict(list)
    for column in header:
        spellings[plain_name(column)].append(column)
    spelled = {}
    for name in names:
        alike = spellings[plain_name(name)]
        alike = [column for column in alike if column == name] or alike
        if len(alike) > 1:
            raise Unreadable(f"has {len(alike)} columns that could be {name!r}: {alike}.", "Rename all but one.")
        if alike:
            spelled[name] = alike[0]
    return spelled


def struct_fields(columns: Iterable[pl.Series]) -> Iterator[pl.Series]:
    """The fields of those columns that are structs, at any depth, each named by its path, as in "context.country"."""
    for column in columns:
        if column.dtype == pl.Struct:
            fields = [each.alias(f"{column.name}.{each.name}") for each in column.struct.unnest()]
            yield from (*fields, *struct_fields(fields))


def names_in(schema: Mapping[str, pl.DataType]) -> list[str]:
    """The columns, and after them the paths of their structs' fields."""
    structs = (pl.Series(name, dtype=dtype) for name, dtype in schema.items() if dtype == pl.Struct)
    return list(dict.fromkeys([*schema, *(each.name for each in struct_fields(structs))]))


def of_part(rows: pl.DataFrame, index: int) -> pl.DataFrame:
    return rows.hstack([pl.Series(c.PART, [index], pl.UInt32).new_from_index(0, rows.height)])


def _repeated(text: str | None, count: int) -> pl.Series:
    return pl.Series([text], dtype=pl.String).new_from_index(0, count)


@dataclass(frozen=True)
class Request:
    source: Source
    parts: Sequence[Part]
    columns: Mapping[str, Column] = field(default_factory=dict)
    timezone: str = "UTC"
    everything: bool = False  # all the source's columns too, under their own names
    watch: Watch | None = None
    as_written: bool = False  # whether `everything` comes as its files hold it, rather than in its natural type
    glance: int | None = None  # so many rows of a part are enough, and a reader may stop there

    def watching(self, header: Iterable[str], index: int) -> "Request":
        """The request for the part at that index, which has this header."""
        return replace(self, columns={**self.columns, **self.watch(tuple(header), index)}) if self.watch else self

    @property
    def names(self) -> set[str]:
        return {column.name for column in self.columns.values()}

    def pick(self, header: Sequence[str]) -> dict[str, set[Kind]]:
        """The columns of this header to read, and what each is wanted as."""
        kinds = {name: {Kind.RAW} if self.everything else set() for name in header}
        spelled = match(header, self.names)
        for column in self.columns.values():
            if column.name in spelled:
                kinds[spelled[column.name]].add(column.kind)
            elif "." in column.name:  # It may be a field of a struct.
                for struct in match(header, [column.name.partition(".")[0]]).values():
                    kinds[struct].add(Kind.RAW)
        return {name: wanted for name, wanted in kinds.items() if wanted}

    def places(self, header: Sequence[str]) -> list[int]:
        """Where those columns lie. If there is none, the first is read all the same, so that the rows are counted."""
        return [header.index(name) for name in self.pick(header)] or [0]

    def batches(self, index: int, pieces: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """A batch for each piece of a part's rows, which come in order."""
        first, deleted = 1, self.parts[index].deleted
        for rows in pieces:
            rows = of_part(rows.hstack([pl.int_range(first, first + rows.height, eager=True).alias(c.ROW)]), index)
            first += rows.height
            yield self.batch(rows.filter(~pl.col(c.ROW).is_in(deleted)) if deleted else rows)

    def batch(self, rows: pl.DataFrame, *, untyped: bool = False, usual_mark: str | None = ".") -> pl.DataFrame:
        """The columns asked for, from rows that carry PART and ROW. `untyped` says that text may stand for anything."""
        have = {series.name: series for series in rows}
        batch = {name: have.pop(name) for name in FROM_READERS if name in have}
        inner = {each.name: each for each in struct_fields(have.values()) if each.name not in have}
        have |= {name: inner[name] for name in match(inner, self.names).values()}
        from_folders = self._partition_columns(batch[c.PART], have)
        # Quoted for messages, and so that Polars takes no name for a pattern.
        have = {name: series.alias(repr(name)) for name, series in (have | from_folders).items()}
        spelled = match(have, self.names)
        rest = Kind.CELL if self.as_written else Kind.RAW
        wanted = {name: Column(name, rest) for name in have} if self.everything else {}
        wanted |= {a: replace(w, name=spelled[w.name]) for a, w in self.columns.items() if w.name in spelled}
        numeric = [have[column.name] for column in wanted.values() if column.kind is Kind.NUMBER]
        mark = self.source.decimal or decimal_mark(numeric or (have.values() if untyped else ()), usual_mark)
        for alias, column in wanted.items():
            series, unparsed = have[column.name], None
            is_text = series.dtype == pl.String
            if column.kind is Kind.NUMBER:
                series, unparsed = as_number(series, mark, batch[c.ROW])
            elif column.kind is Kind.TIME:
                series, unparsed = as_time(series, self.source.time_format, self.timezone, batch[c.ROW])
            elif column.kind is Kind.KEY:
                series = as_key(series)
            elif is_text and (untyped or column.name in from_folders):
                series = series.str.strip_chars()  # A space may follow a comma.
                if column.kind is Kind.RAW:
                    series, text = as_natural(series, mark), series
                    if not spells_the_same(series, text, mark):
                        batch[written(alias)] = text
                elif alias in self.columns:
                    batch[c.untyped(alias)] = _repeated(mark, rows.height)
            elif column.kind is Kind.CELL and alias in self.columns and SPARSE in batch and not is_text:
                batch[c.untyped(alias)] = _repeated(".", rows.height)  # Other lines may hold text under this key.
            batch[alias] = series
            if unparsed is not None:
                batch[c.unparsed(alias)] = unparsed
        return pl.DataFrame(batch)

    def _partition_columns(self, part: pl.Series, own: Iterable[str]) -> dict[str, pl.Series]:
        keys = [key for key, _ in self.parts[part[0]].partition] if len(part) else []
        keys = [key for key in self.pick(keys) if not match(own, [key])] if keys else []
        if not keys:
            return {}
        values = [dict(each.partition) for each in self.parts[part[0] : part[-1] + 1]]
        return {key: pl.Series(key, [v.get(key) for v in values], pl.String).gather(part - part[0]) for key in keys}


class Reader(Protocol):
    """A module that reads one format. It raises `Unreadable` for whatever it cannot read with certainty."""

    def claims(self, source: Source, part: Part) -> bool:
        """Whether the part is in this format."""

    def header(self, request: Request, index: int) -> list[str]:
        """The names of the columns in `request.parts[index]`."""

    def stream(self, request: Request, index: int) -> Iterator[pl.DataFrame]:
        """That part's rows in order, as `request.batches(index, pieces)`."""


@runtime_checkable
class GroupReader(Protocol):
    """A reader that can also save time on many small files."""

    def together(self, request: Request, indexes: Sequence[int]) -> pl.DataFrame | None:
        """The parts as one batch, or None if they are better read one by one, as when their columns differ."""


@dataclass
class ReadLog:
    unreadable: dict[str, Finding] = field(default_factory=dict)  # by the name of the part
    counts: defaultdict[date | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by day
    part_days: defaultdict[str, set[date | None]] = field(default_factory=lambda: defaultdict(set))  # by part name
    schema: Schema = field(default_factory=Schema)
