"""Finding a user's function and the files that it is made of, and importing it afresh."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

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


def source_files(reference: str, folder: str) -> list[Path]:
    """The function's module, and every module from its folder or its package that this imports, however indirectly."""
    module, root = reference.rpartition(":")[0], _root(reference, folder)
    invalidate_caches()
    files = [Path(folder, module).absolute()] if module.endswith(".py") else list(_find(module, [str(root)]))
    installed = None if files else module.partition(".")[0]
    files = files or list(_find(module, sys.path))
    for file in files:  # which grows
        files += [found for found in dict.fromkeys(_imports(file, root, installed)) if found not in files]
    return files


def _imports(file: Path, root: Path, installed: str | None) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            start = file.parents[min(level, len(file.parents)) - 1] if level else root
            for alias in node.names:
                name = f"{package}.{alias.name}" if package else alias.name
                yield from _find(name, sys.path if not level and name.partition(".")[0] == installed else [str(start)])


def import_function(reference: str, folder: str) -> tuple[Callable[..., Any], Setting]:
    """The function, and the setting in which to call it. Raises whatever the user's module raises."""
    module, _, name = reference.rpartition(":")
    own = _OwnModules(str(_root(reference, folder)), {str(file) for file in source_files(reference, folder)})
    with own.in_place():
        loaded = _run(Path(folder, module).absolute()) if module.endswith(".py") else import_module(module)
        function: Any = reduce(getattr, name.split("."), loaded)
    return function, own.in_place


@dataclass
class _OwnModules:
    """Two candidates may each have a module of the same name, and a module may have been edited since its import."""

    root: str
    files: set[str]
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with _importing:
            while _imported:
                sys.modules.pop(_imported.pop(), None)
            before, wrote_bytecode = {*sys.modules}, sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.path.insert(0, self.root)
            sys.dont_write_bytecode = True  # a cached copy would hide an edit made within the same second
            try:
                yield
            finally:
                sys.dont_write_bytecode = wrote_bytecode
                new = {name: sys.modules[name] for name in sys.modules.keys() - before}
                self.modules |= {name: each for name, each in new.items() if self._owns(each)}
                _imported.update(self.modules)
                sys.path.remove(self.root)

    def _owns(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        if spec and not spec.origin:  # a folder without __init__.py
            return any(file.startswith(each) for each in spec.submodule_search_locations or () for file in self.files)
        return getattr(module, "__file__", None) in self.files


def _run(file: Path) -> ModuleType:
    module = sys.modules[f"_candidate_{file.stem}"] = ModuleType(f"_candidate_{file.stem}")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
