"""The manifest of a source: for each day, the parts that hold its rows, and the versions of those parts.

It is the key of each stored summary, and it is kept with each verdict, so that the gate can tell whether the same rows
are still there. `ope gate` reads it, so nothing heavy is imported.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from ope.config.lookups import Lookup
from ope.config.source import Source
from ope.tasks.sources import Part, list_parts

FORMAT = 2

RowDigest = tuple[int, str]  # how many rows, and a digest of their cells
PartRows = dict[str, RowDigest | None]  # of one part, by day


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Days are spelled by `day_key`, and parts by `part_name`."""

    format: int = FORMAT
    window: tuple[date, date]  # its first and last day
    span: tuple[date, date]  # the same, with the days around it that its summaries depend on
    since: date  # earlier folders were not looked at
    days: dict[str, dict[str, RowDigest | None]]  # each day's parts; a part that may grow has a digest of those rows
    versions: dict[str, str]  # of every part that was looked at, whatever days it holds
    contents: dict[str, str] = field(default_factory=dict)  # digests of small local files, which outlast a copy
    expendable: list[str] = field(default_factory=list)  # the days that the logs' routine clean-up may delete

    def parts_of(self, days: Iterable[date | None]) -> list[str]:
        return sorted({name for day in days for name in self.days.get(day_key(day), ())})

    def by_part(self) -> dict[str, PartRows]:
        parts = defaultdict[str, PartRows](dict)
        for day, holders in self.days.items():
            for name, rows in holders.items():
                parts[name][day] = rows
        return dict(parts)

    def is_same(self, then: PartRows, now: PartRows) -> bool:
        """Whether a part still holds the rows that it did, apart from those that a clean-up may have taken."""

        def was_cleaned_up(day: str) -> bool:
            before, after = then.get(day), now.get(day)
            has_fewer = day not in now or bool(before and after and after[0] < before[0])
            return day in self.expendable and has_fewer

        def is_unchanged(day: str) -> bool:
            return then.get(day) is not None and then[day] == now.get(day)

        return all(is_unchanged(day) or was_cleaned_up(day) for day in {*then, *now})


def day_key(day: date | None) -> str:
    """Rows that have no day are in every window, under an empty key."""
    return day.isoformat() if day else ""


def part_name(source: Source, part: Part) -> str:
    """From the source's own folder down, which is the same in a copy of the project and in another checkout."""
    above = re.split(r"[*?\[]", source.path)[0].rstrip("/").rpartition("/")[0]
    return part.name.removeprefix(f"{above}/")


def listed(source: Source, timezone: str, since: date) -> list[Part]:
    """The source's parts. A lookup with no time serves every day alike, so its folders give its parts no day."""
    parts = list_parts(source, timezone, None if since == date.min else since)
    return [replace(part, day=None) for part in parts] if isinstance(source, Lookup) and not source.time else parts


def migrated(stored: Any) -> Any:
    """A manifest's plain form, in today's format. Raises `ValueError` for a format that is unknown here.

    Format 1 listed a window's parts without their days, and its digests of rows cannot be worked out again. So its
    parts are put under the window's last day, or under an expendable one, and any change to them counts.
    """
    if not isinstance(stored, dict) or stored.get("format") == FORMAT:
        return stored
    if "format" in stored or not {"days", "since", "versions", "contents"} <= stored.keys():
        raise ValueError(f"It is not a manifest in format 1 or {FORMAT}.")
    first, last = stored["days"] or (day_key(date.min), day_key(date.max))
    expiring, long_ago = set(stored.get("expiring", ())), day_key(date.min)
    return {
        "window": (first, last),
        "span": (first, stored.get("settled") or last),
        "since": stored["since"],
        "days": {last: dict.fromkeys(stored["versions"].keys() - expiring), long_ago: dict.fromkeys(expiring)},
        "versions": stored["versions"],
        "contents": {name: content for name, content in stored["contents"].items() if content},
        "expendable": [long_ago],
    }
