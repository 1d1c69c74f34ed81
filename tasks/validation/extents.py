"""How much there is of each day of the window and, where that leaves doubt, of the week before it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

import polars as pl

from ope.aggregates.logs import LogSummary
from ope.data import columns as c
from ope.data.profile import PENDING
from ope.expectations.drift import FEWEST_EARLIER_DAYS
from ope.expectations.volume import Extent
from ope.tasks.scan.calendar import end_of
from ope.tasks.sources import Part
from ope.tasks.sources.base import ReadLog
from ope.tasks.state.file_index import SPARE_DAYS, Listing
from ope.tasks.state.window import WindowPlan

Piece = tuple[date, int, float | None, float | None]  # a day, some rows of it, and their first and last time
Counted = dict[str, tuple[str, list[Piece]]]  # by the part's name: its version, and its pieces


def day_extents(plan: WindowPlan, days: Mapping[date, LogSummary]) -> dict[date, Extent]:
    pieces = [_summarised(day, each) for day, each in days.items()]
    counts = [each.rows for each in days.values()]
    if counts and (len(counts) <= FEWEST_EARLIER_DAYS or min(counts) < plan.config.watch.min_volume * max(counts)):
        pieces += _week_before(plan)
    by_day = defaultdict[date, list[Piece]](list)
    for piece in pieces:
        by_day[piece[0]].append(piece)
    return {day: _extent(own, end_of(plan.config.window, day).timestamp()) for day, own in by_day.items()}


def _summarised(day: date, logged: LogSummary) -> Piece:
    if not logged.times or logged.profile.counts.get(PENDING):  # The times leave out decisions that await rewards.
        return day, logged.rows, None, None
    return day, logged.rows, logged.times.low, logged.times.high


def _extent(pieces: Sequence[Piece], end: float) -> Extent:
    times = [time - end for piece in pieces for time in piece[2:] if time is not None]
    return Extent(sum(piece[1] for piece in pieces), (min(times), max(times)) if times else None)


def _week_before(plan: WindowPlan) -> list[Piece]:
    """From the time column alone, and once for each part. A day with an unreadable part is left out."""
    logs, week = plan.listings[None], {plan.days[0] - timedelta(n + 1) for n in range(SPARE_DAYS)}
    parts = {part.name: part for part in (*logs.earlier, *logs.holding(week))}
    known: Counted = plan.cache.get("extents") or {}
    counted = {name: entry for name, entry in known.items() if name in parts and parts[name].version == entry[0]}
    counted |= _count(logs, [part for name, part in parts.items() if name not in counted])
    if counted != known:
        plan.cache.put("extents", counted)
    week -= {part.day for name, part in parts.items() if name not in counted}
    return [piece for _, pieces in counted.values() for piece in pieces if piece[0] in week]


def _count(logs: Listing, parts: Sequence[Part]) -> Counted:
    read_log, counted = ReadLog(), Counted({part.name: (part.version, []) for part in parts})
    for batch in logs.times(parts, read_log) if parts else ():
        if c.DAY in batch.columns:
            seconds = pl.col(c.TIME).to_physical() / 1e6 if c.TIME in batch.columns else pl.lit(None, pl.Float64)
            groups = batch.with_columns(seconds.alias(c.TIME)).group_by(c.PART, c.DAY)
            ends = pl.col(c.TIME).min().alias("first"), pl.col(c.TIME).max().alias("last")
            for index, day, count, first, last in groups.agg(pl.len(), *ends).iter_rows():
                counted[parts[index].name][1].append((day, count, first, last))
    return {name: entry for name, entry in counted.items() if name not in read_log.unreadable}
