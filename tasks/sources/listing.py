"""A source's parts: which files are logs, and which of those are live. Kept free of Polars and NumPy."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePosixPath

from ope.config.source import Held, Source
from ope.errors import require
from ope.tasks.sources import files
from ope.tasks.sources.faults import bad_source
from ope.tasks.sources.files import Entry
from ope.tasks.sources.formats import delta, iceberg, spark
from ope.tasks.sources.parts import Part, day_of, frame_part, partition_of

FINISHED = "_SUCCESS"  # Beside this marker, an empty file is a partition with no rows and not an unfinished one.

_NOT_LOGS_FILE = re.compile(
    r"""(\.|~\$).* | .*(~|_\$folder\$) | _(success|started|committed|metadata|common_metadata)([._].*)? | _[^.\d]*
    | _?(manifest|metadata|schema)(\.json)? | (readme|license)(\..*)? | thumbs\.db | desktop\.ini
    | .*\.(tmp|temp|crc|part|partial|inprogress|crdownload|_copying_|lock|swp|done|md5|sha\d+)
    | .*\.(bak\d*|backup|bkp|orig|rej|save)(\.(gz|bz2|zst|lz4))? | \#.*\#
    | .*\.metadata | [-\da-f]{36}-manifest\.csv
    | .*\.(md|rst|toml|ya?ml|py|ipynb|sh|sql|html|pdf|png|svg)""",
    re.IGNORECASE | re.VERBOSE,
)
_EMPTY_GZIP_BYTES = 300  # A header may hold the file's name.


@dataclass(frozen=True)
class TableFormat:
    """A layout that keeps superseded files beside the live ones, so that only its own records tell them apart."""

    title: str
    marker: str  # a subfolder of the table's, and perhaps a glob for a file in it
    live_parts: Callable[[str], list[Part]]


def _refuse_hudi(folder: str) -> list[Part]:
    message = f"{folder} is a Hudi table, whose files include superseded rows; Hudi is not supported."
    raise bad_source(message, "Export its current snapshot to Parquet, Delta or Iceberg.")


TABLE_FORMATS = {
    "delta": TableFormat("a Delta table", "_delta_log", delta.live_parts),
    "iceberg": TableFormat("an Iceberg table", "metadata/*.metadata.json*", iceberg.live_parts),
    "hudi": TableFormat("a Hudi table", ".hoodie", _refuse_hudi),
}


def list_parts(source: Source, timezone: str = "UTC", since: date | None = None) -> list[Part]:
    """Every part, sorted. `since` only spares a database the scan of earlier days; files are all listed."""
    if isinstance(source.path, Held):
        return [frame_part(source.path.rows)]
    if source.table:
        from ope.tasks.sources.database import list_days  # SQLAlchemy is an extra.

        return list_days(source, timezone, since)
    require(source.path, "No log files are named: give their file, folder or glob as `path`.")
    path = files.address(source.path)
    try:
        if table := TABLE_FORMATS.get("iceberg" if iceberg.is_metadata(path) else source.format or ""):
            parts = table.live_parts(path)
        elif entry := _file_at(path):
            parts = [_part(path, entry)]
        else:
            parts = _parts_below(path)
    except OSError as error:
        message = f"{files.decodable(str(error.filename or path))} cannot be read: {error.strerror or 'it has gone'}."
        raise bad_source(message, "Check its permissions, and run again.") from None
    if not parts:
        raise bad_source(f"No log files were found at {source.path!r}.", "Check the path.")
    return sorted(parts, key=lambda part: part.name)


def refuse_undated(source: Source, parts: list[Part]) -> None:
    """Where folders give the days, a file outside them would be in every window and after every `trained_until`."""
    undated = [part.name for part in parts if not part.day]
    if not source.time and 0 < len(undated) < len(parts):
        others = f", nor are {len(undated) - 1:,} more files" if len(undated) > 1 else ""
        message = f"{undated[0]} is not in a date= folder as the other logs are{others}, so its rows have no day."
        raise bad_source(message, "Move it into its day's folder or away, or set logs.time.")


def _file_at(path: str) -> Entry | None:
    entry = files.entry_at(path)
    if not entry or entry["type"] != "file":
        return None
    return None if files.may_mark_a_folder(path, entry) and files.below(f"{path}/", depth=1) else entry


def _parts_below(path: str) -> list[Part]:
    for table in TABLE_FORMATS.values():
        if files.holds(path, table.marker):
            return table.live_parts(path)
    root, seen, names = files.search(path)
    names = [name for name in names if seen[name]["type"] == "file" and _may_be_logs(name.removeprefix(root))]
    for table in TABLE_FORMATS.values():
        for folder in _marked(table.marker, root, seen, names):
            message = f"{files.decodable(folder)} is {table.title}, whose files include rows that were deleted."
            raise bad_source(message, "Set path to the table's own folder.")
    for folder in _marked(spark.SINK_LOG, root, seen, names):
        names = spark.committed_by_stream(folder, names)
    unique: dict[object, str] = {}
    for name in spark.committed_by_job(names, (name for name, entry in seen.items() if entry["type"] == "file")):
        # A link such as "latest" must not count its target's rows twice.
        identity = seen[name].get("identity", name)
        is_target = identity not in unique or os.path.realpath(name) == os.path.abspath(name)  # noqa: PTH100
        if is_target and not (name[: name.rfind("/") + 1] + FINISHED in seen and _is_empty(name, seen[name])):
            unique[identity] = name
    return [_part(name, seen[name]) for name in unique.values()]


def _marked(marker: str, root: str, seen: Iterable[str], names: list[str]) -> list[str]:
    """The folders that hold the marker and some of the files, above the search's root or below it."""
    subfolder, _, pattern = marker.partition("/")
    inner = {f"/{name}/".partition(f"/{subfolder}/")[0][1:] for name in seen if f"/{subfolder}/" in f"/{name}/"}
    inner = {folder for folder in inner if not folder or any(name.startswith(f"{folder}/") for name in names)}
    scheme, mark, location = (root if "://" in root else Path(root).resolve().as_posix()).rpartition("://")
    outer = [f"{scheme}{mark}{folder}" for folder in PurePosixPath(location, "file").parents[:-1]]
    marked = [folder or "." for folder in sorted(inner) if not pattern or files.holds(folder or ".", marker)]
    return [*marked, *(folder for folder in outer if files.holds(folder, marker))] if names else []


def _may_be_logs(path_below_root: str) -> bool:
    """False only for names that are known to be something else: the rest is read, or reported as unreadable."""
    *folders, name = path_below_root.split("/")
    return not _NOT_LOGS_FILE.fullmatch(name) and not any(map(files.NOT_LOGS_FOLDER.fullmatch, folders))


def _is_empty(name: str, entry: Entry) -> bool:
    if name.endswith(".gz") and entry["size"] < _EMPTY_GZIP_BYTES:
        with suppress(OSError, EOFError, zlib.error), files.open_file(name) as file:
            return not gzip.decompress(file.read())
    return not entry["size"] and "fault" not in entry


def _part(name: str, entry: Entry) -> Part:
    text = files.decodable(name)
    fault = "has a name that is not valid UTF-8" if text != name else entry.get("fault", "")
    partition = partition_of(text.rpartition("/")[0])
    version, size = files.version_of(name, entry), entry["size"] or 0
    return Part(text, version, day_of(partition, text), size, partition, fault=fault)
