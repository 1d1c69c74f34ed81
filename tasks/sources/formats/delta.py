"""Delta tables. The log says which Parquet files are current; each is a part."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from ope.errors import Finding, InputError, ServiceError
from ope.tasks.sources.faults import first_line, optional
from ope.tasks.sources.listing import Part, day_of

_UNDERSTOOD = {
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "columnMapping",
}


def list_data_files(path: str) -> list[Part]:
    deltalake = optional("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(path)
        actions = table.get_add_actions(flatten=True)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        if "://" in path and not isinstance(error, deltalake.exceptions.TableNotFoundError):
            raise ServiceError(f"{path} could not be reached: {first_line(error)}.") from None
        message = f"{path} cannot be read as a Delta table: {first_line(error)}."
        raise InputError(Finding("source", message, "Set path to the folder that holds _delta_log.")) from None

    metadata = table.metadata()
    unknown = set(table.protocol().reader_features or ()) - _UNDERSTOOD
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unknown.add("column mapping")
    if unknown:
        message = f"{path} uses Delta features that are not supported: {', '.join(sorted(unknown))}."
        raise InputError(Finding("source", message, "Copy the logs to a table without them, or to Parquet."))

    root = path.rstrip("/") if "://" in path else Path(path).as_posix()
    wanted = [name for name in actions.column_names if not name.startswith(("min.", "max.", "null_count."))]
    parts = []
    for values in zip(*(actions[name].to_pylist() for name in wanted), strict=True):
        action = dict(zip(wanted, values, strict=True))
        name = unquote(action["path"]).removeprefix("file://")
        name = name if "://" in name or name.startswith("/") else f"{root}/{name}"
        partition = tuple(
            (key, None if (value := action[f"partition.{key}"]) is None else str(value))
            for key in metadata.partition_columns
        )
        deleted = "-".join(str(value) for key, value in action.items() if key.startswith("deletion_vector.") and value)
        size, modified = action["size_bytes"], action["modification_time"]
        version = f"{size}-{modified}-{deleted}"
        parts.append(Part(name, version, day_of(partition, name), size, partition, "delta"))
    kept = {
        unquote(uri.as_py()).rpartition("/")[2]: mask
        for batch in table.deletion_vectors()
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }
    return [
        replace(part, deleted=tuple(row for row, keep in enumerate(mask.as_py(), 1) if not keep))
        if (mask := kept.get(part.name.rpartition("/")[2])) is not None
        else part
        for part in parts
    ]
