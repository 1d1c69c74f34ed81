"""Rows whose time is a stand-in, such as 1970 or 9999, and which would drop out of every window unseen."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import chain

import polars as pl

from ope._base import add, total
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.data.profile import READ, Example, Profile, Violation
from ope.errors import Check
from ope.formatting import counted
from ope.summarise import DaySummary
from ope.tasks.scan.batches import dated
from ope.tasks.scan.summarise import Scan
from ope.tasks.sources import Part, read
from ope.tasks.sources.base import ReadLog

MISDATED = "misdated"
_LONGEST_DELAY = timedelta(90)  # A row that lies so many days from all the others is misdated, not merely late.
POSSIBLE_YEARS = range(1971, 2100)  # A time outside these years is a stand-in.

PartDays = Mapping[str, Collection[date | None]]  # by the part's name


def with_misdated(study: Study, scan: Scan, parts: Sequence[Part], strays: Mapping[str, set[date]]) -> Scan:
    """The scan, with a count of the misdated rows that may belong to the window. Only their parts are read again."""
    if not study.logs.time or not strays:
        return scan
    parts, zone, read_log = [part for part in parts if part.name in strays], study.window.timezone, ReadLog()
    batches = read(study.logs, parts, {c.TIME: Column(study.logs.time, Kind.TIME)}, read_log, timezone=zone)
    violation = total(
        Violation(rows, (Example(parts[index].name, first, str(day)),))
        for batch in dated(batches, parts, zone, read_log)
        if c.TIME in batch.columns
        for index, day, rows, first in batch.group_by(c.PART, c.DAY).agg(pl.len(), pl.col(c.ROW).min()).iter_rows()
        if day in strays[parts[index].name]
    )
    days = scan.days
    if violation:
        profile = Profile({READ: violation.rows, MISDATED: violation.rows}, {MISDATED: violation})
        days = add(days, {None: DaySummary(LogSummary(profile))})
    return replace(scan, days=days, unreadable=scan.unreadable | read_log.unreadable)


def misdated_checks(logs: Logs, logged: LogSummary) -> Iterator[Check]:
    """Like a row with no time, one is too many unless `max_bad_fraction` allows it."""
    if violation := logged.profile.violations.get(MISDATED):
        examples = "; ".join(f"{each.part} row {each.row}: {each.seen}" for each in violation.examples)
        yield Check(
            check=MISDATED,
            column=logs.time,
            severity="warning" if violation.rows <= logs.max_bad_fraction * logged.rows else "invalid",
            observed=violation.rows,
            message=f"Column {logs.time!r} puts {counted(violation.rows, 'row')} of the window's files far from "
            f"all other logs, as a stand-in for an unknown time would ({examples}).",
            remedy="Repair the times, check logs.time_format, or set such rows aside with logs.max_bad_fraction.",
        )


def stray_days(
    parts: Sequence[Part], held: PartDays, start: date, end: date, folders: Collection[date] = ()
) -> dict[str, set[date]]:
    """By part, the misdated days whose rows may belong to that window. `folders` adds the days of parts not given."""
    logged = {*filter(None, chain(folders, (part.day for part in parts), *held.values()))}
    first, last = _era(logged, start, end)
    strays = {}
    for part in parts:
        days = set(filter(None, held.get(part.name, ())))
        far = {day for day in days if not first <= day <= last}
        impossible = {day for day in far if day.year not in POSSIBLE_YEARS}
        if part.day and start <= part.day <= end:
            strays[part.name] = far
        elif any(start <= day <= end for day in days):
            # Among earlier logs in the same file, a stand-in is a day on its own.
            strays[part.name] = impossible | {day for day in far - impossible if logged.isdisjoint(_neighbours(day))}
        elif not part.day and days == impossible:
            strays[part.name] = impossible
    return {name: days for name, days in strays.items() if days}


def _era(days: Collection[date], first: date, last: date) -> tuple[date, date]:
    """The span around the window in which the logs have no long gap."""
    for day in sorted(days, reverse=True):
        if day < first and first - day <= _LONGEST_DELAY:
            first = day
    for day in sorted(days):
        if day > last and day - last <= _LONGEST_DELAY:
            last = day
    return first, last


def _neighbours(day: date) -> tuple[date, date]:
    return day - timedelta(1), day + timedelta(1)
