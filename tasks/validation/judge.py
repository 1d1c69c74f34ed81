"""Great Expectations as the judge of a window's checks.

Importing it is a third of a night's fixed cost, so a command can have that done on another core: this module is also
the program that answers there, a line of JSON for each line that it is sent, until its input closes.
"""

import gc
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ope.errors import ServiceError

if TYPE_CHECKING:
    from ope.errors import Check

_aside: ContextVar["subprocess.Popen[bytes] | None"] = ContextVar("judge", default=None)


@contextmanager
def judging_aside() -> Iterator[None]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        token = _aside.set(process)
        try:
            yield
        finally:
            _aside.reset(token)
            process.kill()


class ProfileJudge:
    """A `Judge` that keeps Great Expectations' results."""

    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []

    def __call__(self, checks: Sequence["Check"]) -> list[bool]:
        if process := _aside.get():
            passed, outcome = _ask(process, checks)
        else:
            from ope.expectations.suite import judge

            passed, outcome = judge(checks)
        self.results.append(outcome)
        return passed


def _ask(process: "subprocess.Popen[bytes]", checks: Sequence["Check"]) -> tuple[list[bool], dict[str, Any]]:
    assert process.stdin and process.stdout
    try:
        process.stdin.write(json.dumps([vars(check) for check in checks], default=float).encode() + b"\n")
        process.stdin.flush()
        passed, outcome = json.loads(process.stdout.readline())
    except (BrokenPipeError, ValueError):
        raise ServiceError("The process that runs Great Expectations ended early.") from None
    return passed, outcome


def _answer() -> None:
    gc.disable()
    from ope.errors import Check
    from ope.expectations.suite import judge

    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        print(json.dumps(judge([Check(**each) for each in json.loads(line)])), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _answer()
