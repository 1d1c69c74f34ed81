"""The local files behind a verdict, so that the gate can tell from a listing alone that they have changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ope.errors import InputError
from ope.settings.config import Config
from ope.tasks.sources import Part, list_parts
from ope.tasks.state.versions import relative

if TYPE_CHECKING:
    from ope.tasks.incremental import Window


def bound_files(window: Window) -> dict[str, Any]:
    """By source ("" for the logs, else the reward): the files' versions, and the days whose folders must not grow."""
    days = [str(window.days[0]), str(window.last)] if window.timed else None
    bound = {}
    for key, listing in window.listings.items():
        if listing.parts and all(part.origin == "file" and not part.remote for part in listing.parts):
            parts = [*listing.holding({*window.days, None}), *(part for part in listing.parts if _filed(part, days))]
            bound[key or ""] = {"days": days, "versions": {relative(window.config, p.name): p.version for p in parts}}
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
            if name not in parts or parts[name].version != version:
                return f"{name} has {'changed' if name in parts else 'gone'}"
        for name, part in parts.items():
            if name not in was["versions"] and _filed(part, was["days"]):
                return f"{name} has arrived"
    return None


def _filed(part: Part, days: list[str] | None) -> bool:
    return not days or bool(part.day and days[0] <= str(part.day) <= days[1])
