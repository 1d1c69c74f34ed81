"""Parts to batches: choosing the reader, grouping small files, and setting aside what cannot be read."""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from math import ceil

import polars as pl

from ope.config.source import Source
from ope.data.columns import Column
from ope.errors import InputError, ServiceError
from ope.tasks.sources.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    FROM_READERS,
    FULL_ROWS,
    GroupReader,
    Reader,
    ReadLog,
    Request,
    Watch,
    match,
    names_in,
)
from ope.tasks.sources.faults import Unreadable, first_line
from ope.tasks.sources.files import check_unchanged
from ope.tasks.sources.formats import frames, parquet, sql, text
from ope.tasks.sources.listing import list_parts
from ope.tasks.sources.parts import Part
from ope.tasks.sources.prepare import Preparation
from ope.tasks.sources.threads import in_order

READERS: list[Reader] = [frames, sql, parquet, text]  # A part goes to the first that claims it.

_SMALL_BYTES = 1 << 20
_GROUP_BYTES = 4 << 20
_GROUP_FILES = 512
_REMOTE_THREADS = 8
_OTHER_PARTS = 20  # that are looked at before `prepare` is said to fail, or a key to be misspelled
_MACHINE_FAULTS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETIMEDOUT)


def column_names(source: Source, part: Part) -> list[str]:
    """The part's header, with the columns that its folders give it. With `prepare`, the columns that it makes."""
    if source.prepare:
        read_log = ReadLog()
        rows = next(read(source, [part], {}, read_log, everything=True, as_written=True), pl.DataFrame())
        if read_log.unreadable:
            raise InputError(*read_log.unreadable.values())
        return names_in(rows.drop(FROM_READERS, strict=False).schema)
    try:
        with _as_unreadable():
            names = _reader(source, part).header(Request(source, [part]), 0)
            return names + [key for key, _ in part.partition if not match(names, [key])]
    except Unreadable as fault:
        raise InputError(fault.finding(part.name)) from None


def read(
    source: Source,
    parts: Sequence[Part],
    columns: Mapping[str, Column],
    read_log: ReadLog,
    *,
    timezone: str = "UTC",
    everything: bool = False,
    watch: Watch | None = None,
    as_written: bool = False,
) -> Iterator[pl.DataFrame]:
    """The rows of the parts, in order, under the aliases asked for and with PART and ROW. No batch is empty.

    A large part may yield rows before it proves unreadable, and late rows may outgrow the schema of the early ones.
    So look at the read log before trusting any.
    """
    request = Request(source, parts, columns, timezone, everything, watch, as_written)
    batches = _prepared(request, read_log) if source.prepare else _read(request, read_log)
    return _coalesce(read_log.schema.settled(batches, request, read_log.schema.types, partial(_elsewhere, request)))


def first_rows(
    source: Source, parts: Sequence[Part], columns: Mapping[str, Column], rows: int, timezone: str
) -> pl.DataFrame:
    """About so many rows from the start of the first parts, for a quick look. What cannot be read is passed over."""
    request, pieces = Request(source, parts[:_GROUP_FILES], columns, timezone, glance=rows), []
    for batch in (_prepared if source.prepare else _read)(request, ReadLog()):
        pieces.append(batch.head(rows))
        if (rows := rows - batch.height) <= 0:
            break
    with suppress(pl.exceptions.PolarsError):  # A column may hold lists in one part, and single values in another.
        return pl.concat(pieces or [pl.DataFrame()], how="diagonal_relaxed")
    return pieces[0]


def _prepared(request: Request, read_log: ReadLog) -> Iterator[pl.DataFrame]:
    """A function written for the whole source may fail on a few parts, whose columns are fewer or narrower.

    So if it fails at once, it is tried again in the types of parts from all over the source.
    """
    preparation = Preparation.of(request, read_log)
    batches = preparation(_unprepared(request, request.parts, read_log))
    try:
        first = list(islice(batches, 1))
    except InputError:
        if not _learn_from_other_parts(request, read_log):
            raise
        first, batches = [], Preparation.of(request, read_log)(_unprepared(request, request.parts, read_log))
    yield from chain(first, batches)


def _unprepared(request: Request, parts: Sequence[Part], read_log: ReadLog) -> Iterator[pl.DataFrame]:
    whole = Request(replace(request.source, prepare=None), parts, timezone=request.timezone, everything=True)
    return _coalesce(read_log.schema.settled(_read(whole, read_log), whole, read_log.schema.before_prepare))


def _learn_from_other_parts(request: Request, read_log: ReadLog) -> bool:
    """Whether they widen the types that `prepare` is given."""
    before, aside = dict(read_log.schema.before_prepare), ReadLog(schema=read_log.schema)
    for part in _other_parts(request):
        next(_unprepared(request, [part], aside), None)
    return read_log.schema.before_prepare != before


def _elsewhere(request: Request, aliases: set[str]) -> set[str]:
    """Those of the columns that other parts have. A key that one night's lines all leave out is empty, and no typo."""
    found: set[str] = set()
    for part in _other_parts(request):
        with suppress(InputError, Unreadable):
            header = column_names(request.source, part)
            found |= {alias for alias in aliases if match(header, [request.columns[alias].name])}
        if found == aliases:
            break
    return found


def _other_parts(request: Request) -> list[Part]:
    """A few from all over the source, the last first."""
    if request.parts[0].origin == "frame":
        return []
    others = [part for part in list_parts(request.source, request.timezone) if part not in request.parts[:1]]
    return others[:: -ceil(len(others) / _OTHER_PARTS) or 1]


def _reader(source: Source, part: Part) -> Reader:
    if part.fault:
        raise Unreadable(f"{part.fault}.", "Mend, rename or remove it.")
    return next(reader for reader in READERS if reader.claims(source, part))


def _watching(request: Request, index: int) -> Request:
    if request.watch:
        with suppress(InputError):  # Reading the part will say what is amiss.
            return request.watching(column_names(request.source, request.parts[index]), index)
    return request


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        if getattr(error, "errno", None) in _MACHINE_FAULTS:
            raise ServiceError(f"The logs could not be read: {first_line(error)}.") from None
        remedy = "If it is still being written, wait; if it is truncated or damaged, restore or remove it."
        raise Unreadable(f"cannot be read: {first_line(error)}.", remedy) from None


def _read(request: Request, read_log: ReadLog) -> Iterator[pl.DataFrame]:
    def is_small(index: int) -> bool:
        part = request.parts[index]
        return 0 < part.size < _SMALL_BYTES and not part.deleted and not part.fault

    def at_once(group: list[int]) -> tuple[list[int], list[pl.DataFrame] | None]:
        return group, _at_once(request, group)

    for small, run in groupby(range(len(request.parts)), is_small):
        indexes = list(run)
        if small and len(indexes) > 1:
            threads = _REMOTE_THREADS if request.parts[indexes[0]].remote else 2
            groups = in_order(at_once, _groups(request.parts, indexes), threads)
        else:
            groups = iter([(indexes, None)])
        for group, batches in groups:
            yield from _one_by_one(request, group, read_log) if batches is None else batches


def _groups(parts: Sequence[Part], indexes: list[int]) -> Iterator[list[int]]:
    def kind(index: int) -> object:
        part = parts[index]
        return index if part.remote else ([key for key, _ in part.partition], part.name[-3:])

    for _, alike in groupby(indexes, kind):
        group: list[int] = []
        size = 0
        for index in alike:
            if size > _GROUP_BYTES or len(group) == _GROUP_FILES:
                yield group
                group, size = [], 0
            group.append(index)
            size += parts[index].size
        yield group


def _at_once(request: Request, group: list[int]) -> list[pl.DataFrame] | None:
    """The batches of a group of small files, or None if anything is amiss: reading each alone will say what."""
    with suppress(Unreadable), _as_unreadable():
        reader = _reader(request.source, request.parts[group[0]])
        rows = reader.together(_watching(request, group[0]), group) if isinstance(reader, GroupReader) else None
        for index in group:
            check_unchanged(request.parts[index])
        return None if rows is None else [rows]
    return None


def _one_by_one(request: Request, indexes: list[int], read_log: ReadLog) -> Iterator[pl.DataFrame]:
    for index in indexes:
        part = request.parts[index]
        try:
            with _as_unreadable():
                held: list[pl.DataFrame] = []  # A small part yields all of its rows or none.
                batches = _reader(request.source, part).stream(_watching(request, index), index)
                for batch in islice(batches, 1) if request.glance else _coalesce(batches):
                    held.append(batch)
                    if len(held) > 1 or batch.height >= FULL_ROWS:
                        yield from held
                        held = []
                check_unchanged(part)
            yield from held
        except Unreadable as fault:
            read_log.unreadable[part.name] = fault.finding(part.name)


def _coalesce(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    rows = 0
    for batch in batches:
        most = BATCH_ROWS
        if any(dtype.is_nested() for dtype in batch.dtypes):
            most = min(most, 1 + int(BATCH_BYTES * batch.height / max(batch.estimated_size(), 1)))
        pieces = max(ceil(batch.height / (1.25 * most)), 1)  # Even ones leave no scrap to be copied onto the next.
        for piece in batch.iter_slices(ceil(batch.height / pieces) or 1):
            if held and (rows + piece.height > 1.25 * most or piece.schema != held[0].schema):
                yield pl.concat(held, rechunk=True)
                held, rows = [], 0
            held.append(piece)
            rows += piece.height
            if rows >= FULL_ROWS * most // BATCH_ROWS:
                yield pl.concat(held, rechunk=True)
                held, rows = [], 0
    if held:
        yield pl.concat(held, rechunk=True)
