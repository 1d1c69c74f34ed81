"""What a candidate is, as a digest. `ope gate` needs this quickly, so nothing heavy is imported."""

from hashlib import file_digest, sha256
from pathlib import Path

from ope.settings.study import Study


def candidate_version(study: Study, name: str) -> str:
    """Changes whenever the candidate's settings or content do, and is the same on every machine."""
    settings = dict(vars(study.candidates[name]))
    if table := settings["table"]:
        try:
            with Path(table).open("rb") as file:
                settings["table"] = file_digest(file, "sha256").hexdigest()
        except OSError:
            settings["table"] = "unreadable"
    return sha256(repr(sorted(settings.items())).encode()).hexdigest()[:16]
