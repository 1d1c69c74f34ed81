"""Running the user's own suite on each day of the window whose rows it has not yet seen."""

from datetime import date
from typing import Any

import polars as pl

from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import ConfigError, ServiceError
from ope.expectations.custom import OwnSuite
from ope.tasks.scan.batches import dated
from ope.tasks.sources import read
from ope.tasks.sources.base import ReadLog
from ope.tasks.state.fingerprints import digest
from ope.tasks.state.window import WindowPlan, WindowSummary

MAX_CELLS = 200_000_000  # of one day, which Great Expectations needs in memory


def suite_outcomes(window: WindowSummary, path: str) -> tuple[list[dict[str, Any]], set[date | None]]:
    """Great Expectations' result for each day, and the days that had to be read for it."""
    plan, scan = window.plan, window.scan
    suite, stored = OwnSuite(path), plan.cache.get("suite") or {}
    outcomes, days_read = {}, set()
    for day, summary in scan.days.items():
        # Misdated rows are counted under no day, though no part holds that.
        if summary.logged.rows and not scan.unreadable and plan.listings[None].holding([day]):
            key = digest([suite.expectations, day, plan.fingerprint([day])])
            if key not in stored:
                stored[key] = suite.run(_rows(plan, day, suite.columns), day)
                days_read.add(day)
            outcomes[key] = stored[key]
    if outcomes:
        plan.cache.put("suite", outcomes)
    return list(outcomes.values()), days_read


def _rows(plan: WindowPlan, day: date | None, wanted: set[str] | None) -> pl.DataFrame:
    logs, zone, read_log = plan.config.logs, plan.config.window.timezone, ReadLog()
    parts, columns = plan.listings[None].holding([day]), {name: Column(name, Kind.RAW) for name in wanted or ()}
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
    if read_log.unreadable:  # They were read a moment ago.
        raise ServiceError(str(next(iter(read_log.unreadable.values()))))
    return pl.concat(frames, how="diagonal_relaxed")
