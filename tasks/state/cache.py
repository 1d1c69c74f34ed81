"""What has been worked out from the logs. All of it can be worked out again, so a damaged file is merely absent.

A value is a line of JSON that names our classes, and then its arrays. Unlike a pickle, loading one runs no code.
"""

import io
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ope.tasks.state import storage

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


@dataclass(frozen=True)
class SummaryCache:
    """Values by name, each valid only for the same fingerprint of the settings."""

    folder: Path | None  # if None, nothing is kept
    fingerprint: str

    def get(self, name: object) -> Any:
        if self.folder and (content := storage.load(self.folder / str(name))):
            fingerprint, _, content = content.partition(b"\n")
            with suppress(Outdated):
                return decode(content) if fingerprint == self.fingerprint.encode() else None
        return None

    def put(self, name: object, value: Any) -> None:
        if self.folder:
            storage.save(self.folder / str(name), f"{self.fingerprint}\n".encode() + encode(value))

    def keep_only(self, names: Collection[object]) -> None:
        if not self.folder:
            return
        kept = set(map(str, names))
        for path in self.folder.glob("*"):
            if path.name not in kept:
                storage.remove(path)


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
            case pl.Series():
                return ["series", node(value.to_frame())]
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
            case ["series", frame]:
                return value(frame).to_series()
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
