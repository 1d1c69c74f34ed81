"""A short way for tests to read a source."""

from pathlib import Path

import polars as pl

from ope.config.source import Source
from ope.data.columns import Column, Kind
from ope.tasks.sources import frame_part, list_parts, read
from ope.tasks.sources.base import ReadLog


def batches(logs, timezone="UTC", everything=False, read_log=None, **columns):
    """Columns are given as name=Kind. With no read log, every part must be readable."""
    source = Source(path=str(logs)) if isinstance(logs, str | Path) else logs if isinstance(logs, Source) else Source()
    parts = list_parts(source, timezone) if source.path or source.table else [frame_part(logs)]
    wanted = {name: Column(name, kind) for name, kind in columns.items()}
    own = read_log or ReadLog()
    read_batches = list(read(source, parts, wanted, own, timezone=timezone, everything=everything))
    assert read_log or not own.unreadable, own.unreadable
    return read_batches


def rows(logs, **options):
    return pl.concat(batches(logs, **options), how="diagonal_relaxed")


def refusal(logs, **options):
    """Why the one unreadable part is so."""
    read_log = ReadLog()
    batches(logs, read_log=read_log, **options)
    (finding,) = read_log.unreadable.values()
    return str(finding)


NUMBER, KEY, TIME, RAW = Kind.NUMBER, Kind.KEY, Kind.TIME, Kind.RAW
