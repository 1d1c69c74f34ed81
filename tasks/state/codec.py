"""Summaries as bytes: a line of JSON, then the arrays. Unlike a pickle, loading one runs no code.

The bytes name our classes, so they serve only for what can be worked out again.
"""

import io
import json
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class Outdated(Exception):
    """The bytes were written for classes that have since changed."""


def encode(value: Any) -> bytes:
    blob = io.BytesIO()

    def attach(content: bytes) -> list[int]:
        return [blob.tell(), blob.write(content)]

    def node(value: Any) -> Any:
        match value:
            case None | str() | int() | float():
                return value
            case np.generic():
                return value.item()
            case np.ndarray() if not value.dtype.hasobject:
                return ["array", value.dtype.str, value.shape, *attach(value.tobytes())]
            case pl.DataFrame():
                return ["frame", *attach(value.write_ipc(None).getvalue())]
            case date():
                return ["datetime" if isinstance(value, datetime) else "date", value.isoformat()]
            case dict():
                return ["dict", *([node(key), node(item)] for key, item in value.items())]
        kind = type(value)
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(node, value)]
        if is_dataclass(kind) and kind.__module__.startswith("ope."):
            members = {field.name: node(getattr(value, field.name)) for field in fields(kind)}
            return ["record", kind.__module__, kind.__name__, members]
        raise TypeError(f"A {kind.__name__} cannot be stored.")

    return json.dumps(node(value), separators=(",", ":")).encode() + b"\n" + blob.getvalue()


def decode(content: bytes) -> Any:
    end = content.index(b"\n")
    blob = memoryview(content)[end + 1 :]

    def value(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case ["array", dtype, shape, start, size]:
                return np.frombuffer(blob[start : start + size], dtype).reshape(shape).copy()
            case ["frame", start, size]:
                return pl.read_ipc(bytes(blob[start : start + size]))
            case ["date" | "datetime" as kind, text]:
                return (date if kind == "date" else datetime).fromisoformat(text)
            case ["dict", *pairs]:
                return {value(key): value(item) for key, item in pairs}
            case ["record", module, name, members]:
                return _record(module, name, {key: value(item) for key, item in members.items()})
        return _COLLECTIONS[node[0]](map(value, node[1:]))

    return value(json.loads(content[:end]))


def _record(module: str, name: str, members: dict[str, Any]) -> Any:
    try:
        kind: Any = getattr(import_module(module), name) if module.startswith("ope.") else None
    except (ImportError, AttributeError):
        kind = None
    if not (isinstance(kind, type) and is_dataclass(kind) and members.keys() == kind.__dataclass_fields__.keys()):
        raise Outdated(f"{module}.{name}")
    record: Any = object.__new__(kind)
    for key, member in members.items():
        object.__setattr__(record, key, member)
    return record
