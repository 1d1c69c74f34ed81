"""Whether reward events found their decisions. A join that fails looks just like a reward that never happens."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from itertools import groupby

from ope.aggregates.logs import LogSummary
from ope.config.rewards import Reward
from ope.data.profile import PENDING
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.scan.reward_events import LATE, MATCHED, ORPHANED, note

_SURELY_SOME = 10  # where so many matches are due, none is no chance
_REMEDY = "Check that both streams spell the keys alike and keep the same clock, and that the window is long enough."


def join_checks(rewards: Mapping[str, Reward], days: Days) -> Iterator[Check]:
    every = [day.logged for day in days.values()]
    with_decisions = {when: day.logged for when, day in days.items() if when and day.logged.rows}
    for name, reward in rewards.items():
        if not reward.events or not with_decisions:
            continue
        matched, allowed = _count(every, name, MATCHED, PENDING), reward.events.max_unmatched
        # The stream may cover more days than the logs do. That is no fault, provided that some events do match.
        late, orphaned = (
            _count(with_decisions.values() if matched else every, name, fate) for fate in (LATE, ORPHANED)
        )
        events = matched + late + orphaned
        allow = f" If that share is normal, raise rewards.{name}.events.max_unmatched."
        check = Check(
            check="unmatched_events",
            column=name,
            kind="watch",
            severity="hold",
            observed=(late + orphaned) / max(events, 1),
            high=allowed if matched else 0,
            message=f"Of {events:,} {name} events, {matched:,} match a decision: {late:,} are late and {orphaned:,} "
            "are orphaned.",
            remedy=_REMEDY + (allow if matched else ""),
        )
        yield check
        for first, last, lost in _days_without_a_match(with_decisions, name) if matched else ():
            if lost * (1 - allowed) >= _SURELY_SOME:
                message = f"None of the {lost:,} {name} events from {first} to {last} matches a decision."
                yield replace(check, observed=1, high=0, message=message, remedy=_REMEDY)


def _count(days: Iterable[LogSummary], reward: str, *fates: str) -> int:
    return sum(logged.notes.get(note(fate, reward), 0) for logged in days for fate in fates)


def _days_without_a_match(days: Mapping[date, LogSummary], reward: str) -> Iterator[tuple[date, date, int]]:
    """Each run's first and last day, and its late and orphaned events."""
    for matched, group in groupby(sorted(days), lambda day: _count([days[day]], reward, MATCHED, PENDING) > 0):
        if not matched:
            run = list(group)
            yield run[0], run[-1], _count((days[day] for day in run), reward, LATE, ORPHANED)
