"""Running the user's own suite on each day of the window whose rows it has not yet seen."""

from datetime import date
from typing import Any

import polars as pl

from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import ConfigError, ServiceError
from ope.tasks.scan.batches import dated
from ope.tasks.sources import read
from ope.tasks.sources.base import ReadLog
from ope.tasks.state.fingerprints import digest
from ope.tasks.state.incremental import LogWindow

MAX_CELLS = 200_000_000  # of one day, which Great Expectations needs in memory


def suite_outcomes(window: LogWindow) -> list[dict[str, Any]]:
    if not window.config.watch.suite:
        return []
    from ope.expectations.custom import OwnSuite

    suite, outcomes = OwnSuite(window.config.watch.suite), {}
    stored = window.cache.get("suite") or {}
    for day, found in window.reading.days.items():
        if found.logged.rows and not window.reading.unreadable:
            key = digest([suite.expectations, day, window.fingerprint([day])])
            if key not in stored:
                stored[key] = suite.run(_rows(window, day, suite.columns), day)
                window.days_read.add(day)
            outcomes[key] = stored[key]
    if outcomes:
        window.cache.put("suite", outcomes)
    return list(outcomes.values())


def _rows(window: LogWindow, day: date | None, wanted: set[str] | None) -> pl.DataFrame:
    logs, zone, read_log = window.config.logs, window.config.window.timezone, ReadLog()
    parts, columns = window.listings[None].holding([day]), {name: Column(name, Kind.RAW) for name in wanted or ()}
    columns |= {c.TIME: Column(logs.time, Kind.TIME)} if logs.time else {}
    frames, cells = [], 0
    for batch in dated(
        read(logs, parts, columns, read_log, timezone=zone, everything=not wanted), parts, zone, read_log
    ):
        if c.DAY in batch.columns:
            batch = batch.filter(pl.col(c.DAY).eq_missing(day))
        frames.append(batch.select(pl.exclude("^@.*$")))
        if (cells := cells + batch.height * frames[-1].width) > MAX_CELLS:
            raise ConfigError(
                f"watch.suite would need over {MAX_CELLS:,} values of one day in memory; use fewer columns."
            )
    if read_log.unreadable:  # they were read a moment ago
        raise ServiceError(str(next(iter(read_log.unreadable.values()))))
    return pl.concat(frames, how="diagonal_relaxed")
