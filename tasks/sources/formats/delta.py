"""Delta tables. The log says which Parquet files are current; each is a part."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote
from zlib import crc32

from ope.errors import ServiceError
from ope.tasks.sources.faults import bad_source, first_line, optional
from ope.tasks.sources.files import address
from ope.tasks.sources.parts import Part, day_of

_UNDERSTOOD = {
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "columnMapping",
}


def live_parts(path: str) -> list[Part]:
    deltalake = optional("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(path)
        actions = table.get_add_actions(flatten=True)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        if "://" in path and not isinstance(error, deltalake.exceptions.TableNotFoundError):
            raise ServiceError(f"{path} could not be reached: {first_line(error)}.") from None
        message = f"{path} cannot be read as a Delta table: {first_line(error)}."
        raise bad_source(message, "Set path to the folder that holds _delta_log.") from None

    metadata = table.metadata()
    unknown = set(table.protocol().reader_features or ()) - _UNDERSTOOD
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unknown.add("column mapping")
    if unknown:
        message = f"{path} uses Delta features that are not supported: {', '.join(sorted(unknown))}."
        raise bad_source(message, "Copy the logs to a table without them, or to Parquet.")

    masks = {
        address(unquote(uri.as_py())): mask
        for batch in table.deletion_vectors()
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }
    in_utc = tuple(_utc_paths(json.loads(table.schema().to_json())))
    keys = metadata.partition_columns
    wanted = ["path", "size_bytes", "modification_time", *(f"partition.{key}" for key in keys)]
    parts = []
    for file, size, modified, *values in zip(*(actions[name].to_pylist() for name in wanted), strict=True):
        name = _located(path, file)
        partition = tuple((key, None if value is None else str(value)) for key, value in zip(keys, values, strict=True))
        mask = masks.pop(_located(unquote(table.table_uri), file), None)
        deleted = () if mask is None else tuple(row for row, keep in enumerate(mask.as_py(), 1) if not keep)
        version = f"{size}-{modified}-{crc32(repr(deleted).encode()) if deleted else ''}"
        parts.append(Part(name, version, day_of(partition, name), size, partition, "delta", deleted, in_utc=in_utc))
    if masks:
        message = f"{path} has deleted rows from {next(iter(masks))}, which is not among its files."
        raise bad_source(message, "Purge its deletion vectors, as REORG TABLE does, or copy the logs to Parquet.")
    return parts


def _located(table: str, file: str) -> str:
    """The log spells a file as a URL, which is relative to the table's folder unless it is whole."""
    name = unquote(file)
    return address(name if "://" in name or name.startswith(("/", "file:/")) else f"{table.rstrip('/')}/{name}")


def _utc_paths(kind: Any, path: str = "") -> Iterator[str]:
    """The columns and fields of the type `timestamp`, which is UTC. A list's items go by the list's own path."""
    match kind:
        case "timestamp":
            yield path
        case {"fields": fields}:
            for field in fields:
                yield from _utc_paths(field["type"], f"{path}.{field['name']}" if path else field["name"])
        case {"elementType": item}:
            yield from _utc_paths(item, path)
