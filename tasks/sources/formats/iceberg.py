"""Iceberg tables. The current snapshot says which Parquet files are live; each is a part."""

import re
from contextlib import suppress
from typing import Any

from ope.errors import InputError, ServiceError
from ope.tasks.sources.faults import bad_source, first_line, optional
from ope.tasks.sources.files import address, below, open_file
from ope.tasks.sources.parts import Part, day_of

_METADATA = re.compile(r"(?:.*/)?v?(\d*)[^/]*\.metadata\.json(\.gz)?")
_NAME_IT = "Set path to the .metadata.json file that the table's catalog names."
_COMPACT = "Rewrite the table's data files, as Spark's rewrite_data_files does, or export it to Parquet."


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
    """The version that the table's hint names, or else the highest."""
    matches = filter(None, map(_METADATA.fullmatch, below(f"{folder}/metadata/")))
    numbers = {match.string: int(match[1] or 0) for match in matches}
    hint = str(max(numbers.values(), default=0))
    with suppress(FileNotFoundError), open_file(f"{folder}/metadata/version-hint.text") as file:
        hint = file.read().decode(errors="replace").strip()
    current = [name for name, number in numbers.items() if str(number) == hint or f"/{hint}." in f"{name}."]
    # Two first versions mean that the table was dropped and made anew, and the older may have got further.
    if len(current) != 1 or list(numbers.values()).count(0) > 1:
        message = f"The files in {folder}/metadata do not show which version of the Iceberg table is current."
        raise bad_source(message, _NAME_IT)
    return current[0]


def _live_parts(metadata_file: str) -> list[Part]:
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

    schema, parts = metadata.schema(), []
    ids = {field.name: field.field_id for field in schema.fields}
    for field in (field for earlier in metadata.schemas for field in earlier.fields):
        if ids.get(field.name, field.field_id) != field.field_id:
            message = f"In the Iceberg table {metadata_file}, {field.name!r} was once the name of another column."
            raise bad_source(message, "Copy the logs to a new table, or to Parquet.")
    for task in DataScan(metadata, Files()).plan_files():
        file, name = task.file, here(task.file.file_path)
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
        parts.append(Part(name, version, day_of(partition, name), size, partition, "iceberg"))
    return parts
