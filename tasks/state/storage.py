"""Files that are either whole or absent, whatever happens while they are written or afterwards."""

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from zlib import crc32

from ope.config.pipeline import Config

FORMAT = 1  # files in any other format count as absent, so a new one needs a migration of verdicts and the outbox
DRAFT = ".writing"


def study_folder(config: Config) -> Path:
    """Studies that share a state folder keep apart by name."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", config.name)[:40]
    return Path(config.state, "studies", f"{readable}-{sha256(config.name.encode()).hexdigest()[:8]}")


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT)  # writers hold the study's lock, so one name serves and nothing piles up
    try:
        with draft.open("wb") as file:
            file.writelines((_header(content), b"\n", content))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def load(path: Path) -> bytes | None:
    """None if the file is absent, damaged or in another format."""
    try:
        header, _, content = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    return content if header == _header(content) else None


def _header(content: bytes) -> bytes:
    return f"opegate {FORMAT} {len(content)} {crc32(content):08x}".encode()
