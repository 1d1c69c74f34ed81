"""Finding a user's function and the files that it is made of, and importing it afresh."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from ope.tasks.user_code.opened import Recorder, is_library

Setting = Callable[[], AbstractContextManager[None]]  # lets a function import its own modules, also when called

_imported: set[str] = set()  # the modules of the function that ran last
_importing = RLock()


def _root(reference: str, folder: str) -> Path:
    """The folder from which the function's own modules are imported."""
    module = reference.rpartition(":")[0]
    return (Path(folder, module).parent if module.endswith(".py") else Path(folder)).absolute()


def _find(module: str, folders: list[str]) -> Iterator[Path]:
    """The files that importing the module would run, found without running any."""
    for name in module.split("."):
        if not name or not (spec := PathFinder.find_spec(name, folders)):
            return
        if spec.origin:
            yield Path(spec.origin)
        folders = [str(Path(folder, name)) for folder in folders]


def source_files(reference: str, folder: str, elsewhere: Sequence[str] = ()) -> list[Path]:
    """The function's module, and all that it imports, even indirectly, from its folder, its package or elsewhere."""
    module, root = reference.rpartition(":")[0], _root(reference, folder)
    invalidate_caches()
    files = [Path(folder, module).absolute()] if module.endswith(".py") else list(_find(module, [str(root)]))
    installed = None if files else module.partition(".")[0]
    files = files or list(_find(module, sys.path))
    for file in files:  # The list grows as it is walked.
        imported = dict.fromkeys(_imports(file, [str(root), *elsewhere], installed))
        files += [each for each in imported if each not in files]
    return files


def _imports(file: Path, roots: list[str], installed: str | None) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                name = f"{package}.{alias.name}" if package else alias.name
                if level:
                    yield from _find(name, [str(file.parents[min(level, len(file.parents)) - 1])])
                elif name.partition(".")[0] == installed:
                    yield from _find(name, sys.path)
                elif name.partition(".")[0] != "ope":
                    yield from _find(name, roots)


@cache
def recorder(reference: str, folder: str) -> Recorder:
    """What the function has read in this process."""
    return Recorder(os.path.abspath(folder))  # noqa: PTH100 (links must stay as they are)


def import_function(reference: str, folder: str) -> tuple[Callable[..., Any], Setting]:
    """The function, and the setting in which to call it. Raises whatever the user's module raises."""
    module, _, name = reference.rpartition(":")
    reads = recorder(reference, folder)
    own = _OwnModules(str(_root(reference, folder)), {str(file) for file in source_files(reference, folder)}, reads)
    with _importing:
        reads.forget_changed()
        with own.in_place():
            loaded = _run(Path(folder, module).absolute()) if module.endswith(".py") else import_module(module)
            function: Any = reduce(getattr, name.split("."), loaded)
        # A module that the caller had imported already is not opened again, so the recorder cannot hear of it.
        on_the_path = [path for path in map(os.path.abspath, sys.path) if not is_library(path)]
        for file in source_files(reference, folder, on_the_path):
            reads.read(os.path.normpath(file))
    return function, own.in_place


@dataclass
class _OwnModules:
    """Two candidates may each have a module of the same name, and a module may have been edited since its import."""

    root: str
    files: set[str]
    reads: Recorder
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with _importing:
            while _imported:
                sys.modules.pop(_imported.pop(), None)
            before, wrote_bytecode = {*sys.modules}, sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.path.insert(0, self.root)
            sys.dont_write_bytecode = True  # A cached copy would hide an edit made within the same second.
            try:
                with self.reads.recording():
                    yield
            finally:
                sys.dont_write_bytecode = wrote_bytecode
                new = {name: sys.modules[name] for name in sys.modules.keys() - before}
                self.modules |= {name: each for name, each in new.items() if self._owns(each)}
                _imported.update(self.modules)
                sys.path.remove(self.root)

    def _owns(self, module: ModuleType) -> bool:
        files = self.files | self.reads.digests.keys()
        spec = getattr(module, "__spec__", None)
        if spec and not spec.origin:  # It is a folder without __init__.py.
            folders = tuple(map(os.path.normpath, spec.submodule_search_locations or ()))
            return any(file.startswith(folders) for file in files)
        file = getattr(module, "__file__", None)
        return isinstance(file, str) and (file in files or os.path.abspath(file) in files)  # noqa: PTH100


def _run(file: Path) -> ModuleType:
    module = sys.modules[f"_candidate_{file.stem}"] = ModuleType(f"_candidate_{file.stem}")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
