"""Where rows come from, and how they are spelled."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from ope.config.section import Columns, EnvName, Section, rule
from ope.errors import require

Format = Literal["parquet", "csv", "jsonl", "delta", "iceberg", "sql", "vw_cb", "vw_cb_adf", "dsjson"]

_CREDENTIALS = re.compile(
    r"""://( .*:.*@                               # a secret, which may hold a slash
           | [^/]*@(?![\w-]+\.(dfs|blob)\.)       # a user, though Azure puts its container there
           | .*[?&][\w-]*(sig|signature|token|key|secret|password)= )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


class Held(str):
    """Stands where a path would, for rows that Python passed: a frame, or a dictionary of arrays."""

    rows: Any

    def __new__(cls, rows: Any) -> Self:
        held = super().__new__(cls, "the frame")
        held.rows = rows
        return held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and other.rows is self.rows

    def __hash__(self) -> int:
        return id(self.rows)


class Reference(str):
    """A function's name, "file.py:function", which knows the folder of the config that gave it."""

    folder: str = "."


def _location(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, dict) or hasattr(type(value), "columns"):
        return Held(value)
    return value if isinstance(value, Held) else validate(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _function(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str) and not value.rpartition(":")[0]:
        raise ValueError('is written "module:function" or "file.py:function".')
    return value if isinstance(value, Reference) else validate(value)


def _is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name or "utf-8"))
    except LookupError:
        return False


def _is_separator(text: str) -> bool:
    return len(text.encode()) == 1 and text not in "\r\n"


def _is_time_format(text: str) -> bool:
    return "%" in text or text in ("epoch_s", "epoch_ms", "epoch_us", "epoch_ns")


Location = Annotated[str, WrapValidator(_location)]
Function = Annotated[str | Callable[..., Any], WrapValidator(_function)]
Encoding = Annotated[str, rule(_is_encoding, 'is {!r}; give a name such as "cp1252" or "utf-16".')]
Separator = Annotated[str, rule(_is_separator, 'is {!r}; give one ASCII character, such as ";" or "\\t".')]
TimeFormat = Annotated[
    str, rule(_is_time_format, 'is {!r}; give codes such as "%d/%m/%Y %H:%M", or epoch_s, _ms, _us or _ns.')
]


@dataclass(frozen=True, kw_only=True)
class Source(Section):
    path: Location = ""  # a file, folder or glob, here or at an address such as s3://
    format: Format | None = None  # detected for each file if absent
    time: str | None = None  # the time column; without it, date=YYYY-MM-DD folders give the day
    time_format: TimeFormat | None = None  # strftime codes, or epoch_s, epoch_ms, epoch_us, epoch_ns
    header: Columns = ()  # the columns' names, for a CSV file that has none
    separator: Separator | None = None  # between CSV fields; comma, semicolon, tab and bar are detected
    quote: Literal['"', "'", ""] = '"'  # the CSV quote character; empty if nothing is quoted
    decimal: Literal[".", ","] | None = None  # the decimal mark; detected if absent
    encoding: Encoding | None = None  # the text encoding, such as "cp1252"; Unicode if absent
    table: Location | None = None  # a database's table or view, in place of a path
    url_env: EnvName = "OPE_DATABASE_URL"  # the environment variable that holds the database's URL
    prepare: Function | None = None  # your function that reshapes each batch first, as "file.py:function"

    def __post_init__(self) -> None:
        if isinstance(self.table, Held) and not self.path:
            object.__setattr__(self, "path", self.table)
            object.__setattr__(self, "table", None)
        require(not (self.path and self.table), "path and table are both set; give the one that holds the rows.")
        require(self.table or self.format != "sql", 'format is "sql", so table must name a table or view.')
        require(not self.table or self.format == "sql", 'table is for databases; set format = "sql" too.')
        require(self.separator != self.quote, "separator and quote are the same character; change one.")
        # The path is checked here, since callers also set it without the loader.
        require("\0" not in self.path, "path holds a null character; remove it.")
        require(
            not _CREDENTIALS.search(self.path),
            "path holds credentials; put them in the environment. A database takes table and url_env.",
        )
