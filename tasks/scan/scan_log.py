"""What the steps before the summary learn of the rows: those that they take out, and samples of the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from ope._base import add
from ope.aggregates.logs import LogSummary
from ope.data import columns as c
from ope.data.profile import READ, Profile
from ope.tasks.sources.base import ReadLog


@dataclass
class ScanLog(ReadLog):
    logged: dict[date | None, LogSummary] = field(default_factory=dict)  # by day

    def enter(self, day: date | None, summary: LogSummary) -> None:
        self.logged[day] = add(self.logged.get(day), summary)

    def leave_out(self, rows: pl.DataFrame, marked: pl.Series, reason: str) -> pl.DataFrame:
        """The rows that are not marked. The others count as read, and as left out for that reason."""
        if not marked.any():
            return rows
        for day, count in _per_day(rows, marked):
            self.enter(day, LogSummary(Profile({READ: count, reason: count})))
        return rows.filter(~marked)

    def note(self, rows: pl.DataFrame, counts: pl.Series, name: str) -> None:
        for day, count in _per_day(rows, counts):
            self.counts[day][name] += count

    def summaries(self, days: Collection[date | None] | None) -> dict[date | None, LogSummary]:
        """Of these days, or of all. Rows with no day belong to every window."""
        notes = {day: LogSummary(notes=dict(counts)) for day, counts in self.counts.items()}
        summaries = {day: each for day, each in notes.items() if days is None or day in days}
        wanted = {day: each for day, each in self.logged.items() if days is None or day is None or day in days}
        return dict(add(summaries, wanted))


def _per_day(rows: pl.DataFrame, counts: pl.Series) -> list[tuple[date | None, int]]:
    """The totals that are not 0."""
    totals = [(None, int(counts.sum()))]
    if totals[0][1] and c.DAY in rows.columns:
        totals = pl.DataFrame({"day": rows[c.DAY], "count": counts}).group_by("day").sum().rows()
    return [(day, count) for day, count in totals if count]
