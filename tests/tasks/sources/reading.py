"""A short way for tests to read a source."""

from pathlib import Path

import polars as pl

from ope.columns import Column, Kind
from ope.settings.source import Source
from ope.tasks.ledger import Ledger
from ope.tasks.sources import frame_part, list_parts, read


def batches(logs, timezone="UTC", everything=False, ledger=None, **columns):
    """Columns are given as name=Kind. With no ledger, every part must be readable."""
    source = Source(path=str(logs)) if isinstance(logs, str | Path) else logs if isinstance(logs, Source) else Source()
    parts = list_parts(source, timezone) if source.path or source.table else [frame_part(logs)]
    wanted = {name: Column(name, kind) for name, kind in columns.items()}
    own = ledger or Ledger()
    found = list(read(source, parts, wanted, own, timezone=timezone, everything=everything))
    assert ledger or not own.unreadable, own.unreadable
    return found


def rows(logs, **options):
    return pl.concat(batches(logs, **options), how="diagonal_relaxed")


def refusal(logs, **options):
    """Why the one unreadable part is so."""
    ledger = Ledger()
    batches(logs, ledger=ledger, **options)
    (finding,) = ledger.unreadable.values()
    return str(finding)


NUMBER, KEY, TIME, RAW = Kind.NUMBER, Kind.KEY, Kind.TIME, Kind.RAW
