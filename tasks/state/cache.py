"""What has been worked out from the logs. All of it can be worked out again, so a damaged file is merely absent."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ope.tasks.state import codec, storage


@dataclass(frozen=True)
class SummaryCache:
    """Values by name, each valid only for the same version of the settings."""

    folder: Path | None  # if None, nothing is kept
    version: str

    def get(self, name: object) -> Any:
        if self.folder and (content := storage.load(self.folder / str(name))):
            version, _, content = content.partition(b"\n")
            with suppress(codec.Outdated):
                return codec.decode(content) if version == self.version.encode() else None
        return None

    def put(self, name: object, value: Any) -> None:
        if self.folder:
            storage.save(self.folder / str(name), f"{self.version}\n".encode() + codec.encode(value))

    def keep_only(self, names: Collection[object]) -> None:
        kept = set(map(str, names))
        for path in self.folder.glob("*") if self.folder else ():
            if path.name not in kept:
                storage.remove(path)
