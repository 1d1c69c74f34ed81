"""Finding a user's function and the files that it is made of, and importing it afresh."""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

_imported: set[str] = set()  # users' modules that came in through here, and may have been edited since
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
    """The function's module, and every module from its folder that this imports, however indirectly."""
    module, root = reference.rpartition(":")[0], _root(reference, folder)
    invalidate_caches()
    files = [Path(folder, module).absolute()] if module.endswith(".py") else list(_find(module, [str(root)]))
    files = files or list(_find(module, sys.path))
    for file in files:  # which grows
        files += [found for found in dict.fromkeys(_imports(file, root)) if found not in files]
    return files


def _imports(file: Path, root: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            start = file.parents[min(level, len(file.parents)) - 1] if level else root
            for alias in node.names:
                yield from _find(f"{package}.{alias.name}" if package else alias.name, [str(start)])


def import_function(reference: str, folder: str) -> Callable[..., Any]:
    """Raises whatever the user's module raises."""
    with _importing:
        return _import_afresh(reference, folder)


def _import_afresh(reference: str, folder: str) -> Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    root, files = str(_root(reference, folder)), {str(file) for file in source_files(reference, folder)}
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    before, wrote_bytecode = {*sys.modules}, sys.dont_write_bytecode
    sys.path.insert(0, root)
    sys.dont_write_bytecode = True  # a cached copy would hide an edit made within the same second
    try:
        loaded = _run(Path(folder, module).absolute()) if module.endswith(".py") else import_module(module)
        return reduce(getattr, name.split("."), loaded)  # type: ignore[return-value]
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(root)
        if root not in sys.path:
            sys.path.append(root)  # for what the function imports only when called
        _imported.update(
            new for new in sys.modules.keys() - before if getattr(sys.modules[new], "__file__", 0) in files
        )


def _run(file: Path) -> ModuleType:
    module = sys.modules[f"_candidate_{file.stem}"] = ModuleType(f"_candidate_{file.stem}")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
