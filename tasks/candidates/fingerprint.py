"""What a candidate is, as a digest. `ope gate` needs this quickly, so nothing heavy is imported."""

import marshal
from collections.abc import Iterable
from dataclasses import fields
from hashlib import file_digest, sha256
from pathlib import Path

from ope.config.candidates import Candidate
from ope.config.source import Source
from ope.config.study import Study
from ope.errors import InputError
from ope.tasks.candidates.mlflow_model import local_folder, pinned
from ope.tasks.candidates.modules import source_files
from ope.tasks.sources import list_parts

_UNKNOWN = "unreadable"  # matches no verdict that was reached with the candidate in hand


def candidate_fingerprint(study: Study, name: str) -> str:
    """Changes whenever the candidate's settings or content do, and is the same on every machine."""
    return _digest_of([_settings(study, study.candidates[name]), marginals_fingerprint(study)])


def marginals_fingerprint(study: Study) -> str | None:
    """Of the tables that stand in for logged propensities. The logs' own summaries depend on them too."""
    marginals = study.marginals
    return _digest_of([_table(marginals.table), _settings(study, marginals.logger)]) if marginals else None


def _digest_of(settings: list[object]) -> str:
    return sha256(repr(settings).encode()).hexdigest()[:16]


def _settings(study: Study, candidate: Candidate) -> list[object]:
    """Those that are not at their defaults, with contents in place of paths."""
    settings = {f.name: value for f in fields(candidate) if (value := getattr(candidate, f.name)) != f.default}
    if candidate.table:
        settings["table"] = _table(candidate.table)
    if isinstance(function := candidate.function, str):
        settings["function"] = function.rpartition(":")[2], _contents(source_files(function, study.folder))
    elif function:
        settings["function"] = marshal.dumps(function.__code__) if hasattr(function, "__code__") else repr(function)
    if candidate.model:
        settings["model"] = _model(study, candidate.model)
    if candidate.files:
        settings["files"] = _contents(Path(study.folder, file) for file in candidate.files)
    return [*sorted(settings.items())]


def _table(path: str) -> list[object]:
    try:
        parts = list_parts(Source(path=path))
    except InputError:
        return [_UNKNOWN]
    return [(part.version if part.remote else _digest(Path(part.name)), *part.partition) for part in parts]


def _model(study: Study, uri: str) -> object:
    if folder := local_folder(study, uri):
        return _contents([folder])
    try:
        return pinned(study, uri)
    except Exception:  # whatever the registry's trouble, loading the model reports it
        return _UNKNOWN


def _contents(paths: Iterable[Path]) -> list[str]:
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [_digest(file) for file in files if not file.is_dir() and "__pycache__" not in file.parts]


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if path.suffix == ".py":  # a checkout on Windows ends its lines differently
                return sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
            return file_digest(file, "sha256").hexdigest()
    except OSError:
        return _UNKNOWN
