"""The local files behind a verdict, so that the gate can tell that they have changed. Mostly a listing is enough."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ope.config.pipeline import Config
from ope.config.source import Source
from ope.errors import InputError
from ope.tasks.sources import Part, list_parts
from ope.tasks.sources.listing import file_version
from ope.tasks.state.fingerprints import digest, relative
from ope.tasks.state.runs import RunStore

if TYPE_CHECKING:
    from ope.tasks.state.incremental import LogWindow

MOST_HASHED_BYTES = 256 * 2**20  # of one source's files in a window


def bound_files(window: LogWindow) -> dict[str, Any]:
    """By source ("" for the logs, else the reward).

    The window's files have `versions` and, if they are small, `contents`. The `others` held none of its `days`, and
    folders from before `since` were not looked at.
    """
    config, bound, store = window.config, {}, RunStore(window.config)
    days = [str(window.days[0]), str(window.last)] if window.timed else None
    earlier = [day for day in store.finished() if day <= window.last]
    previous = entry.files if earlier and (entry := store.entry(earlier[-1])) else {}
    for key, listing in window.listings.items():
        if listing.parts and all(part.origin == "file" and not part.remote for part in listing.parts):
            parts = [*listing.holding({*window.days, None}), *(part for part in listing.parts if _filed(part, days))]
            inside = {relative(config, part.name): part for part in parts}
            bound[key or ""] = {
                "days": days,
                "versions": {name: part.version for name, part in inside.items()},
                "contents": _contents(inside, previous.get(key or "", {})),
                "since": str(min([listing.first, *(part.day for part in listing.parts if part.day)])),
                "others": [_mark(config, part) for part in listing.parts if relative(config, part.name) not in inside],
            }
    return bound


def changed_file(config: Config, bound: Mapping[str, Any]) -> str | None:
    """What has happened to the first file that differs."""
    for key, was in bound.items():
        source = config.rewards[key].events if key else config.logs
        try:
            parts = {relative(config, part.name): part for part in list_parts(source)} if source else {}
        except InputError:
            parts = {}
        for name, version in was["versions"].items():
            if name not in parts:
                return f"{name} has gone"
            if parts[name].version != version:
                if not (content := was.get("contents", {}).get(name)):
                    return f"{name} may have changed"
                if parts[name].size > MOST_HASHED_BYTES or _content(parts[name]) != content:
                    return f"{name} has changed"
        outside = [part for name, part in parts.items() if name not in was["versions"]]
        if arrived := next((part for part in outside if _filed(part, was["days"])), None):
            return f"{relative(config, arrived.name)} has arrived"
        if source and source.time and (late := _late(config, source, outside, was)):
            return f"{relative(config, late[0].name)} has brought rows of the window"
    return None


def _late(config: Config, source: Source, outside: Sequence[Part], was: Mapping[str, Any]) -> list[Part]:
    """The new or changed parts whose times fall in the window. One that is still being written shows no times."""
    seen, since = {*was.get("others", ())}, was.get("since", "")
    new = [part for part in outside if str(part.day or since) >= since and _mark(config, part) not in seen]
    if not new:
        return []
    from ope.tasks.state.file_index import Listing  # and so Polars

    first, last = map(date.fromisoformat, was["days"])
    listing = Listing(source, config.window.timezone, first, last, parts=new, folders=[])
    listing.scan()
    return listing.holding({day for day in listing.days if first <= day <= last})


def _filed(part: Part, days: list[str] | None) -> bool:
    return not days or bool(part.day and days[0] <= str(part.day) <= days[1])


def _mark(config: Config, part: Part) -> str:
    return digest([relative(config, part.name), part.version])


def _contents(parts: Mapping[str, Part], previous: Mapping[str, Any]) -> dict[str, str | None]:
    if sum(part.size for part in parts.values()) > MOST_HASHED_BYTES:
        return {}
    known = {(name, previous["versions"][name]): content for name, content in previous.get("contents", {}).items()}
    return {name: known.get((name, part.version)) or _content(part) for name, part in parts.items()}


def _content(part: Part) -> str | None:
    """None unless the file is still as it was listed."""
    with suppress(OSError), Path(part.name).open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return content if file_version(os.fstat(file.fileno())) == part.version else None
    return None
