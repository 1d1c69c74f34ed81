"""Where rows come from, and how they are spelled."""

from dataclasses import dataclass
from typing import Literal

from ope.settings.section import Section

Format = Literal["parquet", "csv", "jsonl", "delta", "sql", "vw_cb", "vw_cb_adf", "dsjson"]


@dataclass(frozen=True, kw_only=True)
class Source(Section):
    path: str = ""
    format: Format | None = None
    time: str | None = None
