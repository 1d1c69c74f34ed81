"""The versions of policies and of users' functions. `ope gate` needs them quickly, so nothing heavy is imported."""

import marshal
import os
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, fields
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from ope.config.candidates import Candidate
from ope.config.source import Source
from ope.config.study import Study
from ope.errors import ConfigError, Finding, InputError, ServiceError
from ope.formatting import redact
from ope.tasks.candidates.mlflow_model import local_folder
from ope.tasks.sources import list_parts
from ope.tasks.user_code.modules import recorder, source_files
from ope.tasks.user_code.opened import UNREADABLE, content_digest, matching
from ope.tasks.user_code.registry import Version, current_identity, databases, in_use, versions

PRODUCTION = ""  # stands for it where candidates are named, since no candidate can have this name

_FUNCTION_KEYS = ("function", "sampler", "prepare")  # the keys, in any section, that name a user's function

Opened = tuple[str, str, str]  # a candidate's name, a path or model that its function read, and its digest


@dataclass(frozen=True)
class CandidateVersion:
    """Changes whenever the candidate, production or the incumbent does, and is the same on every machine."""

    recipe: str  # a digest of all but the versions of retrained models
    retrainings: tuple[list[Version], ...]  # those versions, of the candidate and of the incumbent
    model: str | None  # the URI of its version in a registry, the newest if it is retrained

    @property
    def fingerprint(self) -> str:
        """It ends with the model's URI, so a verdict names the version that it is bound to."""
        digest = _digest([self.recipe, self.retrainings]) if self.retrainings else self.recipe
        return f"{digest} {self.model}" if self.model else digest

    def between(self, start: datetime, end: datetime) -> str:
        """Of what scores the rows between these times, which a version that is trained later leaves as it was."""
        return _digest([self.recipe, *(in_use(in_turn, start, end) for in_turn in self.retrainings)])


def candidate_version(study: Study, name: str) -> CandidateVersion:
    candidate, incumbent = study.candidates[name], study.gate.incumbent
    settings = _settings(study, candidate)
    parts: list[object] = [settings, production_fingerprint(study)]
    if incumbent:
        parts.append((incumbent, _settings(study, study.candidates[incumbent])))
    policies = [study.candidates[each] for each in (name, incumbent) if each]
    retrainings = tuple(_versions(study, policy) for policy in policies if policy.retrained)
    model = settings.get("model", "")
    if candidate.retrained:
        model = redact(retrainings[0][-1].uri) if retrainings[0] else ""
    return CandidateVersion(_digest(parts), retrainings, model if model.startswith(("models:/", "runs:/")) else None)


def candidate_fingerprint(study: Study, name: str) -> str:
    return candidate_version(study, name).fingerprint


def pinned_model(fingerprint: str | None) -> str | None:
    return (fingerprint or "").partition(" ")[2] or None


def production_fingerprint(study: Study) -> str | None:
    """Of whatever stands in for logged propensities, or audits them. The logs' own summaries depend on it too."""
    parts: list[object] = [_settings(study, study.production)] if study.production else []
    if study.marginals:
        parts += [_table(study.marginals.table), _settings(study, study.marginals.logger)]
    # Canaries wrote some of the logs.
    parts += [(name, _settings(study, study.candidates[name])) for name in study.canaries | study.sampled_canaries]
    return _digest(parts) if parts else None


def preparation_versions(study: Study) -> list[object]:
    """Of the functions that prepare the sources' rows. Every summary and every verdict depends on them."""
    functions = [function for source in sources(study).values() for function in _functions(source).values()]
    return [_digest(_function_version(study, function)) for function in functions]


def files_opened(study: Study) -> frozenset[Opened]:
    """What the study's functions have read in this process. Only running them can tell, so a night records it."""
    # Every candidate's verdict depends on these.
    shared = {*study.canaries, *study.sampled_canaries, study.gate.incumbent}
    owners: list[tuple[str, Candidate | Source | None]] = [
        *((PRODUCTION if name in shared else name, candidate) for name, candidate in study.candidates.items()),
        *((PRODUCTION, section) for section in (study.production, *sources(study).values())),
    ]
    # MLflow's own files change with each night that is delivered, and a function's models are bound by their versions.
    ignored = {file.resolve() for file in databases(study) if file}
    return frozenset(
        (owner, path, digest)
        for owner, section in owners
        if section
        for function in _functions(section).values()
        if isinstance(function, str)
        for path, digest in recorder(function, study.folder).files().items()
        if Path(study.folder, path).resolve() not in ignored
    )


def sources(study: Study) -> dict[str | None, Source]:
    """All that a night reads rows from: the logs under None, events under their reward's name, and lookups."""
    by_key: dict[str | None, Source] = {None: study.logs}
    by_key |= {name: reward.events for name, reward in study.rewards.items() if reward.events}
    return by_key | {f"lookups.{name}": lookup for name, lookup in study.lookups.items()}


def changed_opened(study: Study, opened: Iterable[Opened]) -> str | None:
    """The first of these paths or models that is no longer what it was."""

    def digest_now(path: str) -> str:
        if path.startswith("models:/"):
            return current_identity(study, path) or UNREADABLE
        return content_digest(_anchored(study.folder, path))

    digests = sorted({(path, digest) for _, path, digest in opened})
    return next((path for path, was in digests if digest_now(path) != was), None)


def require_files(folder: str, candidate: Candidate) -> None:
    """A misspelled entry would leave the real file free to change under a verdict."""
    if absent := [path for path in candidate.files if not matching(_anchored(folder, path))]:
        message = f"files names {absent[0]!r}, which matches no file."
        raise InputError(Finding("candidate_files", message, "Give a file, folder or glob, relative to the config."))


def given_settings(section: Any) -> dict[str, Any]:
    """Those that are not at their defaults, so that a key that a later release adds changes no digest."""
    defaults = {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(section)}
    return {key: getattr(section, key) for key in sorted(defaults) if getattr(section, key) != defaults[key]}


def _settings(study: Study, policy: Candidate) -> dict[str, Any]:
    """With contents in place of paths."""
    settings = given_settings(policy)
    if policy.table:
        settings["table"] = _table(policy.table)
    settings |= {key: _function_version(study, function) for key, function in _functions(policy).items()}
    if policy.model and not policy.retrained:
        settings |= _model(study, policy)
    if policy.files:
        settings["files"] = [content_digest(_anchored(study.folder, path)) for path in policy.files]
    return settings


def _functions(section: Candidate | Source) -> dict[str, Any]:
    return {key: value for key, value in given_settings(section).items() if key in _FUNCTION_KEYS}


def _function_version(study: Study, function: str | Callable[..., Any]) -> object:
    if isinstance(function, str):
        modules = [content_digest(str(file)) for file in source_files(function, study.folder)]
        return function.rpartition(":")[2], modules
    return marshal.dumps(function.__code__) if hasattr(function, "__code__") else repr(function)


def _table(path: str) -> list[object]:
    try:
        parts = list_parts(Source(path=path))
    except InputError:
        return [UNREADABLE]
    return [
        (part.version if part.remote else content_digest(part.name), part.partition, part.deleted) for part in parts
    ]


def _model(study: Study, policy: Candidate) -> dict[str, object]:
    uri = str(policy.model)
    if not policy.is_registered:
        folder = local_folder(study.folder, uri)
        return {"model": content_digest(str(folder)) if folder else redact(uri), "made": None}
    if not (found := _versions(study, policy)):
        return {"model": UNREADABLE, "made": None}
    settings: dict[str, object] = {"model": redact(found[0].uri), "made": found[0].created}
    return settings | {"trained_until": found[0].trained_until} if policy.is_dated_by_registry else settings


def _versions(study: Study, policy: Candidate) -> list[Version]:
    try:
        return versions(study, policy)
    except ConfigError:
        raise
    except (ServiceError, InputError):  # Whatever the registry's trouble, loading the model reports it.
        return []


def _anchored(folder: str, path: str) -> str:
    return os.path.join(folder, os.path.expanduser(path))  # noqa: PTH111, PTH118 (a Path drops a final dot)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]
