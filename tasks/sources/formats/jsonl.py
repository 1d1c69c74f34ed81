"""JSON Lines. A nested value is named by its path, as in "context.country"."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from io import BytesIO
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from ope.config.study import plain_name
from ope.data import columns as c
from ope.data.columns import Kind
from ope.tasks.sources.base import Request, match
from ope.tasks.sources.faults import Unreadable, cut_off, first_line

Path = tuple[str, ...]
Fields = Mapping[str, tuple[Path, Any]]  # by name: where a value lies, and its type

_SAMPLE = 100  # lines
_AT_ONCE = 500  # lines held as Python objects
_FEW_KEYS = 64
_SPARSE = 10  # An object is a map if it has many keys, and a row holds less than one in so many of them.


def _widest(values: Sequence[Any], named: Collection[str] | None, name: str = "") -> Any:
    """One value whose type holds all of these.

    As a struct, a map would take a column for every key, so it stands as text unless it is among the `named`.
    """
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        return [_widest(list(chain.from_iterable(filter(None, values))), named, name)]
    if kinds == {dict}:
        members, objects = defaultdict(list), list(filter(None, values))
        for each in objects:
            for key, value in each.items():
                members[key].append(value)
        paths = {key: f"{name}.{key}" if name else key for key in members}
        if named is not None and plain_name(name) in named:
            named = None
        is_map = len(paths) > _FEW_KEYS and len(paths) * len(objects) > _SPARSE * sum(map(len, objects))
        if name and named is not None and is_map:
            paths = {key: path for key, path in paths.items() if plain_name(path) in named}
            if not paths:
                return ""
        return {key: _widest(members[key], named, path) for key, path in paths.items()}
    if kinds == {int} and max(map(abs, filter(None, values)), default=0) >> 63:
        return ""
    if float in kinds and kinds <= {int, float}:
        return 0.0
    return "" if len(kinds) > 1 else next((value for value in values if value is not None), None)


def _fields(example: Mapping[str, Any], above: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in example.items():
        yield (*above, key), _dtype(value)
        if isinstance(value, dict):
            yield from _fields(value, (*above, key))


def _dtype(example: Any) -> Any:
    if isinstance(example, dict):
        return pl.Struct({key: _dtype(value) for key, value in example.items()})
    if isinstance(example, list):
        return pl.List(_dtype(example[0]))
    return {float: pl.Float64, int: pl.Int64, bool: pl.Boolean, str: pl.String}.get(type(example), pl.Null)


def _infer(block: bytes, most: int | None, named: Collection[str] | None) -> Fields:
    """What the first lines hold. Polars' own inference is quadratic in the keys of a map."""
    lines, examples = islice(filter(bytes.strip, BytesIO(block)), most), []
    named = None if named is None else set(map(plain_name, named))
    while some := b",".join(islice(lines, _AT_ONCE)):
        examples.append(_widest(from_json(b"[" + some + b"]"), named))
    example = _widest(examples, None) or {}
    if not all(isinstance(each, dict) for each in examples):
        raise ValueError("a line is not an object")
    return {".".join(path): (path, dtype) for path, dtype in _fields(example)}


def _nest(types: Mapping[Path, Any]) -> dict[str, Any]:
    return {
        top: types.get((top,)) or pl.Struct(_nest({path[1:]: dtype for path, dtype in types.items() if path[0] == top}))
        for top in dict.fromkeys(path[0] for path in types)
    }


def line_breaks(block: bytes) -> int:
    """NumPy counts them several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def read_fields(block: bytes, before: int, fields: Fields) -> pl.DataFrame:
    """The fields, each read as its type, and ROW."""
    rows = pl.read_ndjson(block, schema=_nest(dict(fields.values())) or {c.ROW: pl.Null})
    lines = np.arange(line_breaks(block) + (not block.endswith(b"\n")))
    if len(lines) != rows.height:
        lines = np.flatnonzero([bool(line.strip()) for line in block.split(b"\n")])
    columns = {
        name: reduce(lambda series, key: series.struct.field(key), path[1:], rows[path[0]])
        for name, (path, _) in fields.items()
    }
    return pl.DataFrame(columns | {c.ROW: before + 1 + lines})


def _explain(block: bytes, before: int, error: Exception) -> Unreadable:
    """Polars does not say which line it could not parse."""
    lines = block.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and not isinstance(json.loads(line, parse_constant=int), dict):
                raise ValueError
        except (ValueError, RecursionError):
            if number == len(lines):
                return cut_off(before + number)
            return Unreadable(
                f"has no valid JSON object on line {before + number:,}: {line[:80].decode(errors='replace')!r}.",
                "Write one whole object a line, with null in place of NaN and Infinity.",
            )
    return Unreadable(
        f"has a value of an unexpected type on or after line {before + 1:,}: {first_line(error)}.",
        "Give each key one type throughout.",
    )


@contextmanager
def explained(block: bytes, before: int) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, ValueError, RecursionError) as error:
        raise _explain(block, before, error) from None


def read_values(block: bytes, key: str, is_named: bool) -> pl.Series:
    """The one key of each line, in whatever type holds all its values."""
    return read_fields(block, 0, {key: _infer(block, None, [key] if is_named else [])[key]})[key]


def _pick(fields: Fields, request: Request) -> dict[str, set[Kind]]:
    """A nested value is read only if it is named."""
    named = match(fields, request.names).values()
    return request.pick([name for name, (path, _) in fields.items() if len(path) == 1 or name in named])


def _as_first_lines(block: bytes, before: int, request: Request) -> pl.DataFrame | None:
    """The rows in the types of the first few, which is far quicker than looking at them all. None if that is unsafe."""
    sampled = _infer(block, _SAMPLE, request.names)
    fields = {}
    for name, kinds in _pick(sampled, request).items():
        path, dtype = sampled[name]
        fields[name] = path, pl.Float64 if dtype == pl.Int64 and kinds == {Kind.NUMBER} else dtype
    # Polars refuses a later value of another type, but would pass over a new key or a first value after nulls.
    if len(match(fields, request.names)) == len(request.names) and all(_is_settled(t) for _, t in fields.values()):
        with suppress(pl.exceptions.ComputeError):
            return read_fields(block, before, fields)
    return None


def _is_settled(dtype: Any) -> bool:
    return _is_settled(dtype.inner) if isinstance(dtype, pl.List) else dtype != pl.Null and not dtype.is_nested()


def _has_joints(text: str) -> bool:
    """Whether the text holds "}{" or "} {". NumPy sees that several times faster than a regular expression."""
    data = np.frombuffer(text.encode(), np.uint8)
    before = np.flatnonzero(data[1:] == ord("{"))
    before -= data[before] == ord(" ")
    return ord("}") in data[before]


def _one_a_line(text: str) -> str:
    """Firehose writes objects with nothing between them. Only inside a string can "}{" mean anything else."""
    unescaped = re.sub(r"\\.", "__", text)
    starts, quotes, counted = [0], 0, 0
    for joint in re.finditer(r"\} ?(?=\{)", unescaped):
        quotes, counted = quotes + unescaped.count('"', counted, joint.end()), joint.end()
        if quotes % 2 == 0:
            starts.append(counted)
    return "\n".join(text[start:end] for start, end in pairwise([*starts, len(text)]))


class Lines:
    """A layout with a record on each line and no header."""

    preamble = ""

    def split(self, text: str) -> tuple[str, str]:
        end = text.rfind("\n") + 1
        return text[:end], text[end:]


class JsonLines(Lines):
    def split(self, text: str) -> tuple[str, str]:
        return super().split(_one_a_line(text) if _has_joints(text) else text)

    def header(self, block: bytes) -> list[str]:
        with explained(block, 0):
            return list({**_infer(block, _SAMPLE, None), **_infer(block, None, ())})

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        with explained(block, before):
            if not request.everything and (rows := _as_first_lines(block, before, request)) is not None:
                return rows
            inferred, fields = _infer(block, None, request.names), {}
            for name, kinds in _pick(inferred, request).items():
                path, dtype = inferred[name]
                # Ids and numbers of mixed types are read from their text, which loses no digit.
                fields[name] = path, dtype if dtype.is_nested() or kinds & {Kind.RAW, Kind.CELL} else pl.String
            return read_fields(block, before, fields)
