"""Bringing a window's summaries up to date, reading only what has changed.

A day is stored with the versions of the parts that it came from. New parts are read once, both to learn their days
and to be added to those days. A day whose other parts differ from the stored ones is summarised again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta

from ope._base import add
from ope.config.pipeline import Config
from ope.errors import ConfigError, InputError, ServiceError
from ope.summarise import DaySummary
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.scan.batches import Job, parts_add_up, reach
from ope.tasks.scan.calendar import end_of, window_days
from ope.tasks.scan.reward_events import PENDING
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.sources import Part
from ope.tasks.sources.duplicates import copies
from ope.tasks.state.cache import SummaryCache
from ope.tasks.state.file_index import SPARE_DAYS, Listing
from ope.tasks.state.fingerprints import digest, summary_fingerprint
from ope.tasks.state.storage import study_folder

Pass = Callable[[Config, Sequence[Job], Sequence[str]], Iterable[Scan]]


def here(config: Config, jobs: Sequence[Job], candidates: Sequence[str]) -> Iterable[Scan]:
    return (summarise(config, job, candidates) for job in jobs)


@dataclass(frozen=True)
class Stored:
    inputs: str = ""  # a digest of the parts
    versions: dict[str, str] = field(default_factory=dict)  # of the candidates that it holds
    day: DaySummary = field(default_factory=DaySummary)


class LogWindow:
    """One night's view of the logs: `pull` lists them, and `summarise` fills in `reading`."""

    def __init__(self, config: Config, last: date, now: datetime, keep: bool = True) -> None:
        self.config, self.last, self.now, self.days = config, last, now, window_days(config, last)
        self.versions = {name: candidate_fingerprint(config, name) for name in config.candidates}
        self.cache = SummaryCache(study_folder(config) / "days" if keep else None, summary_fingerprint(config))
        self.listings: dict[str | None, Listing] = {}  # the logs under None, and events under their reward
        self.reading, self.days_read = Scan(), set[date | None]()

    def pull(self) -> None:
        config, known, margin = self.config, self.cache.get("index") or {}, timedelta(reach(self.config))
        sources = {None: config.logs} | {name: reward.events for name, reward in config.rewards.items()}
        span = config.window.timezone, self.days[0] - margin, self.last + margin
        try:
            self.listings = {key: Listing.of(each, *span, known.get(key, {})) for key, each in sources.items() if each}
        except InputError as error:
            self._refuse(error)

    def summarise(self, run: Pass = here) -> None:
        self.reading = Scan() if self.listings else self.reading
        try:
            if self.listings:
                self._update(run)
        except InputError as error:
            self._refuse(error)

    @property
    def timed(self) -> bool:
        """If not, the whole source is the window, and its rows are under the day None."""
        return bool(self.config.logs.time) or any(listing.folders for listing in self.listings.values())

    def inputs(self, days: Iterable[date | None]) -> dict[str | None, list[Part]]:
        """The parts that these days' summaries depend on, by source."""
        steps = range(-reach(self.config), reach(self.config) + 1)
        near = {day and day + timedelta(step) for day in days for step in steps}
        return {key: listing.holding(near) for key, listing in self.listings.items()}

    def fingerprint(self, days: Iterable[date | None], without: Collection[str] = ()) -> str:
        inputs = self.inputs(days).values()
        return digest([[(part.name, part.version) for part in parts if part.name not in without] for parts in inputs])

    def keep_only_recent(self, newest: date) -> None:
        backs = range(self.config.window.days + SPARE_DAYS)
        self.cache.keep_only(
            ["index", "extents", "suite", None, *(last - timedelta(n) for last in (self.last, newest) for n in backs)]
        )

    def _refuse(self, error: InputError) -> None:
        if isinstance(error, ConfigError):
            raise error
        self.reading = Scan(unreadable={finding.message: finding for finding in error.findings})

    def _update(self, run: Pass) -> None:
        logs, names = self.listings[None], list(self.versions)
        new = [part for part in logs.unknown if logs.filed_inside(part)] if parts_add_up(self.config) else []
        fresh = self._read(run, [Job(new, self.days if self.timed else None, now=self.now)] if new else [], names)
        for listing in self.listings.values():
            listing.learn(new if listing is logs else (), fresh.part_days, fresh.unreadable)
            listing.scan()
            self.reading.unreadable.update(listing.faults())
        self.reading.unreadable.update(copies(self.config.logs, logs.holding({*self.days, None})))
        skipped = {part.name for part in new}

        stored, wanting = dict[date | None, Stored](), defaultdict[tuple[str, ...], list[date | None]](list)
        for day in [*self.days, None]:
            found = self.cache.get(day)
            if found and found.inputs == self.fingerprint([day], skipped):
                current = [name for name in names if found.versions.get(name) == self.versions[name]]
                kept = {name: each for name, each in found.day.candidates.items() if name in current}
                stored[day] = replace(found, day=replace(found.day, candidates=kept))
                if len(current) < len(names):
                    wanting[tuple(name for name in names if name not in current)].append(day)
            elif any(part.name not in skipped for part in self.inputs([day])[None]):
                wanting[tuple(names)].append(day)

        summaries = {day: found.day for day, found in stored.items()}
        for wanted, days in wanting.items():
            groups = [[day] for day in days] if self.config.dask and not parts_add_up(self.config) else [days]
            again = self._read(run, [self._job(group, skipped) for group in groups], wanted)
            for day in days:
                found = again.days.get(day, DaySummary())
                summaries[day] = summaries[day] + DaySummary(candidates=found.candidates) if day in stored else found
                self.days_read.add(day)
        self.days_read.update(fresh.days)
        summaries = add(summaries, fresh.days)
        self.reading.days.update({day: summaries[day] for day in [*self.days, None] if day in summaries})
        self._store()

    def _job(self, days: Sequence[date | None], skipped: Collection[str]) -> Job:
        inputs = self.inputs(days)
        parts = [part for part in inputs.pop(None) if part.name not in skipped]
        events = {}
        for name, near in inputs.items():
            listing = self.listings[name]  # its newest events tell how far the stream has got
            events[str(name)] = sorted({*near, *listing.holding([*listing.days[-1:], None])}, key=lambda p: p.name)
        return Job(parts, [day for day in days if day] if self.timed else None, events, self.now)

    def _read(self, run: Pass, jobs: Sequence[Job], candidates: Sequence[str]) -> Scan:
        whole = Scan()
        for reading in run(self.config, jobs, candidates) if jobs else ():
            whole.days.update({day: add(whole.days.get(day), found) for day, found in reading.days.items()})
            whole.part_days.update(reading.part_days)
            whole.unreadable.update(reading.unreadable)
            self.reading.broken.update(reading.broken)
        self.reading.unreadable.update(whole.unreadable)
        return whole

    def _store(self) -> None:
        if changed := [name for name, was in self.versions.items() if candidate_fingerprint(self.config, name) != was]:
            self.versions = {name: candidate_fingerprint(self.config, name) for name in self.versions}
            raise ServiceError(f"The candidate {changed[0]!r} changed while it was being evaluated; run again.")
        if self.reading.unreadable:  # any day may hold some of an unreadable part's rows
            return
        sound = {name: version for name, version in self.versions.items() if name not in self.reading.broken}
        for day, found in self.reading.days.items():
            if day in self.days_read and self._final(day, found):
                self.cache.put(day, Stored(self.fingerprint([day]), sound, found))
        self.cache.put("index", {key: listing.index for key, listing in self.listings.items()})

    def _final(self, day: date | None, found: DaySummary) -> bool:
        """Whether the passing of time alone cannot change the day's summary."""
        waits = [reward.events.window for reward in self.config.rewards.values() if reward.events]
        closed = not waits or not day or end_of(self.config, day) + max(waits) <= self.now
        return closed and not found.logged.profile.counts.get(PENDING)
