"""A candidate whose column, or whose incumbent's, starts in the middle of the window is evaluated from then on.

The pass sets aside the rows that lack its value, as it does any broken rows. Only the whole window shows whether they
all come first, and if so they are counted anew here. A column that stops, or has gaps, stays broken.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ope._base import total
from ope.data.profile import COLUMN_ABSENT, SET_ASIDE, Profile
from ope.errors import Check
from ope.formatting import counted
from ope.summarise import CandidateSummary, Days
from ope.thresholds import ENOUGH_ROWS

NOT_STARTED = "not_started"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EMPTY = ("not_null(", "table_covers(")


def from_their_starts(days: Days) -> Days:
    """The days, with the rows from before each candidate's start counted as such."""
    late = _late_starts(days)

    def recounted(name: str, summary: CandidateSummary) -> CandidateSummary:
        has_early_rows = name in late and False in summary.spans
        return replace(summary, profile=_recounted(summary.profile)) if has_early_rows else summary

    return {
        day: replace(summary, candidates={name: recounted(name, each) for name, each in summary.candidates.items()})
        for day, summary in days.items()
    }


def start_checks(days: Days) -> Iterator[Check]:
    for name, (start, rows) in _late_starts(days).items():
        yield Check(
            check=NOT_STARTED,
            candidate=name,
            kind="support",
            severity="warning",
            observed=rows,
            message=f"The values that it needs start at {_EPOCH + timedelta(seconds=start):%Y-%m-%d %H:%M} UTC, so it "
            f"is evaluated without the {counted(rows, 'row')} before then.",
        )


def _late_starts(days: Days) -> dict[str, tuple[float, int]]:
    """When each started, and how many rows came before. `spans` has the times of rows with a value and without."""
    starts = {}
    for name in sorted({name for summary in days.values() for name in summary.candidates}):
        own = [summary.candidates[name] for summary in days.values() if name in summary.candidates]
        spans = total(each.spans for each in own) or {}
        if len(spans) == 2 and spans[False].high < spans[True].low:
            rows = sum(_recounted(each.profile).counts.get(NOT_STARTED, 0) for each in own if False in each.spans)
            # A few empty rows, on the column's first day, are more likely a fault than a start.
            if rows >= ENOUGH_ROWS or (rows and any(each.spans.keys() == {False} for each in own)):
                starts[name] = spans[True].low, rows
    return starts


def _recounted(profile: Profile) -> Profile:
    counts, set_aside = dict(profile.counts), profile.counts.get(SET_ASIDE, 0)
    others = {rule: each for rule, each in profile.violations.items() if not rule.startswith(_EMPTY)}
    empty = max((each.rows for rule, each in profile.violations.items() if rule not in others), default=0)
    early = empty if others else set_aside  # A whole episode goes with its empty step.
    counts |= {SET_ASIDE: set_aside - early, NOT_STARTED: early + counts.pop(COLUMN_ABSENT, 0)}
    counts = {reason: rows for reason, rows in counts.items() if rows or reason not in (SET_ASIDE, NOT_STARTED)}
    return Profile(counts, others)
