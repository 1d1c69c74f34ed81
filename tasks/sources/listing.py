"""Parts, the units of incremental reading, and how a source lists them. Kept free of heavy imports."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from glob import glob
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from ope.config.source import Source
from ope.errors import Finding, InputError, require

_NOT_LOGS_FOLDER = re.compile(r"\.[^.].*|_temporary|_tmp.*|_spark_metadata|__pycache__|__MACOSX")
_NOT_LOGS_FILE = re.compile(
    r"""(\.|~\$).* | .*(~|_\$folder\$) | _(success|started|committed|metadata|common_metadata)([._].*)? | _[^.\d]*
    | _?(manifest|metadata|schema)(\.json)? | (readme|license)(\..*)? | thumbs\.db | desktop\.ini
    | .*\.(tmp|temp|crc|part|partial|inprogress|crdownload|_copying_|lock|swp|done|md5|sha\d+)
    | .*\.(bak\d*|backup|bkp|orig|rej|save)(\.(gz|bz2|zst|lz4))? | \#.*\#
    | .*\.(md|rst|toml|ya?ml|py|ipynb|sh|sql|html|pdf|png|svg)""",
    re.IGNORECASE | re.VERBOSE,
)

FINISHED = "_SUCCESS"  # beside this marker, an empty file is a partition with no rows and not an unfinished one

Partition = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Part:
    """A file, one day of a database table, or a frame."""

    name: str  # for messages and state keys; a file's path
    version: str  # changes whenever the content may have
    day: date | None = None
    size: int = 0  # bytes; 0 where there is no file
    partition: Partition = ()  # the columns that `key=value` folders give it
    origin: Literal["file", "delta", "sql", "frame"] = "file"
    deleted: tuple[int, ...] = field(default=(), repr=False)  # the rows that a Delta table has struck from this file
    frame: Any = field(default=None, compare=False, repr=False)

    @property
    def remote(self) -> bool:
        return "://" in self.name


def frame_part(frame: Any) -> Part:
    """A Polars frame, eager or lazy, or a pandas frame."""
    if not any(kind.__module__.partition(".")[0] in ("polars", "pandas") for kind in type(frame).__mro__) or not (
        hasattr(type(frame), "columns")
    ):
        seen = type(frame).__name__
        raise InputError(Finding("source", f"The logs are a {seen}.", "Pass a path, or a Polars or pandas frame."))
    return Part("the frame", "", origin="frame", frame=frame)


def list_parts(source: Source, timezone: str = "UTC", since: date | None = None) -> list[Part]:
    """Every part, sorted. `since` only spares a database the scan of earlier days; files are all listed."""
    if source.table:
        from ope.tasks.sources.formats.sql import list_days

        return list_days(source, timezone, since)
    require(source.path, "No log files are named: give their file, folder or glob as `path`.")
    if "://" in source.path:
        from ope.tasks.sources.remote import list_objects

        files = list_objects(source.path) if source.format != "delta" else []
    else:
        files = _list_files(source.path)
    log = f"{source.path.rstrip('/')}/_delta_log/" if "://" in source.path else f"{Path(source.path, '_delta_log')}/"
    if source.format == "delta" or any(part.name.startswith(log) for part in files):
        from ope.tasks.sources.formats.delta import list_data_files

        files = list_data_files(source.path)
    elif inside := next((part.name for part in files if "/_delta_log/" in part.name), None):
        raise inside_delta(inside.partition("/_delta_log/")[0])
    if not files:
        raise InputError(Finding("source", f"No log files were found at {source.path!r}.", "Check the path."))
    return sorted(files, key=lambda part: part.name)


def refuse_undated(source: Source, parts: list[Part]) -> None:
    """Where folders give the days, a file outside them would be in every window and after every `trained_until`."""
    undated = [part.name for part in parts if not part.day]
    if not source.time and 0 < len(undated) < len(parts):
        others = f", nor are {len(undated) - 1:,} more files" * (len(undated) > 1)
        message = f"{undated[0]} is not in a date= folder as the other logs are{others}, so its rows have no day."
        raise InputError(Finding("source", message, "Move it into its day's folder or away, or set logs.time."))


def file_version(status: os.stat_result) -> str:
    # The change time gives away a rewrite that kept the size and restored the modification time.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def file_part(name: str, version: str, size: int) -> Part:
    partition = _partition(name.rpartition("/")[0])
    return Part(name, version, day_of(partition, name), size, partition)


def day_of(partition: Partition, name: str) -> date | None:
    value = next((value for key, value in reversed(partition) if key.casefold() == "date"), None)
    try:
        return date.fromisoformat(value) if value else None
    except ValueError:
        raise InputError(
            Finding("source", f"{name} is filed under date={value}, which is no date.", "Use date=YYYY-MM-DD.")
        ) from None


def may_be_logs(path_below_root: str) -> bool:
    """False only for names that are known to be something else: the rest is read, or reported as unreadable."""
    *folders, name = path_below_root.split("/")
    return not _NOT_LOGS_FILE.fullmatch(name) and not any(map(_NOT_LOGS_FOLDER.fullmatch, folders))


def fixed_folder(pattern: str) -> str:
    """The folders of a glob before its first wildcard, with the final slash."""
    return pattern[: re.split(r"[*?\[]", pattern)[0].rfind("/") + 1]


@lru_cache(maxsize=256)
def _partition(folder: str) -> Partition:
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name[1:])
    return tuple({key: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for key, v in pairs}.items())


def inside_delta(table: str) -> InputError:
    message = f"{table} is a Delta table, whose files include rows that were deleted."
    return InputError(Finding("source", message, "Set path to the table's own folder."))


def _list_files(path: str) -> list[Part]:
    found: dict[object, Part] = {}
    try:
        for name in _names(Path(path).as_posix()) if path else ():
            status = os.stat(name)  # noqa: PTH116 (a Path costs more than the call)
            if not status.st_size and Path(name).with_name(FINISHED).exists():
                continue
            # A link such as "latest" must not count its target's rows twice.
            identity = (status.st_dev, status.st_ino or name)
            if identity not in found or os.path.realpath(name) == os.path.abspath(name):  # noqa: PTH100
                found[identity] = file_part(name, file_version(status), status.st_size)
    except OSError as error:
        message = f"{error.filename} cannot be listed: {error.strerror}."
        raise InputError(Finding("source", message, "Check its permissions, and that no link is broken.")) from None
    return list(found.values())


def _names(path: str) -> list[str]:
    if Path(path).is_file():
        return [path]
    if Path(path).exists():
        root, tops = "" if path == "." else f"{path}/", [path]
    else:
        root, tops = fixed_folder(path), glob(path, recursive=True)  # noqa: PTH207
    names = {name for top in tops for name in _walk(top) if may_be_logs(name.removeprefix(root))}
    folders = {Path(folder, "file").absolute() for folder in {name.rpartition("/")[0] for name in names}}
    for folder in {above for each in folders for above in each.parents} - {Path(path).absolute()}:
        if (folder / "_delta_log").is_dir():
            raise inside_delta(str(folder))
    return sorted(names)


def _walk(top: str) -> Iterator[str]:
    try:
        entries = list(os.scandir(top))
    except NotADirectoryError:
        yield top
        return
    for entry in entries:
        if not entry.is_dir():
            yield entry.path.removeprefix("./")
        elif not _NOT_LOGS_FOLDER.fullmatch(entry.name):
            yield from _walk(entry.path)
