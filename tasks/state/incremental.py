"""Bringing a window's summaries up to date, reading only what has changed.

A day is stored with the versions of the parts that it came from. New parts are read once, both to learn their days
and to be added to those days. A day whose other parts differ from the stored ones is summarised again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from typing import Literal

from ope._base import add
from ope.aggregates.samples import Sample
from ope.config.lookups import Lookup
from ope.config.pipeline import Config
from ope.data.profile import PENDING
from ope.errors import ConfigError, Finding, InputError, ServiceError
from ope.summarise import DaySummary
from ope.tasks.candidates.fingerprint import Opened, changed_opened
from ope.tasks.scan.batches import Job, parts_add_up, reach
from ope.tasks.scan.calendar import end_of
from ope.tasks.scan.earlier_ids import earlier_days, id_samples, with_earlier_ids
from ope.tasks.scan.misdated import with_misdated
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.sources import Part
from ope.tasks.state.days_seen import remember_days
from ope.tasks.state.fingerprints import digest
from ope.tasks.state.window import WindowPlan, WindowSummary, candidate_versions, reach_ahead

Pass = Callable[[Config, Sequence[Job], Sequence[str]], Iterable[Scan]]


def here(config: Config, jobs: Sequence[Job], candidates: Sequence[str]) -> Iterable[Scan]:
    return (summarise(config, job, candidates) for job in jobs)


@dataclass(frozen=True)
class Stored:
    inputs: str  # a digest of the parts
    user: str | Literal[False] | None  # the column, which the config need not name
    fingerprints: dict[str, str]  # of the candidates that it holds
    day: DaySummary
    opened: frozenset[Opened]  # what users' functions read while the window was scored
    types: frozenset[tuple[str, str]]  # of the columns that they were given


def summarise_window(plan: WindowPlan, run: Pass = here) -> WindowSummary:
    """Faults in the logs are part of the summary, since the night must record them."""
    if plan.faults:
        return _unreadable(plan, plan.faults)
    try:
        window = _update(plan, run)
    except ConfigError:
        raise
    except InputError as error:
        return _unreadable(plan, error.findings)
    for name, version in candidate_versions(plan.config).items():
        if version != plan.candidate_versions[name]:
            raise ServiceError(f"The candidate {name!r} changed while it was being evaluated; run again.")
    if plan.cache.folder:
        remember_days(plan.config, plan.last, window.days_with_rows)
    if not window.scan.unreadable:  # Any day may hold some of an unreadable part's rows.
        _store(window)
    logs = window.plan.listings[None]
    strays = logs.strays(plan.days[0], plan.last)
    scan = with_earlier_ids(window.scan, _earlier_ids(window))
    return replace(window, scan=with_misdated(plan.study, scan, logs.parts, strays))


def _earlier_ids(window: WindowSummary) -> list[Sample]:
    """A sample of the ids of each day before the window. A day is read once, unless its parts change."""
    plan, logs = window.plan, window.plan.listings[None]
    days = earlier_days(plan.study, window.scan, plan.days[0])
    if not days:
        return []
    parts = {day: logs.before_the_window(day) for day in days}
    keys = {day: digest([day, [(part.name, part.version) for part in parts[day]]]) for day in days}
    stored: dict[str, Sample | None] = plan.cache.get("ids") or {}
    if unread := [day for day in days if keys[day] not in stored]:
        samples = id_samples(plan.study, list(dict.fromkeys(part for day in unread for part in parts[day])), unread)
        stored = {keys[day]: samples.get(day) if day in unread else stored[keys[day]] for day in days}
        plan.cache.put("ids", stored)
    return [sample for day in days if (sample := stored[keys[day]])]


def _unreadable(plan: WindowPlan, findings: Iterable[Finding]) -> WindowSummary:
    return WindowSummary(plan, Scan(unreadable={finding.message: finding for finding in findings}))


def _update(plan: WindowPlan, run: Pass) -> WindowSummary:
    config, logs = plan.study, plan.listings[None]
    new = [part for part in logs.unknown if logs.filed_inside(part)] if parts_add_up(config) else []
    jobs = [Job(new, plan.days if plan.timed else None, now=plan.now)] if new else []
    fresh = _merged(run(config, jobs, list(config.candidates)) if jobs else ())
    listings = {**plan.listings, None: logs.knowing(new, fresh.part_days, fresh.unreadable)}
    plan = replace(plan, listings={key: listing.scanned() for key, listing in listings.items()})

    skipped = set(new)
    cached, wanting = _from_cache(plan, skipped)
    summaries, scans, days_read = dict(cached.days), [fresh], {*fresh.days}
    for candidates, days in wanting.items():
        groups = [[day] for day in days] if config.dask and not parts_add_up(config) else [days]
        again = _merged(run(config, [job_for(plan, group, skipped) for group in groups], candidates))
        for day in days:
            read = again.days.get(day, DaySummary())
            summaries[day] = summaries[day] + DaySummary(candidates=read.candidates) if day in summaries else read
        scans.append(replace(again, days={}))
        days_read.update(days)

    # A lookup's faults are left to the policies that use it.
    faults = [Scan(unreadable=each.faults()) for each in plan.listings.values() if not isinstance(each.source, Lookup)]
    scan = _merged([replace(cached, days=summaries), *scans, *faults])
    if not scan.has_one_schema:  # Only a single pass over all the window's parts settles on types that suit them all.
        scan = _merged([summarise(config, job_for(plan, [*plan.days, None])), *faults])
        days_read = {*scan.days}
    in_order = {day: scan.days[day] for day in [*plan.days, None] if day in scan.days}
    return WindowSummary(plan, replace(scan, days=in_order), frozenset(days_read))


def _from_cache(plan: WindowPlan, skipped: Collection[Part]) -> tuple[Scan, dict[tuple[str, ...], list[date | None]]]:
    """The stored summaries that still hold, and the days that must be read, by the candidates that they lack."""
    user, scans, wanting = plan.study.logs.user, [], defaultdict(list)
    changed = cache(lambda opened: changed_opened(plan.config, opened))
    for day in [*plan.days, None]:
        stored, inputs, fingerprints = plan.cache.get(day), plan.fingerprint([day], skipped), plan.candidates_on(day)
        if stored and (stored.inputs, stored.user) == (inputs, user) and not changed(stored.opened):
            stale = tuple(name for name in fingerprints if stored.fingerprints.get(name) != fingerprints[name])
            kept = {name: each for name, each in stored.day.candidates.items() if name in fingerprints.keys() - stale}
            scans.append(Scan({day: replace(stored.day, candidates=kept)}, opened=stored.opened, types=stored.types))
            if stale:
                wanting[stale].append(day)
        elif any(part not in skipped for part in plan.parts(None, [day])):
            wanting[tuple(fingerprints)].append(day)
    return _merged(scans), wanting


def job_for(plan: WindowPlan, days: Sequence[date | None], skipped: Collection[Part] = ()) -> Job:
    """What must be read for these days, less the `skipped` parts."""
    parts = [part for part in plan.parts(None, days) if part not in skipped]
    events, back, ahead = {}, timedelta(reach(plan.config)), timedelta(reach_ahead(plan.config))
    for name in (name for name, reward in plan.config.rewards.items() if reward.events):
        # The nearest events beyond reach tell how long a silence lasted, and that the stream got that far.
        listing, beyond = plan.listings[name], set[date | None]()
        heard = listing.days
        for day in filter(None, days):
            beyond.add(max((each for each in heard if each < day - back), default=None))
            beyond.add(min((each for each in heard if each > day + ahead), default=None))
        events[name] = listing.holding({*plan.needed(name, days), *beyond, None})
    return Job(parts, [day for day in days if day] if plan.timed else None, events, plan.now)


def _merged(scans: Iterable[Scan]) -> Scan:
    whole = Scan()
    for scan in scans:
        whole = Scan(
            add(whole.days, scan.days),
            whole.part_days | scan.part_days,
            whole.unreadable | scan.unreadable,
            whole.broken | scan.broken,
            whole.opened | scan.opened,
            whole.types | scan.types,
        )
    return whole


def _store(window: WindowSummary) -> None:
    plan, scan = window.plan, window.scan
    for day, summary in scan.days.items():
        if day in window.days_read and _final(plan, day, summary):
            sound = {name: each for name, each in plan.candidates_on(day).items() if name not in scan.broken}
            plan.cache.put(
                day, Stored(plan.fingerprint([day]), plan.study.logs.user, sound, summary, scan.opened, scan.types)
            )
    plan.cache.put("index", {key: listing.index for key, listing in plan.listings.items()})


def _final(plan: WindowPlan, day: date | None, summary: DaySummary) -> bool:
    """Whether the passing of time alone cannot change the day's summary."""
    waits = [reward.events.window for reward in plan.config.rewards.values() if reward.events]
    closed = not waits or not day or end_of(plan.config.window, day) + max(waits) <= plan.now
    return closed and not summary.logged.profile.counts.get(PENDING)
