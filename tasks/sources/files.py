"""Finding and opening files, here or at any address that fsspec knows."""

import fnmatch
import hashlib
import io
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from typing import Any

import fsspec
from fsspec.utils import glob_translate

from ope.errors import ConfigError, InputError, ServiceError
from ope.tasks.sources.faults import bad_source, changed, first_line, not_installed
from ope.tasks.sources.parts import Part

Entry = dict[str, Any]  # what fsspec knows of a file or folder

# As in Spark, a folder that starts with "_" is not data unless it is a partition.
NOT_LOGS_FOLDER = re.compile(r"\.[^.].*|_[^=]*|lost\+found", re.DOTALL)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "abfss": "azure", "az": "azure"}
_BLOCK_BYTES = 8 << 20


class _Disk(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Local files. Unlike fsspec's own, it follows links, keeps paths relative and passes over no fault."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return "" if path == "." else path.rstrip("/") or path

    def info(self, path: str, **_: Any) -> Entry:
        status = os.stat(path or ".")  # noqa: PTH116 (a Path costs more than the call)
        kind = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}.get(stat.S_IFMT(status.st_mode), "other")
        entry = {"name": path, "type": kind, "size": status.st_size, "etag": file_version(status)}
        return entry | {"identity": (status.st_dev, status.st_ino or path)}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Entry]:
        try:
            return [self._child(path, child) for child in os.scandir(path or ".")]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            message = f"{decodable(path)} cannot be listed: {error.strerror}."
            raise bad_source(message, "Check its permissions.") from None

    def _child(self, folder: str, child: os.DirEntry[str]) -> Entry:
        name = posixpath.join(folder, child.name)
        try:
            entry = self.info(name)
        except OSError as error:
            fault = "is a broken link" if child.is_symlink() else f"cannot be opened: {error.strerror}"
            return {"name": name, "type": "file", "size": 0, "etag": fault, "fault": fault}
        if entry["type"] == "directory":
            loops = child.is_symlink() and any(map(Path(name).samefile, Path(name).absolute().parents))
            if loops or NOT_LOGS_FOLDER.fullmatch(child.name):
                entry["type"] = "other"  # It is seen, since it may mark a table, but not entered.
        return entry


def decodable(name: str) -> str:
    """A file's name with the bytes that are no text spelled out, so that it can be printed and stored."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_version(status: os.stat_result) -> str:
    # The change time gives away a rewrite that kept the size and restored the modification time.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def address(path: str) -> str:
    """A path or URL in the form that parts are named by."""
    path = re.sub(r"^(file|local):(//)?(?=/)", "", path)
    return path.rstrip("/") if "://" in path else Path(path).as_posix()


def fixed_folder(pattern: str) -> str:
    """The folders of a glob before its first wildcard, with the final slash."""
    return pattern[: re.split(r"[*?\[]", pattern)[0].rfind("/") + 1]


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    """Tells faults of a store, which may pass, from faults of the config. Each store raises classes of its own."""
    try:
        yield
    except Exception as error:
        if "://" not in url or isinstance(error, InputError | ServiceError | FileNotFoundError):
            raise
        if type(error).__name__ == "FileExpired":
            raise FileNotFoundError(url) from None
        if re.search("Permission|Credential|Authenticat|Authoriz|Forbidden", f"{type(error).__name__} {error}", re.I):
            # The server's own words may repeat the key.
            raise ConfigError(f"Access to {url} was refused. Check the credentials in the environment.") from None
        raise ServiceError(f"{url} could not be reached: {first_line(error)}.") from None


def _locate(name: str) -> tuple[Any, str]:
    """The file system, and the path within it."""
    if "://" not in name:
        return _Disk(), _Disk._strip_protocol(name)
    scheme = name.partition("://")[0]
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        if scheme in _EXTRAS:
            raise not_installed(f"the package for {scheme}://", _EXTRAS[scheme]) from None
        raise ConfigError(f"{scheme}:// cannot be read: {first_line(error)}.") from None
    except ValueError:
        raise ConfigError(
            f"path starts with {scheme}://, which is no kind of storage; give a local path, or an address such as "
            "s3://, gs:// or abfs://. A database takes table and url_env."
        ) from None
    try:
        with _reaching(name):
            filesystem, path = fsspec.url_to_fs(name, use_listings_cache=False)
    except ServiceError as error:  # Nothing was sent yet, so the settings are at fault.
        raise ConfigError(f"{error} Check the store's settings in the environment.") from None
    return filesystem, path.rstrip("/")


def entry_at(name: str) -> Entry | None:
    """None also where a key may list a prefix but not ask about it. If the key is wrong, the listing says so."""
    filesystem, path = _locate(name)
    with suppress(OSError, ConfigError), _reaching(name):
        return dict(filesystem.info(path))
    return None


def below(folder: str, depth: int | None = None) -> dict[str, Entry]:
    """Everything under a folder, by the folder's own spelling. The folder is empty or ends with a slash."""
    filesystem, path = _locate(folder)
    with suppress(FileNotFoundError), _reaching(folder):
        entries = filesystem.find(path, maxdepth=depth, withdirs=bool(depth), detail=True)
        if not isinstance(entries, dict):  # adlfs gives a list of one name if the path is a blob's.
            return {}
        inner = {name.removeprefix(path).removeprefix("/"): entry for name, entry in entries.items()}
        return {folder + name: entry for name, entry in inner.items() if name and not name.endswith("/")}
    return {}


def may_mark_a_folder(name: str, entry: Entry) -> bool:
    """A store has no real folders, so some tools write an empty object under a folder's name."""
    return "://" in name and entry["type"] == "file" and not entry["size"]


def search(path: str) -> tuple[str, dict[str, Entry], list[str]]:
    """For a folder or glob: where the search began, all that it saw, and the names that the path takes in."""
    if not has_magic(path) or entry_at(path):
        root = "" if path == "." else f"{path.rstrip('/')}/"
        seen = _without_markers(below(root))
        return root, seen, list(seen)
    root = fixed_folder(path)
    pattern = path.removeprefix(root)
    seen = below(root, None if "**" in pattern else pattern.count("/") + 1)
    try:
        matches = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}").match
    except (ValueError, re.error) as error:
        raise ConfigError(f"path is not a valid glob: {first_line(error)}.") from None
    folders = [name for name, entry in seen.items() if entry["type"] == "directory" or may_mark_a_folder(name, entry)]
    for name in folders if "**" not in pattern else ():
        if matches(name.removeprefix(root)):
            seen |= below(f"{name}/")
    seen = _without_markers(seen)
    return root, seen, [name for name in seen if matches(name.removeprefix(root))]


def _without_markers(seen: dict[str, Entry]) -> dict[str, Entry]:
    """Less the empty objects that are named like a folder of other objects."""
    empty = {name for name, entry in seen.items() if may_mark_a_folder(name, entry)}
    folders = {name[: slash.start()] for name in seen for slash in re.finditer("/", name)} if empty else set()
    return {name: entry for name, entry in seen.items() if name not in empty or name not in folders}


def holds(folder: str, marker: str) -> bool:
    """Whether the folder has the marker: a subfolder, which may be followed by a glob for a file in it."""
    subfolder, _, pattern = marker.partition("/")
    filesystem, path = _locate(f"{folder}/{subfolder}")
    with suppress(InputError, FileNotFoundError), _reaching(folder):  # A key may be limited to its own prefix.
        names = [entry["name"].rpartition("/")[2] for entry in filesystem.ls(path, detail=True)]
        return bool(fnmatch.filter(names, pattern or "*"))
    return False


def version_of(name: str, entry: Entry) -> str:
    """The store's own tag, or failing that the time of the last change, or failing that a hash of the bytes."""
    if tag := entry.get("ETag") or entry.get("etag"):
        return str(tag).strip('"')
    if "mtime" in entry:
        return f"{entry['size']}-{entry['mtime']}"
    digest = hashlib.sha256()
    with open_file(name) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()[:32]


class _Download(io.RawIOBase):
    """An object in a store. Faults of the transfer are raised as such, lest a parser take them for damage."""

    def __init__(self, url: str) -> None:
        filesystem, path = _locate(url)
        with _reaching(url):
            self.url, self.file, self.place = url, filesystem.open(path, "rb", block_size=_BLOCK_BYTES), 0

    def close(self) -> None:
        if hasattr(self, "file"):
            self.file.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.place = offset + (self.file.size if whence == os.SEEK_END else self.place if whence else 0)
        return self.place

    def readinto(self, buffer: Any) -> int:
        with _reaching(self.url):
            self.file.seek(self.place)  # memory:// hands one file, and so one position, to all who open it.
            data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        self.place += len(data)
        return len(data)


def open_file(name: str) -> io.BufferedReader:
    return io.BufferedReader(_Download(name)) if "://" in name else open(name, "rb")  # noqa: PTH123


def open_bytes(part: Part) -> io.BufferedReader:
    try:
        return open_file(part.name)
    except FileNotFoundError:
        raise changed() from None


def check_unchanged(part: Part) -> None:
    """For after a read. Tables never rewrite a file, so theirs need no check."""
    if part.origin == "file" and not ((entry := entry_at(part.name)) and version_of(part.name, entry) == part.version):
        raise changed()
