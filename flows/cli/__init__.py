"""The `ope` command. Each command imports what it needs when it runs, so that `--help` and `gate` stay quick."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

import typer

from ope.errors import ConfigError, Finding, InputError, ServiceError
from ope.flows.cli import compare, evaluate, nightly, plan, service
from ope.flows.cli.options import Exit
from ope.formatting import one_line, printable, to_json

_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # imports make millions, and free none

app = typer.Typer(
    help="Off-policy evaluation that says when not to trust the answer.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (evaluate, plan, nightly, service, compare):
    app.add_typer(group.commands)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # This lets clean-ups run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with _private_stdout():
        try:
            app(prog_name="ope")
        except ConfigError as error:
            _fail(Exit.USAGE, *error.findings)
        except InputError as error:
            _fail(Exit.INVALID, *error.findings)
        except (ServiceError, OSError) as error:
            _fail(Exit.FAILED, Finding("failure", str(error)))
        except Exception as error:  # A bug keeps its traceback, but not the secrets in it.
            print(printable(traceback.format_exc()), file=sys.stderr)
            _fail(Exit.FAILED, Finding("failure", f"{type(error).__name__}: {error}"))
        finally:
            gc.freeze()  # This spares the exit a last collection.


@contextmanager
def _private_stdout() -> Iterator[None]:
    """Let only `sys.stdout` reach standard output, and only until the command ends.

    What C code and child processes write to descriptor 1 goes to standard error, and cannot corrupt a result.
    A command that runs users' Python does so inside `terminal.progress`, which turns `sys.stdout` aside as well.
    """
    private = os.fdopen(os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    try:
        with redirect_stdout(private):
            yield
    finally:
        with suppress(BrokenPipeError):  # The reader has left, as `head` does.
            private.close()


def _fail(code: Exit, *findings: Finding) -> None:
    for finding in findings:
        print(f"error: {one_line(finding.message)}", file=sys.stderr)
        if finding.remedy:
            print(f"  Next: {one_line(finding.remedy)}", file=sys.stderr)
    if "--json" in sys.argv:
        print(to_json({"exit": code, "errors": [vars(finding) for finding in findings]}))
    sys.exit(code)
