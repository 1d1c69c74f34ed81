"""Which logs a verdict was reached on, so that the gate can tell that they have changed. Mostly a listing is enough."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ope.config.pipeline import Config
from ope.config.source import Source
from ope.errors import ConfigError, InputError, ServiceError
from ope.formatting import one_line
from ope.tasks.scan.calendar import today
from ope.tasks.sources import Part, list_parts
from ope.tasks.sources.files import file_version
from ope.tasks.state.days_seen import days_seen
from ope.tasks.state.fingerprints import digest
from ope.tasks.state.run_record import InputFiles, Inputs
from ope.tasks.state.runs import RunStore
from ope.tasks.state.storage import MOST_HASHED_BYTES

if TYPE_CHECKING:
    from ope.tasks.state.file_index import Listing
    from ope.tasks.state.window import WindowPlan

_EXPIRING_DAYS = 2  # A verdict is asked for on the next day or two.
_THIS_MACHINE = re.compile(r"^/|:///|://(localhost|127\.0\.0\.1|\[::1\])")


def logs_origin(config: Config) -> str:
    """Where the logs are, in words that differ between production and a laptop that runs the same config."""
    sources = [config.logs, *(reward.events for reward in config.rewards.values() if reward.events)]
    places = list(dict.fromkeys(_place(source, config.folder) for source in sources))
    origin = one_line(" and ".join(places))[:2000]
    if not any(_THIS_MACHINE.search(word) for place in places for word in place.split(" at ")):
        return origin
    # A container gets a new host name each time it is made, so the state folder's last night knows better.
    earlier = entry.origin if (entry := RunStore(config).last_entry()) else ""
    return earlier if earlier.rpartition(" on ")[0] == origin else f"{origin} on {socket.gethostname()}"


def _place(source: Source, folder: str) -> str:
    if source.table:
        return f"{source.table} at {one_line(os.environ.get(source.url_env, '')).partition('?')[0]}"
    if source.path.startswith("s3://") and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
        return f"{source.path} at {one_line(endpoint)}"
    if source.path.startswith(f"{folder}/"):  # The config may have been reached by a link, or through "..".
        return os.path.normpath(Path(folder).resolve() / source.path.removeprefix(f"{folder}/"))
    return source.path


def input_files(plan: WindowPlan) -> Inputs:
    inputs, days = {}, (plan.days[0], plan.last) if plan.timed else None
    previous = entry.files if (entry := RunStore(plan.config).last_entry(plan.last)) else {}
    expiring, near = _expiring_days(plan), plan.inputs(plan.days)
    for key, listing in plan.listings.items():
        if listing.parts:
            source = listing.source
            strays = listing.strays(plan.days[0], plan.last)
            parts = listing.holding({*plan.days, None})
            # Folders in another time zone hold rows of the day after their own.
            later = {part for part, held in listing.held() if _all_after(held, plan.last)}
            parts += [
                each for each in listing.parts if (_filed(each, days) and each not in later) or each.name in strays
            ]
            open_parts = _growing(plan, listing)
            growing = open_parts.intersection(near[key]).difference(parts)
            since = min([listing.first, *(part.day for part in listing.parts if part.day)])
            inside = {_name(source, part): part for part in (*parts, *near[key]) if part not in growing}
            # Rows from before the window only tell where its own begin, so a clean-up may take them.
            may_go = expiring | {day for day in listing.days if day < plan.days[0]}
            going = (_name(source, part) for part, held in listing.held() if held and held <= may_go)
            inputs[key or ""] = InputFiles(
                days=days,
                since=since,
                versions={name: part.version for name, part in inside.items()},
                contents=_contents(inside, previous.get(key or "")),
                others=[_fingerprint(source, part) for part in listing.parts if _name(source, part) not in inside],
                expiring=[name for name in going if name in inside],
                window_digest=plan.window_digests.get(key),
                settled=plan.settled if days else None,
                growing=sorted(_name(source, part) for part in growing),
                row_digests=_row_digests(plan, key, open_parts.intersection(parts), since),
            )
    return inputs


def _all_after(held: Collection[date | None], last: date) -> bool:
    return bool(held) and all(day and day > last for day in held)


def _row_digests(plan: WindowPlan, key: str | None, parts: Collection[Part], since: date) -> dict[str, str | None]:
    """Of the settled rows in each part that runs on past the window. A part that has changed meanwhile gets None."""
    listing = replace(plan.listings[key], parts=list(parts))
    source, is_needed = listing.source, plan.config.watch.bind_files and key not in plan.window_digests
    if not (is_needed and source.time and listing.is_little_local_text):
        return {}
    return {_name(source, part): _row_digest(source, listing.timezone, part, since, plan.settled) for part in parts}


def _row_digest(source: Source, timezone: str, part: Part, first: date, last: date) -> str | None:
    return _listing(source, timezone, [part], (first, last)).window_digest(first, last)


def _growing(plan: WindowPlan, listing: Listing) -> set[Part]:
    """The parts that hold a day that is not over, or are filed under one. A wrong clock's far future is no such day."""
    current = today(plan.config.window, plan.now)
    open_days = {current, *(day for day in listing.days if current < day <= listing.last)}
    return {*listing.holding(open_days), *(part for part in listing.parts if part.day and part.day >= current)}


def _expiring_days(plan: WindowPlan) -> set[date]:
    """If the day before the logs' oldest was once there, the next ones will go while this verdict is current."""
    logs = plan.listings.get(None)
    oldest = min(logs.logged_days, default=None) if logs else None
    if not oldest or oldest - timedelta(1) not in days_seen(plan.config):
        return set()
    soon = (oldest + timedelta(ahead) for ahead in range(_EXPIRING_DAYS))
    return {day for day in soon if day < plan.last}


def changed_file(config: Config, inputs: Inputs) -> str | None:
    """What has happened to the first part that differs. Raises `ServiceError` if a source is out of reach."""
    unreachable = None
    for key, was in inputs.items():
        if source := config.rewards[key].events if key else config.logs:
            try:
                if change := _change(source, config.window.timezone, was):
                    return change
            except (ServiceError, ConfigError) as error:  # Credentials or a driver may be missing here.
                unreachable = ServiceError(str(error))
    if unreachable:
        raise unreachable
    return None


def _change(source: Source, timezone: str, was: InputFiles) -> str | None:
    try:
        listed = list_parts(source, timezone, since=was.since)
    except ConfigError:
        raise
    except InputError:
        listed = []
    parts = {_name(source, part): part for part in listed}
    if gone := [name for name in was.versions if name not in parts and name not in was.expiring]:
        return f"{gone[0]} has gone"

    def is_as_it_was(name: str) -> bool:
        part, rows = parts[name], was.row_digests.get(name)
        if part.version == was.versions[name] or _has_content(part, was.contents.get(name)):
            return True
        return bool(rows) and _row_digest(source, timezone, part, was.since, _span(was)[1]) == rows

    changed = next((name for name in was.versions if name in parts and not is_as_it_was(name)), None)
    if changed and not _same_rows(source, timezone, listed, was):
        if was.window_digest and len(listed) > 1:
            return f"{changed} or a file beside it has changed"
        is_certain = was.contents.get(changed) or was.window_digest or not _is_local_file(parts[changed])
        return f"{changed} has changed" if is_certain else f"{changed} may have changed"
    outside = [part for name, part in parts.items() if name not in was.versions]
    for part in _late(source, timezone, outside, was) if source.time else outside:
        if _filed(part, was.days):
            return f"{_name(source, part)} has arrived"
        if source.time:
            return f"{_name(source, part)} has brought rows of the window"
    return None


def _late(source: Source, timezone: str, outside: Sequence[Part], was: InputFiles) -> list[Part]:
    """The new or changed parts with rows that a new run would count. A half-written one goes by its folder."""
    seen, since = {*was.others}, was.since
    new = [part for part in outside if (part.day or since) >= since and _fingerprint(source, part) not in seen]
    if source.table:  # A database's day holds no other day's rows.
        new = [part for part in new if not part.day or _filed(part, _span(was))]
    if not new:
        return []
    listing = _listing(source, timezone, new, _span(was)).scanned()
    first, last = was.days or _span(was)
    strays, days_of, late = listing.strays(first, last), dict(listing.held()), []
    for part in new:
        held = days_of.get(part, ())
        is_inside = _filed(part, was.days) and not _all_after(held, last)
        until = last if _name(source, part) in was.growing else listing.last
        if is_inside or part.name in strays or any(not day or first <= day <= until for day in held):
            late.append(part)
    return late


def _has_content(part: Part, content: str | None) -> bool:
    return bool(content) and part.size <= MOST_HASHED_BYTES and _content(part) == content


def _same_rows(source: Source, timezone: str, parts: list[Part], was: InputFiles) -> bool:
    """Whether parts that grow still hold just the same rows of the window."""
    if not was.window_digest:
        return False
    listing = _listing(source, timezone, parts, _span(was))
    return listing.window_digest(listing.first, listing.last) == was.window_digest


def _listing(source: Source, timezone: str, parts: list[Part], span: tuple[date, date]) -> Listing:
    from ope.tasks.state.file_index import Listing  # Polars comes with it, and is slow to import.

    return Listing(source, timezone, *span, parts=parts, folders=[])


def _span(was: InputFiles) -> tuple[date, date]:
    """The days whose rows the verdict is bound to."""
    first, last = was.days or (date.min, date.max)
    return first, was.settled or last


def _is_local_file(part: Part) -> bool:
    """Only these have versions that a copy or a `touch` changes."""
    return part.origin == "file" and not part.remote


def _filed(part: Part, days: tuple[date, date] | None) -> bool:
    return not days or bool(part.day and days[0] <= part.day <= days[1])


def _name(source: Source, part: Part) -> str:
    """From the logs' own folder down, which is the same in a copy of the project and in another checkout."""
    above = re.split(r"[*?\[]", source.path)[0].rstrip("/").rpartition("/")[0]
    return part.name.removeprefix(f"{above}/")


def _fingerprint(source: Source, part: Part) -> str:
    return digest([_name(source, part), part.version])


def _contents(parts: Mapping[str, Part], previous: InputFiles | None) -> dict[str, str | None]:
    if sum(part.size for part in parts.values()) > MOST_HASHED_BYTES or not all(map(_is_local_file, parts.values())):
        return {}
    known = {(name, previous.versions[name]): each for name, each in previous.contents.items()} if previous else {}
    return {name: known.get((name, part.version)) or _content(part) for name, part in parts.items()}


def _content(part: Part) -> str | None:
    """None unless the file is still as it was listed."""
    with suppress(OSError), Path(part.name).open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return content if file_version(os.fstat(file.fileno())) == part.version else None
    return None
