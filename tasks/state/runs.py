"""Which nights were begun and finished, and their verdicts. `ope gate` reads this, so nothing heavy is imported."""

import json
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path

from ope.config.pipeline import Config
from ope.result import Verdict, plain
from ope.tasks.state import storage
from ope.tasks.state.outbox import Outbox
from ope.tasks.state.run_record import Inputs, RunRecord, VerdictRecord, parsed

_VERDICTS = "standings"  # their key in a stored night

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A finished night."""

    finished: datetime
    verdicts: dict[str, VerdictRecord]  # by candidate
    files: Inputs

    @property
    def origin(self) -> str:
        return next((record.origin for record in self.verdicts.values()), "")


class RunStore:
    def __init__(self, config: Config) -> None:
        self.folder, self.outbox = storage.study_folder(config), Outbox(config)
        # Where an attempt leaves its mark if the state folder refuses it. A mark can only close the gate.
        study = sha256(os.fsencode(self.folder.resolve())).hexdigest()[:16]
        self._marks_elsewhere = Path(os.environ.get("TMPDIR") or "/tmp", f"opegate-unfinished-{study}")

    @contextmanager
    def locked(self, day: date) -> Iterator[None]:
        """One run of a study at a time. The lock goes with its process, however that ends."""
        from filelock import FileLock, Timeout

        storage.make_folder(self.folder)
        path, holder = self.folder / "lock", self.folder / "lock-holder"
        if path.is_dir():
            storage.remove(path)
        lock = FileLock(path)
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            _log.warning("Waiting for %s, which holds %s.", (storage.load(holder) or b"another run").decode(), path)
            held = lock.acquire()
        with held:
            where = f"process {os.getpid()} on {socket.gethostname()}, since {datetime.now(UTC):%F %T} UTC"
            storage.save(holder, f"the run for {day} ({where})".encode())
            yield

    def begin(self, day: date) -> None:
        """Mark the day as unfinished, even if this then fails."""
        marker = self.folder / "unfinished" / str(day)
        try:
            storage.make_folder(self.folder)
            storage.make_folder(marker.parent)
            if (spare := self.folder / "spare").is_file() and not marker.exists():
                spare.replace(marker)  # Unlike making a file, this works on a full disk.
            marker.touch()
        except OSError as error:
            self._marks_elsewhere.mkdir(exist_ok=True)
            (self._marks_elsewhere / str(day)).touch()
            raise OSError(f"Cannot write to {marker.parent}: {error.strerror}. Repair that, and run again.") from None

    def finish(self, record: RunRecord) -> None:
        """The night waits in the outbox until MLflow has it."""
        self.outbox.add(record)
        verdicts = {name: record.verdict(name).to_dict() for name in record.result.candidates}
        entry = {"finished": record.finished, _VERDICTS: verdicts, "files": record.input_files}
        storage.save(self.folder / "verdicts" / str(record.date), json.dumps(plain(entry)).encode())
        marker = self.folder / "unfinished" / str(record.date)
        with suppress(OSError):
            marker.replace(self.folder / "spare")
        storage.remove(marker)
        storage.remove(self._marks_elsewhere / str(record.date))
        for kind in ("verdicts", "unfinished"):
            storage.prune(storage.dated(self.folder / kind), spare=record.date)

    def finished(self) -> list[date]:
        return _days(self.folder / "verdicts")

    def unfinished(self) -> list[date]:
        return sorted({*_days(self.folder / "unfinished"), *_days(self._marks_elsewhere)})

    def entry(self, day: date) -> Entry | None:
        """None if the day has none, or it is damaged."""
        try:
            entry = json.loads(storage.load(self.folder / "verdicts" / str(day)) or "")
            verdicts = {name: VerdictRecord.from_dict(each) for name, each in entry[_VERDICTS].items()}
            return Entry(datetime.fromisoformat(entry["finished"]), verdicts, parsed(Inputs, entry["files"]))
        except ValueError:
            return None

    def last_entry(self, until: date = date.max) -> Entry | None:
        days = [day for day in self.finished() if day <= until]
        return self.entry(days[-1]) if days else None

    def finished_at(self, day: date) -> datetime | None:
        entry = self.entry(day)
        return entry.finished if entry else None

    def latest(self) -> date | None:
        """The newest finished day. One that was run before it was over counts only if there is no other."""
        days = self.finished()
        for day in reversed(days):
            entry = self.entry(day)
            if not entry or not any(verdict.provisional for verdict in entry.verdicts.values()):
                return day
        return max(days, default=None)

    def latest_verdicts(self) -> dict[str, Verdict]:
        entry = self.entry(day) if (day := self.latest()) else None
        return {name: record.verdict for name, record in entry.verdicts.items()} if entry else {}

    def is_upgraded(self, day: date) -> bool:
        """Whether the first release, which gave no origin, ran here. Its nights are overwritten as they run again."""
        days = self.finished()
        return any(entry and not entry.origin for entry in map(self.entry, {*days[:1], *days[-1:], day}))

    def supersedes(self, record: RunRecord) -> bool:
        """Whether a later night, or a later attempt at the same one, is recorded."""
        later_attempt = (self.finished_at(record.date) or record.finished) > record.finished
        return later_attempt or (self.latest() or record.date) > record.date


def _days(folder: Path) -> list[date]:
    return [date.fromisoformat(path.name) for path in storage.dated(folder)]
