"""Binding a verdict to its logs: where they are, their manifests, and whether those still hold at the gate."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ope.config.lookups import Lookup
from ope.config.pipeline import Config
from ope.config.source import Source
from ope.errors import ConfigError, InputError, ServiceError
from ope.formatting import one_line
from ope.tasks.candidates.fingerprint import sources
from ope.tasks.sources import Part
from ope.tasks.sources.files import file_version
from ope.tasks.state.days_seen import days_seen
from ope.tasks.state.manifest import Manifest, PartRows, day_key, listed, part_name
from ope.tasks.state.run_record import Inputs
from ope.tasks.state.runs import RunStore
from ope.tasks.state.storage import MOST_HASHED_BYTES

if TYPE_CHECKING:
    from ope.tasks.state.window import WindowPlan

_EXPIRING_DAYS = 2  # A verdict is asked for on the next day or two.
_THIS_MACHINE = re.compile(r"^/|:///|://(localhost|127\.0\.0\.1|\[::1\])")


def logs_origin(config: Config) -> str:
    """Where the logs are, in words that differ between production and a laptop that runs the same config."""
    logs = [source for source in sources(config).values() if not isinstance(source, Lookup)]
    places = list(dict.fromkeys(_place(source, config.folder) for source in logs))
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
    """The manifests that a verdict is bound to. They stop at the last day that is over, as later days still grow."""
    previous = entry.files if (entry := RunStore(plan.config).last_entry(plan.last)) else {}
    expiring, inputs = _expiring_days(plan), {}
    for key, listing in plan.with_row_digests().listings.items():
        manifest = listing.manifest(plan.window, plan.settled)
        # Rows from before the window only tell where its own begin, so a clean-up may take them too.
        expendable = expiring | {day for day in listing.days if listing.first <= day < plan.days[0]}
        parts = {part_name(listing.source, part): part for part in listing.parts}
        inputs[key or ""] = replace(
            manifest,
            contents=_contents({name: parts[name] for name in manifest.by_part()}, previous.get(key or "")),
            expendable=[] if isinstance(listing.source, Lookup) else sorted(map(day_key, expendable)),
        )
    return inputs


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
    for key, source in sources(config).items():
        if manifest := inputs.get(key or ""):
            try:
                if change := _change(source, config.window.timezone, manifest):
                    return change
            except (ServiceError, ConfigError) as error:  # Credentials or a driver may be missing here.
                unreachable = ServiceError(str(error))
    if unreachable:
        raise unreachable
    return None


def _change(source: Source, timezone: str, was: Manifest) -> str | None:
    """Each part must hold the rows that it did. It is read only if neither its version nor its bytes show that."""
    try:
        every = listed(source, timezone, was.since)
    except ConfigError:
        raise
    except InputError:
        every = []
    parts, then = {part_name(source, part): part for part in every}, was.by_part()
    for name, rows in then.items():
        if name not in parts and not was.is_same(rows, {}):
            return f"{name} has gone"
    touched = {
        name: part for name, part in parts.items() if _may_count(source, part, was) and not _is_intact(name, part, was)
    }
    for name, part in touched.items():
        if name in then and not any(then[name].values()):  # It was not expected to grow, so its rows have no digest.
            is_certain = name in was.contents or not part.is_local_file
            return f"{name} has changed" if is_certain else f"{name} may have changed"
    grown = [part for name, part in touched.items() if name in then]
    now = _rows_now(source, timezone, every, touched.values(), grown, was) if touched else {}
    for name in touched:
        if not was.is_same(then.get(name, {}), now.get(name, {})):
            return f"{name} has changed" if name in then else f"{name} has brought rows of the window"
    return None


def _may_count(source: Source, part: Part, was: Manifest) -> bool:
    """A row's time outranks its folder, so a file that is filed under a later day may yet hold late rows."""
    if not part.day:
        return True
    if source.time and part.origin != "sql":
        return part.day >= was.since
    return was.span[0] <= part.day <= was.span[1]


def _is_intact(name: str, part: Part, was: Manifest) -> bool:
    if part.version == was.versions.get(name):
        return True
    return name in was.contents and part.size <= MOST_HASHED_BYTES and _content(part) == was.contents[name]


def _rows_now(
    source: Source, timezone: str, every: Sequence[Part], parts: Iterable[Part], grown: Sequence[Part], was: Manifest
) -> dict[str, PartRows]:
    """What a new manifest would say of these parts."""
    from ope.tasks.state.file_index import Listing  # Polars comes with it, and is slow to import.

    folders = sorted({part.day for part in every if part.day})
    listing = Listing(source, timezone, *was.span, parts=list(parts), folders=folders)
    return listing.scanned().with_row_digests(grown).manifest(was.window, was.span[1]).by_part()


def _contents(parts: Mapping[str, Part], previous: Manifest | None) -> dict[str, str]:
    """Only local files need these, since only their versions change with a copy or a `touch`."""
    are_small = sum(part.size for part in parts.values()) <= MOST_HASHED_BYTES
    if not are_small or not all(part.is_local_file for part in parts.values()):
        return {}
    known = {(name, previous.versions[name]): each for name, each in previous.contents.items()} if previous else {}
    contents = {name: known.get((name, part.version)) or _content(part) for name, part in parts.items()}
    return {name: content for name, content in contents.items() if content}


def _content(part: Part) -> str | None:
    """None unless the file is still as it was listed."""
    with suppress(OSError), Path(part.name).open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return content if file_version(os.fstat(file.fileno())) == part.version else None
    return None
