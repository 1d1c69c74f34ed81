"""The files that a user's function opens as it runs, and the registered models that it loads, with their versions.

An audit hook sees all that Python opens. Libraries such as Polars open files without Python, so the files that the
function's source names in so many words count as well.
"""

import ast
import os
import re
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from glob import glob
from hashlib import file_digest, sha256
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from ope import errors
from ope.tasks.user_code.registry import identity, report_lookups

UNREADABLE = "unreadable"  # matches no verdict that was reached with the file in hand

_LISTING = "/."  # ends the path of a folder that was only listed, so that its names count and its contents do not
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr/lib", "/usr/share", "/var/run", "/Library", "/System")
_INSTALLED = ("bin", "conda-meta", "etc", "include", "lib", "lib64", "pyvenv.cfg", "share", "ssl")  # in an environment
_EVENTS = frozenset({"open", "sqlite3.connect", "os.listdir", "os.scandir", "os.mkdir", "os.rename"})
_REGISTRY_CLIENT = "mlflow.tracking._model_registry.client"
_LARGE_BYTES = 2**20

_recording: ContextVar["Recorder | None"] = ContextVar("recording", default=None)


def matching(pattern: str) -> list[Path]:
    """The files that a path or glob names, or that lie in the folders that it names. Links are followed."""
    files, seen = [], set()
    for top in [pattern] if Path(pattern).exists() else sorted(glob(pattern, recursive=True)):  # noqa: PTH207
        if Path(top).is_file():
            files.append(Path(top))
        for folder, folders, names in os.walk(top, followlinks=True):
            seen.add(Path(folder).resolve())
            folders[:] = sorted(n for n in folders if n != "__pycache__" and Path(folder, n).resolve() not in seen)
            files += [Path(folder, name) for name in sorted(names)]
    return [file for file in files if "__pycache__" not in file.parts]


def content_digest(path: str) -> str:
    """Of a file, or of the names and contents of all that a folder or glob holds. It is the same on every machine."""
    try:
        if path.endswith(_LISTING):
            parts = sorted(each.name for each in Path(path).iterdir() if not each.name.startswith((".", "__pycache__")))
        elif Path(path).is_file():
            parts = [_file_digest(Path(path))]
        elif files := matching(path):
            top = os.path.commonpath([file.parent for file in files])
            parts = [f"{file.relative_to(top).as_posix()} {_file_digest(file)}" for file in files]
        else:
            return UNREADABLE
    except OSError:
        return UNREADABLE
    return sha256(ascii(parts).encode()).hexdigest()[:16]


def _file_digest(path: Path) -> str:
    if path.suffix == ".py":  # A checkout on Windows ends its lines differently.
        return sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    status = path.stat()
    if status.st_size < _LARGE_BYTES:
        return sha256(path.read_bytes()).hexdigest()
    return _large_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _large_digest(path: Path, *_version: int) -> str:
    """A night asks about the same weights for each of its days."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


@cache
def _libraries() -> tuple[str, ...]:
    """The folders of Python, of installed packages and of this one."""
    own = [Path(errors.__file__).parent, Path(__file__).parents[1]]
    python = [Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages()]
    environments = [Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in _INSTALLED]
    return tuple(f"{folder}{os.sep}" for folder in (*own, *python, *environments))


def is_library(path: str) -> bool:
    return f"{path}{os.sep}".startswith(_libraries()) or "site-packages" in Path(path).parts


@dataclass
class Recorder:
    """What one function has read, apart from libraries, the system's files and what it writes itself."""

    folder: str  # of the config, in full
    digests: dict[str, str] = field(default_factory=dict)  # by full path, taken as the file was first opened
    written: set[Path] = field(default_factory=set)
    models: dict[str, str] = field(default_factory=dict)  # by address in the registry, as it was first looked up
    earlier_models: dict[str, str] = field(default_factory=dict)  # from before the last import; a library may keep them

    @contextmanager
    def recording(self) -> Iterator[None]:
        _install_hook()
        _listen_to_mlflow()
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def read(self, path: str) -> None:
        if path not in self.digests and self._belongs(path):
            self.digests[path] = content_digest(path)
            if path.endswith(".py"):
                for named in _named_in(Path(path), self.folder):
                    self.read(named)

    def forget_changed(self) -> None:
        """The function is about to be imported afresh, and will read these as they are now."""
        self.digests = {path: was for path, was in self.digests.items() if content_digest(path) == was}
        self.earlier_models, self.models = self.earlier_models | self.models, {}

    def files(self) -> dict[str, str]:
        """Digests by path or address. A path near the config is relative to it, as it will be in another checkout."""
        kept = {p: digest for p, digest in self.digests.items() if self.written.isdisjoint((Path(p), *Path(p).parents))}
        return {self._portable(path): digest for path, digest in kept.items()} | self.earlier_models | self.models

    def _portable(self, path: str) -> str:
        if Path(path).parts[:2] != Path(self.folder).parts[:2]:
            return path
        return Path(os.path.relpath(path, self.folder)).as_posix() + (_LISTING if path.endswith(_LISTING) else "")

    def _belongs(self, path: str) -> bool:
        place = Path(path)
        if is_library(path) or place == Path(self.folder) or place.is_fifo():
            return False
        caches = f"{os.path.expanduser('~')}{os.sep}."  # noqa: PTH111 (pathlib raises for a user with no home)
        return place.is_relative_to(self.folder) or not (
            path.startswith(caches) or any(map(place.is_relative_to, _SYSTEM))
        )

    def heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = os.path.abspath(os.fsdecode(arguments[1 if event == "os.rename" else 0]))  # noqa: PTH100
        if event == "os.mkdir":
            if not Path(path).exists():
                self.written.add(Path(path))
        elif event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)):
            self.written.add(Path(path))
        elif event in ("os.listdir", "os.scandir"):
            self.read(path + _LISTING)
        elif not Path(path).is_dir():
            self.read(source_from_cache(path) if path.endswith(".pyc") else path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_hear)


def _listen_to_mlflow() -> None:
    """A function may import MLflow at any time. That opens many more files, so this is tried as each is opened."""
    if client_class := getattr(sys.modules.get(_REGISTRY_CLIENT), "ModelRegistryClient", None):
        _listen_to(client_class)


@cache
def _listen_to(client_class: Any) -> None:
    report_lookups(client_class, _hear_of_model)


def _hear_of_model(client: Any, address: str) -> None:
    recorder = _recording.get()
    if recorder and address not in recorder.models:
        token = _recording.set(None)  # Finding the version is a lookup too.
        try:
            recorder.models[address] = identity(client, address) or UNREADABLE
        finally:
            _recording.reset(token)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (recorder := _recording.get()):
        return
    _listen_to_mlflow()
    # Importing lists folders only to search for a module.
    if event == "os.listdir" and "importlib" in sys._getframe(1).f_code.co_filename:
        return
    token = _recording.set(None)  # Taking a digest opens the file too.
    try:
        with suppress(OSError, TypeError, ValueError):  # A descriptor is no path, and the function's call must go on.
            recorder.heard(event, arguments)
    finally:
        _recording.reset(token)


def _named_in(module: Path, folder: str) -> list[str]:
    """The files and globs that the module's strings name, alone or after the folders that its other strings name."""
    try:
        nodes = ast.walk(ast.parse(module.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return []
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    strings = {text for text in strings if re.fullmatch(r"[^\0\n]{1,250}", text) and text.strip("./")}
    folders, named = {folder, str(module.parent), str(module.parent.parent), str(Path.cwd())}, set()
    for _depth in range(3):
        paths = {os.path.normpath(Path(start, text)) for start in folders for text in strings}
        named |= {path for path in paths if os.path.isfile(path)}  # noqa: PTH113 (a Path raises for odd names)
        named |= {path for path in paths if re.search(r"(?<!\*)\*[^/]*\.\w+$", path) and matching(path)}
        folders = {path for path in paths if os.path.isdir(path)}  # noqa: PTH112
    return sorted(named)
