"""Which nights were begun and finished, and their verdicts. `ope gate` reads this, so nothing heavy is imported."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from ope.config.pipeline import Config
from ope.tasks.state import storage
from ope.tasks.state.run_record import RunRecord

KEPT_NIGHTS = 400


@dataclass(frozen=True)
class Entry:
    """A finished night."""

    finished: str
    standings: dict[str, dict[str, Any]]  # by candidate; see `Night.standing`
    files: dict[str, Any]  # see `bound_files`


class RunStore:
    def __init__(self, config: Config) -> None:
        self.folder = storage.study_folder(config)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One run of a study at a time. The lock goes with its process, however that ends."""
        from filelock import FileLock

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            yield

    def begin(self, day: date) -> None:
        marker = self.folder / "unfinished" / str(day)
        marker.parent.mkdir(parents=True, exist_ok=True)
        try:
            (self.folder / "spare").replace(marker)  # unlike making a file, this works on a full disk
        except FileNotFoundError:
            marker.touch()

    def finish(self, night: RunRecord, bound_files: Mapping[str, Any]) -> None:
        """The night waits in the outbox until MLflow has it."""
        from ope.tasks.state.codec import encode

        order = f"{night.finished.astimezone(UTC):%Y%m%dT%H%M%S%f}"
        storage.save(self.folder / "outbox" / f"{night.date}_{order}", encode(night))
        standings = {name: json.loads(night.standing(name)) for name in night.result["candidates"]}
        entry = Entry(night.finished.isoformat(), standings, dict(bound_files))
        storage.save(self.folder / "verdicts" / str(night.date), json.dumps(vars(entry)).encode())
        with suppress(FileNotFoundError):
            (self.folder / "unfinished" / str(night.date)).replace(self.folder / "spare")
        for kind in ("verdicts", "unfinished", "outbox"):
            for path in self._paths(kind)[:-KEPT_NIGHTS]:
                if not path.name.startswith(str(night.date)):
                    path.unlink()

    def finished(self) -> list[date]:
        return [date.fromisoformat(path.name) for path in self._paths("verdicts")]

    def unfinished(self) -> list[date]:
        return [date.fromisoformat(path.name) for path in self._paths("unfinished")]

    def entry(self, day: date) -> Entry | None:
        content = storage.load(self.folder / "verdicts" / str(day))
        return Entry(**json.loads(content)) if content else None

    def finished_at(self, day: date) -> datetime | None:
        entry = self.entry(day)
        return datetime.fromisoformat(entry.finished) if entry else None

    def latest_verdicts(self) -> dict[str, str]:
        entry = self.entry(days[-1]) if (days := self.finished()) else None
        return {name: standing["verdict"] for name, standing in entry.standings.items()} if entry else {}

    def undelivered(self) -> Iterator[RunRecord]:
        """Oldest first. A night leaves the outbox once the next is asked for, so one that fails stays."""
        from ope.tasks.state.codec import Outdated, decode

        for path in self._paths("outbox"):
            night = None
            with suppress(Outdated):
                night = decode(content) if (content := storage.load(path)) else None
            if night:
                yield night
                path.unlink()
            else:
                aside = path.replace(path.with_name(f"unreadable-{path.name}"))
                print(
                    f"warning: {aside} is damaged; MLflow will lack that night until it is run again.", file=sys.stderr
                )

    def in_outbox(self, day: date) -> int:
        """How many attempts at the day wait there."""
        return sum(path.name.startswith(str(day)) for path in self._paths("outbox"))

    def _paths(self, kind: str) -> list[Path]:
        return sorted((self.folder / kind).glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*"))
