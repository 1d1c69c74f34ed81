"""Where rows come from, and how they are spelled."""

import re
from dataclasses import dataclass
from typing import Literal

from ope.config.section import Section
from ope.errors import ConfigError, require

Format = Literal["parquet", "csv", "jsonl", "delta", "iceberg", "sql", "vw_cb", "vw_cb_adf", "dsjson"]

_CREDENTIALS = re.compile(
    r"""://( .*:.*@                               # a secret, which may hold a slash
           | [^/]*@(?![\w-]+\.(dfs|blob)\.)       # a user, though Azure puts its container there
           | .*[?&][\w-]*(sig|signature|token|key|secret|password)= )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True, kw_only=True)
class Source(Section):
    path: str = ""  # a file, folder or glob, here or at an address such as s3://
    format: Format | None = None  # told from each file if absent
    time: str | None = None  # the time column; without it, date=YYYY-MM-DD folders give the day
    time_format: str | None = None  # strftime codes, or epoch_s, epoch_ms, epoch_us, epoch_ns
    separator: str | None = None  # of a CSV file; comma, semicolon, tab and bar are recognised
    quote: Literal['"', "'", ""] = '"'  # empty for a file that quotes nothing
    decimal: Literal[".", ","] | None = None  # told from the values if absent
    encoding: str | None = None  # such as "cp1252"; Unicode if absent
    table: str | None = None  # a database's table or view, in place of a path
    url_env: str = "OPE_DATABASE_URL"  # the environment variable that holds the database's URL

    def __post_init__(self) -> None:
        require(not (self.path and self.table), "path and table are both set; give the one that holds the rows.")
        require(self.table or self.format != "sql", 'format is "sql", so table must name a table or view.')
        require(not self.table or self.format == "sql", 'table is for databases; set format = "sql" too.')
        require("\0" not in self.path, "path holds a null character; remove it.")
        # Neither value is repeated in its message, as it may hold a password.
        require(self.url_env.isidentifier(), "url_env must be the name of an environment variable, not the URL itself.")
        require(
            not _CREDENTIALS.search(self.path),
            "path holds credentials; put them in the environment. A database takes table and url_env.",
        )
        require(
            self.separator is None or (len(self.separator.encode()) == 1 and self.separator not in "\r\n" + self.quote),
            f'separator is {self.separator!r}; give one ASCII character, such as ";" or "\\t".',
        )
        require(
            self.time_format in (None, "epoch_s", "epoch_ms", "epoch_us", "epoch_ns") or "%" in str(self.time_format),
            f'time_format is {self.time_format!r}; give codes such as "%d/%m/%Y %H:%M", or epoch_s, _ms, _us or _ns.',
        )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ConfigError(f'encoding is {self.encoding!r}; give a name such as "cp1252" or "utf-16".') from None
