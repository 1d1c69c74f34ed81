"""What the commands share."""

from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("ope.toml")
DATE_FORMATS = ["%Y-%m-%d"]

ConfigPath = Annotated[Path, typer.Option("--config", help="The config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
LastDay = Annotated[
    datetime | None, typer.Option("--date", formats=DATE_FORMATS, metavar="YYYY-MM-DD", help="The window's last day.")
]


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    HOLD = 3
    REJECT = 4
    INVALID = 5
    NO_VERDICT = 6
