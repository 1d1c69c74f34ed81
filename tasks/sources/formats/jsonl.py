"""JSON Lines. A nested value is named by its path, as in "context.country"."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from ope.data import columns as c
from ope.data.columns import Kind
from ope.tasks.sources.base import Request, match
from ope.tasks.sources.faults import Unreadable, cut_off, first_line

Path = tuple[str, ...]
_SAMPLE = 100  # lines


def paths(schema: Mapping[str, Any], above: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, dtype in schema.items():
        yield (*above, name), dtype
        if isinstance(dtype, pl.Struct):
            yield from paths(dtype.to_schema(), (*above, name))


def infer(block: bytes, lines: int | None = _SAMPLE) -> dict[str, tuple[Path, Any]]:
    """The path and type of each name that the first lines hold."""
    schema = pl.scan_ndjson(block, infer_schema_length=lines).collect_schema()
    return {".".join(path): (path, dtype) for path, dtype in paths(schema)}


def _nest(types: Mapping[Path, Any]) -> dict[str, Any]:
    return {
        top: types.get((top,)) or pl.Struct(_nest({path[1:]: dtype for path, dtype in types.items() if path[0] == top}))
        for top in dict.fromkeys(path[0] for path in types)
    }


def read_fields(block: bytes, before: int, fields: Mapping[str, tuple[Path, Any]]) -> pl.DataFrame:
    """The fields, each read as its type, and ROW."""
    rows = pl.read_ndjson(block, schema=_nest(dict(fields.values())) or {c.ROW: pl.Null})
    lines = np.arange(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) + (not block.endswith(b"\n")))
    if len(lines) != rows.height:
        lines = np.flatnonzero([bool(line.strip()) for line in block.split(b"\n")])
    columns = {
        name: reduce(lambda series, key: series.struct.field(key), path[1:], rows[path[0]])
        for name, (path, _) in fields.items()
    }
    return pl.DataFrame(columns | {c.ROW: before + 1 + lines})


def explain(block: bytes, before: int, error: Exception) -> Unreadable:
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


class Lines:
    """A layout with a record on each line and no header."""

    preamble = ""

    def end(self, text: str) -> int:
        return text.rfind("\n") + 1


class JsonLines(Lines):
    def header(self, block: bytes) -> list[str]:
        try:
            return list(infer(block))
        except pl.exceptions.PolarsError as error:
            raise explain(block, 0, error) from None

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        try:
            return self._parse(block, before, request)
        except pl.exceptions.PolarsError as error:
            raise explain(block, before, error) from None

    def _parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        natural = request.everything or any(column.kind is Kind.RAW for column in request.columns.values())
        fields = infer(block, None if natural else _SAMPLE)
        if not natural and len(match(fields, request.names)) < len(request.names):
            fields = infer(block, None)
        named = match(fields, request.names).values()
        picked = request.pick([name for name, (path, _) in fields.items() if name in named or len(path) == 1])
        fields = {name: fields[name] for name in picked}
        if natural:
            return read_fields(block, before, fields)

        def likely(name: str, dtype: Any) -> Any:
            return pl.Float64 if dtype == pl.Int64 and picked[name] == {Kind.NUMBER} else dtype

        with suppress(pl.exceptions.ComputeError):  # a later line may hold another type than the first ones
            if all(dtype != pl.Null for _, dtype in fields.values()):
                return read_fields(block, before, {name: (path, likely(name, t)) for name, (path, t) in fields.items()})
        return read_fields(block, before, {name: (path, pl.String) for name, (path, _) in fields.items()})
