"""How reading fails."""

import sysconfig
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ope.errors import ConfigError, Finding, InputError
from ope.formatting import redact


class Unreadable(Exception):
    """A part cannot be read with certainty. The problem continues a sentence that starts with the part's name."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.remedy = remedy

    def finding(self, name: str) -> Finding:
        return Finding("unreadable", f"{name} {self}", self.remedy)


def bad_source(message: str, remedy: str = "") -> InputError:
    """The source as a whole cannot be used, so that there is no part to set aside."""
    return InputError(Finding("source", message, remedy))


def cut_off(line: int) -> Unreadable:
    return Unreadable(
        f"looks cut off: it stops in the middle of a row, on line {line:,}.",
        "Wait for its writer to finish, or restore it. If it is whole, end it with a line break.",
    )


def changed() -> Unreadable:
    return Unreadable("changed or vanished while it was being read.", "Run again once its writer has finished.")


def first_line(error: BaseException) -> str:
    return (redact(str(error)).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def failed(what: str, error: BaseException, remedy: str, check: str = "candidate_code") -> InputError:
    """Users' code raised: say what and where, without a traceback."""
    ours = str(Path(__file__).parents[1])
    libraries = ("<frozen", ours, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return InputError(Finding(check, f"{what} raised {type(error).__name__}: {first_line(error)}{where}.", remedy))


def not_installed(package: str, extra: str) -> ConfigError:
    message = f"This source needs {package}, which is not installed."
    return ConfigError(Finding("config", message, f"pip install 'opegate[{extra}]'"))


def optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise not_installed(module, extra) from None
