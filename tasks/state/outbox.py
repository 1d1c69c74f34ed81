"""Finished nights that MLflow does not have yet, each as a file of plain JSON."""

import json
import logging
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Any
from zlib import crc32

from ope.config.pipeline import Config
from ope.formatting import redacted
from ope.result import plain
from ope.tasks.state import storage
from ope.tasks.state.run_record import RunRecord, parsed

FORMAT = 2

_log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, config: Config) -> None:
        self.folder = storage.study_folder(config) / "outbox"

    def add(self, record: RunRecord) -> None:
        night = redacted(plain(record))
        document = {"format": FORMAT, "checksum": _checksum(night), "night": night}
        storage.write(self.folder / f"{_name(record)}.json", json.dumps(document).encode())
        storage.prune(self._paths(), spare=record.date)

    def waiting(self) -> Iterator[RunRecord]:
        """Oldest first. A damaged file is set aside."""
        for path in self._paths():
            try:
                record = parsed(RunRecord, _night(path))
            except (ValueError, TypeError, LookupError, AttributeError):
                aside = path.replace(path.with_name(f"unreadable-{path.name}"))
                _log.warning("%s is damaged; MLflow will lack that night until it is run again.", aside)
            else:
                yield record

    def remove(self, record: RunRecord) -> None:
        for path in self.folder.glob(f"{_name(record)}*"):
            storage.remove(path)

    def _paths(self) -> list[Path]:
        return [path for path in storage.dated(self.folder, "_*") if path.is_file()]


def _name(record: RunRecord) -> str:
    return f"{record.date}_{record.finished.astimezone(UTC):%Y%m%dT%H%M%S%f}"


def _night(path: Path) -> dict[str, Any]:
    if content := storage.load(path):
        _, _, _, members = json.loads(content)
        return {key: _from_format_1(node) for key, node in members.items()}
    document = json.loads(path.read_bytes())
    if (document["format"], document["checksum"]) != (FORMAT, _checksum(document["night"])):
        raise ValueError(f"{path} is not a night in format {FORMAT}.")
    return dict(document["night"])


def _checksum(night: dict[str, Any]) -> str:
    return f"{crc32(json.dumps(night).encode()):08x}"


def _from_format_1(node: Any) -> Any:
    """There, each date and collection was a list that began with the name of its type."""
    match node:
        case ["date" | "datetime", text]:
            return text
        case ["dict", *pairs]:
            return {key: _from_format_1(item) for key, item in pairs}
        case [_, *items]:
            return [_from_format_1(item) for item in items]
    return node
