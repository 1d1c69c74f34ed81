"""A lookup's rows, sorted by a 64-bit hash of their keys and then by time, in memory or in temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np
import polars as pl

from ope._base import Flags, Ints
from ope.config.lookups import Lookup
from ope.data import columns as c
from ope.data.clusters import ODD, Hashes
from ope.data.columns import Column, Kind
from ope.data.groups import numbered
from ope.errors import Finding, InputError, nearest
from ope.tasks.candidates.action_sets import as_action
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.schema import Schema
from ope.tasks.sources.shuffle import hashed, in_ranges

BYTES_IN_MEMORY = 64 << 20
_KEY = "@key"
_in_use: WeakValueDictionary[object, "LookupIndex"] = WeakValueDictionary()


def hash_of(ids: pl.Series) -> Hashes:
    """The same for each spelling of an id: 1, 1.0, "1" and true."""
    return hashed(as_action(as_key(ids)).to_frame(_KEY), [_KEY])


def combined(keys: Iterable[Hashes]) -> Hashes:
    first, *others = keys
    for key in others:
        first = first * ODD + key
    return first


def index_of(name: str, lookup: Lookup, parts: Sequence[Part], columns: Iterable[str], zone: str) -> "LookupIndex":
    """Policies that want the same columns share one index, for as long as any of them is loaded."""
    wanted = tuple(sorted(columns))
    key = (name, id(lookup), tuple(parts), wanted, zone)
    index = _in_use[key] = _in_use.get(key) or LookupIndex(name, lookup, parts, wanted, zone)
    return index


class LookupIndex:
    def __init__(self, name: str, lookup: Lookup, parts: Sequence[Part], columns: Sequence[str], zone: str) -> None:
        self.name, self.lookup, self.parts, self.columns, self.zone = name, lookup, parts, list(columns), zone
        schema = Schema()
        self._build(schema)
        while schema.is_outgrown:
            self._build(schema := schema.afresh())

    def find(self, keys: Hashes, times: Ints | None) -> tuple[pl.DataFrame, Flags]:
        """The row for each key, as of its time, and whether there is none. A row that is missing is all nulls."""
        if self._files:
            rows, places = self._from_files(keys, times)
        else:
            own_times = None if times is None else self._rows[c.TIME].to_physical().to_numpy()
            rows, places = self._rows, _places(self._rows[_KEY].to_numpy(), own_times, keys, times)
        missing = places < 0
        at = pl.Series(places).set(pl.Series(missing), None) if missing.any() else pl.Series(places)
        at = at.cast(pl.UInt32)
        return pl.DataFrame([rows[name].gather(at) for name in self.columns]), missing

    def _from_files(self, keys: Hashes, times: Ints | None) -> tuple[pl.DataFrame, Ints]:
        """The rows that were found, and each key's place among them. One file at a time is mapped into memory."""
        import pyarrow as pa  # It is slow to import.

        order = keys.argsort()
        bounds = [*keys[order].searchsorted(np.array(list(self._files), np.uint64)), len(keys)]
        found, places, count = [], np.full(len(keys), -1), 0
        for path, (start, end) in zip(self._files.values(), pairwise(bounds), strict=True):
            if start == end:
                continue
            asked = order[start:end]
            with pa.memory_map(str(path)) as file:
                table = pa.ipc.open_file(file).read_all()
                own_times = None if times is None else table[c.TIME].to_numpy().view(np.int64)
                own = _places(table[_KEY].to_numpy(), own_times, keys[asked], None if times is None else times[asked])
                found.append(table.select(self.columns).take(own[own >= 0]))
            places[asked[own >= 0]] = count + np.arange(len(found[-1]))
            count += len(found[-1])
        empty = self._rows.select(map(self._rows.get_column, self.columns))
        return pl.DataFrame(pa.concat_tables(found)).cast(empty.schema).rechunk() if count else empty, places

    def _build(self, schema: Schema) -> None:
        ranges = map(self._sorted, in_ranges(self._read(schema), lambda rows: rows[_KEY].to_numpy()))
        self._files: dict[int, Path] = {}  # by the lowest key in each
        held, size = [], 0.0
        for rows in ranges:
            held.append(rows)
            size += rows.estimated_size()
            if size > BYTES_IN_MEMORY:
                break
        if not held:
            raise self._fault("it has no rows.", "Check its path, or write it again.")
        if size <= BYTES_IN_MEMORY:
            self._rows = pl.concat(held, how="vertical_relaxed", rechunk=True)
            return
        self._rows = held[0].clear()
        folder = Path(mkdtemp(prefix="ope-"))
        finalize(self, rmtree, folder, ignore_errors=True)
        for number, rows in enumerate(chain((held.pop(0) for _ in range(len(held))), ranges)):
            path = self._files[rows[_KEY][0]] = folder / str(number)
            rows.write_ipc(path, compat_level=pl.CompatLevel.oldest(), record_batch_size=rows.height)

    def _read(self, schema: Schema) -> Iterator[pl.DataFrame]:
        """A row without a key is passed over, since no decision could find it."""
        lookup, read_log = self.lookup, ReadLog(schema=schema)
        keys = {c.key(name): Column(name, Kind.KEY) for name in lookup.on}
        time = {c.TIME: Column(lookup.time, Kind.TIME)} if lookup.time else {}
        columns = keys | time | {name: Column(name, Kind.RAW) for name in self.columns}
        for batch in read(lookup, self.parts, columns, read_log, timezone=self.zone):
            if absent := [column.name for alias, column in columns.items() if alias not in batch]:
                part = self.parts[batch[c.PART][0]]
                hint = nearest(absent[0], column_names(lookup, part))
                raise self._fault(
                    f"{part.name} has no column {absent[0]!r}.{hint}", "Check on and time, and that every file has it."
                )
            if time and batch[c.TIME].has_nulls():
                row = batch.filter(pl.col(c.TIME).is_null()).row(0, named=True)
                problem = f"{self._place(row)} has the time {row.get(c.unparsed(c.TIME)) or ''!r}."
                raise self._fault(problem, "Give every row the time from which it held, or set time_format.")
            if (batch := batch.drop_nulls(list(keys))).height:
                key = pl.Series(_KEY, combined(hash_of(batch[alias]) for alias in keys))
                yield pl.DataFrame([key, *map(batch.get_column, [*time, *self.columns, c.PART, c.ROW])])
        if read_log.unreadable:
            raise InputError(*read_log.unreadable.values())

    def _sorted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that share their keys and time must agree, or the order of the files would choose between them."""
        order = [_KEY, c.TIME] if self.lookup.time else [_KEY]
        rows = rows.sort(order)
        repeats = rows.select(pl.all_horizontal(pl.col(order) == pl.col(order).shift())).to_series()
        if repeats.any():
            differs = [rows[name].ne_missing(rows[name].shift()) for name in self.columns]
            if len(clashes := (repeats & pl.select(pl.any_horizontal(differs)).to_series()).arg_true()):
                first, second = (self._place(rows.row(clashes[0] - back, named=True)) for back in (1, 0))
                shared = " and ".join(filter(None, [*self.lookup.on, self.lookup.time]))
                remedy = "Keep one of them." if self.lookup.time else "If rows hold from some time on, name it as time."
                raise self._fault(f"{first} and {second} have the same {shared}, but other values.", remedy)
        return rows.drop(c.PART, c.ROW)

    def _place(self, row: dict[str, Any]) -> str:
        return f"row {row[c.ROW]:,} of {self.parts[row[c.PART]].name}"

    def _fault(self, problem: str, remedy: str) -> InputError:
        return InputError(Finding("lookup", f"lookups.{self.name}: {problem}", remedy))


def _places(keys: Hashes, times: Ints | None, asked: Hashes, asked_times: Ints | None) -> Ints:
    """Among rows sorted by key and time: the last with each key that is not after its time, or -1."""
    codes, firsts = numbered(asked)  # An item is offered again and again, but needs searching for only once.
    first, end = (keys.searchsorted(asked[firsts], side).take(codes) for side in ("left", "right"))
    if times is None or asked_times is None:
        return np.where(first < end, first, -1)
    # A binary search within each key's rows, for all the keys at once.
    latest = first - 1
    for bit in reversed(range(int((end - first).max(initial=0)).bit_length())):
        later = latest + (1 << bit)
        latest = np.where((later < end) & (times.take(later, mode="clip") <= asked_times), later, latest)
    return np.where(latest < first, -1, latest)
