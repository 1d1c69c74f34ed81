"""One night's view of the logs, before and after they are read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Self

from ope._base import once
from ope.config.lookups import Lookup
from ope.config.pipeline import Config
from ope.config.source import Source
from ope.errors import ConfigError, Finding, InputError
from ope.tasks.candidates.fingerprint import CandidateVersion, candidate_version, sources
from ope.tasks.scan.batches import reach
from ope.tasks.scan.calendar import end_of, last_complete_day, window_days
from ope.tasks.scan.summarise import Scan
from ope.tasks.scan.users import with_user_of_window
from ope.tasks.sources import Part
from ope.tasks.state.cache import SummaryCache
from ope.tasks.state.file_index import SPARE_DAYS, Index, Listing
from ope.tasks.state.fingerprints import digest, summary_fingerprint
from ope.tasks.state.manifest import Manifest, part_name
from ope.tasks.state.storage import study_folder


@dataclass(frozen=True)
class WindowPlan:
    """What there is to read for the window that ends on `last`. It holds names and versions, and no rows."""

    config: Config  # as it was loaded
    study: Config  # the same, with what the logs' columns add to it
    last: date
    now: datetime
    cache: SummaryCache
    candidate_versions: Mapping[str, CandidateVersion]
    listings: Mapping[str | None, Listing] = field(default_factory=dict)  # keyed as `sources` are
    faults: tuple[Finding, ...] = ()  # why there are no listings

    @once
    def days(self) -> list[date]:
        return window_days(self.config.window, self.last)

    @property
    def window(self) -> tuple[date, date]:
        return self.days[0], self.last

    @once
    def manifests(self) -> dict[str | None, Manifest]:
        return {key: listing.manifest(self.window, listing.last) for key, listing in self.listings.items()}

    @property
    def timed(self) -> bool:
        """If not, the whole source is the window, and its rows are under the day None."""
        return bool(self.config.logs.time) or any(listing.folders for listing in self.listings.values())

    @property
    def settled(self) -> date:
        """The last day that the window depends on and that is over, or else the window's own last."""
        reached = self.last + timedelta(reach_ahead(self.config))
        return max(self.last, min(reached, last_complete_day(self.config.window, self.now)))

    def is_over(self, day: date) -> bool:
        return end_of(self.config.window, day) <= self.now

    def needed(self, key: str | None, days: Iterable[date | None]) -> set[date | None]:
        """The days of that source whose rows these days' summaries depend on. A lookup's rows never grow too old."""
        steps = range(-reach(self.config), reach_ahead(self.config) + 1)
        near = {day and day + timedelta(step) for day in days for step in steps}
        listing = self.listings[key]
        if isinstance(listing.source, Lookup):
            last = max(filter(None, near), default=date.min)
            return {None, *(day for day in listing.days if day <= last)}
        return near

    def fingerprint(self, days: Collection[date | None], without: Collection[Part] = ()) -> str:
        """Of what the manifests say of these days' inputs, leaving out some parts of the logs."""
        left_out = {(None, part_name(self.config.logs, part)) for part in without}
        versions = []
        for key, manifest in self.manifests.items():
            names = manifest.parts_of(self.needed(key, days))
            versions.append([(name, manifest.versions[name]) for name in names if (key, name) not in left_out])
        return digest(versions)

    def parts(self, key: str | None, days: Iterable[date | None]) -> list[Part]:
        return self.listings[key].holding(self.needed(key, days))

    def candidates_on(self, day: date | None) -> dict[str, str]:
        """The fingerprint of each candidate, as far as it bears on that day's summary."""
        if not day:
            return {name: version.fingerprint for name, version in self.candidate_versions.items()}
        start = end_of(self.config.window, day - timedelta(reach(self.config) + 1))
        end = end_of(self.config.window, day + timedelta(reach_ahead(self.config)))
        return {name: version.between(start, end) for name, version in self.candidate_versions.items()}

    def with_row_digests(self) -> Self:
        """With what the gate needs to tell that a part has only grown."""
        if not (self.cache.folder and self.config.watch.bind_files):
            return self
        listings = {key: each.with_row_digests(each.growing(self.settled)) for key, each in self.listings.items()}
        return replace(self, listings=listings)

    def keep_only_recent(self, newest: date) -> None:
        backs = range(self.config.window.days + SPARE_DAYS)
        recent = [last - timedelta(back) for last in (self.last, newest) for back in backs]
        self.cache.keep_only(["index", "extents", "ids", "suite", None, *recent])


@dataclass(frozen=True)
class WindowSummary:
    plan: WindowPlan  # whose listings now know the days of every part
    scan: Scan
    days_read: frozenset[date | None] = frozenset()  # the others came from the cache

    @property
    def days_with_rows(self) -> list[date]:
        return [day for day, summary in self.scan.days.items() if day and summary.logged.rows]


def plan_window(config: Config, last: date, now: datetime, keep: bool = True) -> WindowPlan:
    """List the logs. Without `keep`, no summary is taken from the state folder or left there."""
    cache = SummaryCache(study_folder(config) / "days" if keep else None, summary_fingerprint(config))
    plan = WindowPlan(config, config, last, now, cache, candidate_versions(config))
    known = cache.get("index") or {}
    try:
        listings = {key: _listing(plan, source, known.get(key, {})) for key, source in sources(config).items()}
    except ConfigError:
        raise
    except InputError as error:
        return replace(plan, faults=error.findings)
    study = with_user_of_window(config, listings[None].parts, plan.days)
    # A table's digests are taken before its rows are read, so that a row which arrives meanwhile voids the verdict.
    return replace(plan, study=study, listings=listings).with_row_digests()


def _listing(plan: WindowPlan, source: Source, known: Index) -> Listing:
    config = plan.config
    zone, last = config.window.timezone, plan.last + timedelta(reach_ahead(config))
    if not isinstance(source, Lookup):
        return Listing.of(source, zone, plan.days[0] - timedelta(reach(config)), last, known)
    try:
        return Listing.of(source, zone, date.min, last, known)
    except ConfigError:
        raise
    except InputError:  # Only the policies that use it are broken, and loading them says why.
        return Listing(source, zone, date.min, last, parts=[], folders=[])


def reach_ahead(config: Config) -> int:
    """How many later days a day's summary depends on. Of repeats the earliest counts, so ids reach only back."""
    return reach(config) - (config.logs.id_days if config.logs.id else 0)


def candidate_versions(config: Config) -> dict[str, CandidateVersion]:
    return {name: candidate_version(config, name) for name in config.candidates}
