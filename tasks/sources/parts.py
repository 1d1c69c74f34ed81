"""Parts, the units of incremental reading."""

from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote
from uuid import uuid4

from ope.tasks.sources.faults import bad_source

Partition = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Part:
    """A file, one day of a database table, or a frame."""

    name: str  # for messages and state keys; a file's path
    version: str  # changes whenever the content may have
    day: date | None = None
    size: int = 0  # bytes; 0 where there is no file
    partition: Partition = ()  # the columns that `key=value` folders give it
    origin: Literal["file", "delta", "iceberg", "sql", "frame"] = "file"
    deleted: tuple[int, ...] = field(default=(), repr=False)  # the rows that a Delta table has struck from this file
    frame: Any = field(default=None, compare=False, repr=False)
    in_utc: tuple[str, ...] = ()  # the columns and fields whose times are UTC by their table's schema
    table_metadata: str = field(default="", compare=False, repr=False)  # the Iceberg file that lists it
    fault: str = ""  # why it cannot be opened, where the listing shows that already

    @property
    def remote(self) -> bool:
        return "://" in self.name

    @property
    def is_local_file(self) -> bool:
        return self.origin == "file" and not self.remote


def frame_part(rows: Any) -> Part:
    """Of a frame or a dictionary of arrays. Its version is new each time, since the caller may have changed it."""
    from ope.tasks.sources.formats.frames import as_frame  # Listing files must not wait for Polars.

    return Part("the frame", uuid4().hex, origin="frame", frame=as_frame(rows))


@lru_cache(maxsize=256)
def partition_of(folder: str) -> Partition:
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name[1:])
    return tuple({key: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for key, v in pairs}.items())


def day_of(partition: Partition, name: str) -> date | None:
    value = next((value for key, value in reversed(partition) if key.casefold() == "date"), None)
    try:
        return date.fromisoformat(value) if value else None
    except ValueError:
        raise bad_source(f"{name} is filed under date={value}, which is no date.", "Use date=YYYY-MM-DD.") from None
