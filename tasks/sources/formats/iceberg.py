"""Iceberg tables. The current snapshot says which Parquet files are live; each is a part.

A column is known by its id, and a file may spell it otherwise than the table does now. PyIceberg reads such a file,
and any other is read as plain Parquet, which is quicker.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ope.errors import InputError, ServiceError
from ope.tasks.sources.faults import Unreadable, bad_source, first_line, optional
from ope.tasks.sources.files import address, below, open_file
from ope.tasks.sources.parts import Part, day_of

_METADATA = re.compile(r"(?:.*/)?v?(\d*)[^/]*\.metadata\.json(\.gz)?")
_NAME_IT = "Set path to the .metadata.json file that the table's catalog names."
_COMPACT = "Rewrite the table's data files, as Spark's rewrite_data_files does, or export it to Parquet."

Pick = Callable[[Sequence[str]], list[int]]  # from a header to the places of the columns to read


def is_metadata(path: str) -> bool:
    return "*" not in path and bool(_METADATA.fullmatch(path))


def live_parts(path: str) -> list[Part]:
    """Of a table's folder, or of one of its metadata files."""
    optional("pyiceberg", "iceberg")
    metadata_file = path if is_metadata(path) else _current_metadata(path)
    try:
        return _live_parts(metadata_file)
    except (InputError, ServiceError):
        raise
    except Exception as error:  # PyIceberg's errors share no base class.
        message = f"{path} cannot be read as an Iceberg table: {first_line(error)}."
        raise bad_source(message, _COMPACT if "deletes" in message else _NAME_IT) from None


def _current_metadata(folder: str) -> str:
    """The version that the table's hint names or leads to, or else the highest."""
    matches = filter(None, map(_METADATA.fullmatch, below(f"{folder}/metadata/")))
    numbers = {match.string: int(match[1] or 0) for match in matches}
    hint = str(max(numbers.values(), default=0))
    with suppress(FileNotFoundError), open_file(f"{folder}/metadata/version-hint.text") as file:
        hint = file.read().decode(errors="replace").strip() or hint
    # A writer commits by making the next version, and only then moves the hint. So Iceberg's own readers look ahead.
    while hint.isdecimal() and any(name.startswith(f"{folder}/metadata/v{int(hint) + 1}.") for name in numbers):
        hint = str(int(hint) + 1)
    current = [name for name, number in numbers.items() if str(number) == hint or f"/{hint}." in f"{name}."]
    # Two first versions mean that the table was dropped and made anew, and the older may have got further.
    if len(current) != 1 or list(numbers.values()).count(0) > 1:
        message = f"The files in {folder}/metadata do not show which version of the Iceberg table is current."
        raise bad_source(message, _NAME_IT)
    return current[0]


@dataclass(frozen=True)
class _Table:
    """One version of a table, in PyIceberg's terms."""

    metadata: Any
    files: Any  # its `FileIO`
    tasks: dict[str, Any]  # by the name of the live file that each reads


@lru_cache(maxsize=4)
def _table(metadata_file: str) -> _Table:
    from pyiceberg.io import FileIO
    from pyiceberg.io.fsspec import FsspecInputFile
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan

    class Input(FsspecInputFile):
        def open(self, seekable: bool = True) -> Any:
            return open_file(self.location)

    metadata = FromInputFile.table_metadata(Input(metadata_file, None))
    folder = re.fullmatch(r"(?:(.*)/)?metadata/[^/]*", metadata_file)

    def here(location: str) -> str:
        """The records hold whole addresses, so a copied table would otherwise lead back to the original."""
        inner = location.removeprefix(metadata.location.rstrip("/") + "/")
        return address(f"{folder[1] or '.'}/{inner}" if folder and inner != location else location)

    class Files(FileIO):
        """Reads as the rest of the logs are read. The table's own properties could name another host, or code."""

        def new_input(self, location: str) -> Input:
            return Input(here(location), None)

        new_output = delete = None  # type: ignore[assignment]

    tasks = {here(task.file.file_path): task for task in DataScan(metadata, Files()).plan_files()}
    return _Table(metadata, Files(), tasks)


def _live_parts(metadata_file: str) -> list[Part]:
    _table.cache_clear()  # A table that was dropped and made anew may have a metadata file of the same name.
    table, parts = _table(metadata_file), []
    metadata, schema = table.metadata, table.metadata.schema()
    for name, task in table.tasks.items():
        file = task.file
        if task.delete_files or file.file_format.name != "PARQUET":
            problem = "has rows struck by Iceberg delete files" if task.delete_files else "is not a Parquet file"
            raise bad_source(f"{name} {problem}, which is not supported.", _COMPACT)
        partition = tuple(
            (column.name, None if value is None else key.transform.to_human_string(column.field_type, value))
            for place, key in enumerate(metadata.specs()[file.spec_id].fields)
            for column, value in ((each, file.partition[place]) for each in schema.fields)
            if str(key.transform) == "identity" and column.field_id == key.source_id
        )
        size = file.file_size_in_bytes
        version = f"{size}-{file.record_count}-{metadata.current_schema_id}"
        day = day_of(partition, name)
        parts.append(Part(name, version, day, size, partition, "iceberg", table_metadata=metadata_file))
    return parts


def arrow_schema(part: Part) -> Any:
    """The table's columns as they are now."""
    return _table(part.table_metadata).metadata.schema().as_arrow()


def is_plain(part: Part, pick: Pick) -> bool:
    """Whether the file has the picked columns, and all their fields, under the names that the table gives them now."""
    from pyarrow.parquet import read_schema

    def picked_ids(schema: Any) -> dict[tuple[str, ...], bytes | None]:
        return dict(pair for place in pick(schema.names) for pair in _field_ids(schema.field(place)))

    with open_file(part.name) as file:
        return picked_ids(read_schema(file)) == picked_ids(arrow_schema(part))


def _field_ids(field: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bytes | None]]:
    path = (*above, field.name)
    yield path, (field.metadata or {}).get(b"PARQUET:field_id")
    for place in range(field.type.num_fields):
        yield from _field_ids(field.type.field(place), path)


def resolved(part: Part, pick: Pick) -> Iterator[Any]:
    """The picked columns in Arrow batches, found by their ids. PyIceberg holds all of a file's batches at once."""
    from pyiceberg.exceptions import ResolveError
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.io.pyarrow import ArrowScan
    from pyiceberg.schema import Schema

    table = _table(part.table_metadata)
    fields = table.metadata.schema().fields
    picked = Schema(*(fields[place] for place in pick([field.name for field in fields])))
    try:
        yield from ArrowScan(table.metadata, table.files, picked, AlwaysTrue()).to_record_batches(
            [table.tasks[part.name]]
        )
    except ResolveError as error:
        raise Unreadable(f"does not fit its Iceberg table's schema: {first_line(error)}.", _COMPACT) from None
