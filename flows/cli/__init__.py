"""The `ope` command. Each command imports what it needs when it runs, so that `--help` and `gate` stay quick."""

import gc
import json
import signal
import sys

import typer

from ope.errors import ConfigError, Finding, InputError, ServiceError
from ope.flows.cli import compare, evaluate, nightly, service
from ope.flows.cli.options import Exit
from ope.formatting import printable

_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # imports make millions, and free none

app = typer.Typer(
    help="Off-policy evaluation that says when not to trust the answer.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (evaluate, nightly, service, compare):
    app.add_typer(group.commands)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-ups run
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="ope")
    except ConfigError as error:
        _fail(Exit.USAGE, *error.findings)
    except InputError as error:
        _fail(Exit.INVALID, *error.findings)
    except (ServiceError, OSError) as error:
        _fail(Exit.FAILED, Finding("failure", str(error)))
    finally:
        gc.freeze()  # spares the exit a last collection


def _fail(code: Exit, *findings: Finding) -> None:
    for finding in findings:
        print(printable(f"error: {finding}"), file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"exit": code, "errors": [vars(finding) for finding in findings]}))
    sys.exit(code)
