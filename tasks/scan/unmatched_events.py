"""Whether reward events found their decisions. A join that fails looks just like a reward that never happens."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from itertools import groupby
from math import ceil

from scipy.special import ndtri

from ope._base import total
from ope.aggregates.logs import LogSummary
from ope.config.events import Events
from ope.config.rewards import Reward
from ope.config.study import Study
from ope.data.profile import EVALUATED, PENDING
from ope.errors import Check
from ope.formatting import counted, percent
from ope.inference.support import CONTRADICTION
from ope.summarise import Days
from ope.tasks.scan.reward_events import EARLY, LATE, MATCHED, ORPHANED, note
from ope.thresholds import SURELY_SOME

_MISSED = [EARLY, LATE, ORPHANED]
_PROVEN = float(-ndtri(CONTRADICTION / 2))  # standard errors
_MATTERS = 0.25  # Unevenly missing events hold if they could move the lift this share of the way to its limit.
_REMEDY = "Check that both streams spell the keys alike and keep the same clock, and that the window is long enough."


def join_checks(study: Study, days: Days) -> Iterator[Check]:
    counts = total(day.logged.profile.counts for day in days.values()) or {}
    if counts.get(PENDING):
        for check in settling_checks(study):
            yield check if counts.get(EVALUATED) else replace(check, severity="invalid")
    for name, reward in study.rewards.items():
        if reward.events:
            yield from _unmatched_checks(name, reward.events, days)
            yield from _uneven_checks(study, name, reward, days)


def settling_checks(study: Study) -> Iterator[Check]:
    """Whether a night's oldest day is still waiting for its events when that night runs."""
    for name, reward in study.rewards.items():
        wait = reward.events.window / timedelta(days=1) if reward.events else 0
        if wait >= 1 and wait > study.window.days - 1:
            yield Check(
                check="unsettled_window",
                column=name,
                kind="support",
                severity="warning",
                observed=wait,
                high=study.window.days - 1,
                message=f"No day of a night's window is settled: a decision waits {counted(round(wait, 1), 'day')} "
                f"for its {name} events, and window.days is {study.window.days}.",
                remedy=f"Set window.days = {ceil(wait) + study.window.days} to evaluate {study.window.days} settled "
                f"days each night, or shorten rewards.{name}.events.window.",
            )


def _unmatched_checks(name: str, events: Events, days: Days) -> Iterator[Check]:
    every = [day.logged for day in days.values()]
    with_decisions = {when: day.logged for when, day in days.items() if when and day.logged.rows}
    if not with_decisions:
        return
    matched = _count(every, name, MATCHED, PENDING)
    # The stream may cover more days than the logs do. That is no fault, provided that some events do match.
    counts = {fate: _count(with_decisions.values() if matched else every, name, fate) for fate in _MISSED}
    # A window that opens some time after the decision is meant to leave out the events on either side of it.
    faults = [ORPHANED] if matched and events.after > timedelta(0) else _MISSED
    heard = matched + sum(counts.values())
    allow = f" If that share is normal, raise rewards.{name}.events.max_unmatched."
    check = Check(
        check="unmatched_events",
        column=name,
        kind="watch",
        severity="hold",
        observed=sum(counts[fate] for fate in faults) / max(heard, 1),
        high=events.max_unmatched if matched else 0,
        message=f"Of {heard:,} {name} events, {matched:,} match a decision: {counts[EARLY]:,} are early, "
        f"{counts[LATE]:,} are late and {counts[ORPHANED]:,} are orphaned.",
        remedy=_REMEDY + (allow if matched else ""),
    )
    yield check
    for run in _days_without_a_match(with_decisions, name) if matched else ():
        lost = _count((with_decisions[day] for day in run), name, *faults)
        if lost * (1 - events.max_unmatched) >= SURELY_SOME:
            message = f"None of the {lost:,} {name} events from {run[0]} to {run[-1]} matches a decision."
            yield replace(check, observed=1, high=0, message=message, remedy=_REMEDY)


def _count(days: Iterable[LogSummary], reward: str, *fates: str) -> int:
    return sum(logged.notes.get(note(fate, reward), 0) for logged in days for fate in fates)


def _days_without_a_match(days: Mapping[date, LogSummary], reward: str) -> Iterator[list[date]]:
    """Each run of such days."""
    runs = groupby(sorted(days), lambda day: _count([days[day]], reward, MATCHED, PENDING) > 0)
    return (list(run) for has_matches, run in runs if not has_matches)


def _uneven_checks(study: Study, name: str, reward: Reward, days: Days) -> Iterator[Check]:
    """For each candidate whose missed events are proven uneven, by enough to matter to its verdict."""
    assert reward.events
    observed = total(day.logged.rewards.get(name) for day in days.values())
    if observed is None:
        return
    logged_value = float(reward.metric.value(**observed.means))
    margin = abs(reward.allowed_loss(logged_value) / logged_value) if logged_value else 0
    has_limit = reward.at_most is not None or reward.at_least is not None
    for candidate in study.candidates:
        summaries = (day.candidates[candidate] for day in days.values() if candidate in day.candidates)
        sums = total(summary.events.get(name) for summary in summaries)
        if not sums or not (imbalance := sums.imbalance()):
            continue
        # The lift on production says nothing of how near a candidate is to an incumbent, a baseline or a fixed limit.
        is_against_production = not (has_limit or study.gate.incumbent or study.gate.baseline)
        distance = abs(abs(sums.relative_lift) - margin) if is_against_production else 0
        if abs(imbalance.excess) >= _MATTERS * distance:
            yield Check(
                check="uneven_events",
                column=name,
                candidate=candidate,
                kind="watch",
                severity="hold" if study.has_a_say(name) and reward.events.max_unmatched < 1 else "warning",
                observed=imbalance.errors,
                high=_PROVEN,
                message=f"{percent(imbalance.missed_share)} of the {name} events that follow {candidate}'s actions are "
                f"early, late or orphaned, against {percent(imbalance.logged_missed_share)} for production's. That "
                f"alone could move its lift in {name} by {percent(abs(imbalance.excess))}.",
                remedy=f'If some decisions are stamped after their events, set rewards.{name}.events.after = "-1m" or '
                "so. If some actions' events are slower, lengthen its window; if their keys differ, mend those. "
                "If the metric is meant to leave these events out, set its max_unmatched = 1.",
            )
