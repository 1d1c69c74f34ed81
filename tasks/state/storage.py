"""Files that are either whole or absent, whatever happens while they are written or afterwards."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from hashlib import sha256
from pathlib import Path
from zlib import crc32

from ope.config.pipeline import Config

FORMAT = 1  # files in any other format count as absent, so a new one needs a migration of the verdicts
DRAFT = ".writing"
KEPT_NIGHTS = 400
MOST_HASHED_BYTES = 256 * 2**20  # of one source's files in a window


def study_folder(config: Config) -> Path:
    """Studies that share a state folder keep apart by name."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", config.name)[:40]
    return Path(config.state, "studies", f"{readable}-{sha256(config.name.encode()).hexdigest()[:8]}")


def write(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    draft = path.with_name(DRAFT)  # Writers hold the study's lock, so one name serves and nothing piles up.
    try:
        if draft.is_dir():
            remove(draft)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.is_dir():
            remove(path)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def save(path: Path, content: bytes) -> None:
    """Under a line that gives the format and a checksum."""
    write(path, _header(content) + b"\n" + content)


def load(path: Path) -> bytes | None:
    """None if the file is absent, damaged or in another format."""
    if not path.is_file():
        return None
    header, _, content = path.read_bytes().partition(b"\n")
    return content if header == _header(content) else None


def make_folder(folder: Path) -> None:
    """A stray file that bears its name is moved aside."""
    if os.path.lexists(folder) and not folder.is_dir():
        folder.replace(folder.with_name(f"stray-{folder.name}"))
    folder.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def dated(folder: Path, ending: str = "") -> list[Path]:
    """The entries that are named for a day, in order. Strays, such as an editor's copies, are passed over."""
    return sorted(path for path in folder.glob(f"????-??-??{ending}") if _is_day(path.name[:10]))


def prune(paths: Sequence[Path], spare: date) -> None:
    """Of the dated entries, keep the newest and those of the day that was just run."""
    for path in paths[:-KEPT_NIGHTS]:
        if not path.name.startswith(str(spare)):
            remove(path)


def _is_day(text: str) -> bool:
    try:
        return str(date.fromisoformat(text)) == text
    except ValueError:
        return False


def _header(content: bytes) -> bytes:
    return f"opegate {FORMAT} {len(content)} {crc32(content):08x}".encode()
