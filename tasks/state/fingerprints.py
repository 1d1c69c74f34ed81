"""Digests of settings.

Each takes every setting but those named here, so that a new one is safe by default. Settings at their defaults are left
out, so that a release which adds one voids no verdict.
"""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from fnmatch import fnmatchcase
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from ope import errors
from ope.config.pipeline import Config
from ope.formatting import redact
from ope.tasks.candidates.fingerprint import given_settings, preparation_versions, production_fingerprint

Key = tuple[str, ...]

_HOME = os.path.expanduser("~")  # noqa: PTH111 (pathlib raises for a user with no home)
_OPERATION = ("folder", "state", "dask", "mlflow", "schedule", "alerts", "gate.max_age_days", "watch.bind_files")
_POLICIES = ("candidates", "production", "marginals.logger")  # have digests of their own, with contents for paths
_AFTER_SUMMARISING = (
    *("name", "gate", "watch", "window.days", "logs.max_bad_fraction"),
    *("rewards.*.margin", "rewards.*.goal", "rewards.*.at_most", "rewards.*.at_least"),
    *("rewards.*.events.max_unmatched", "models.propensity.may_launch"),
)


def digest(value: Any) -> str:
    return sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def text_digest(path: str | None) -> str | None:
    """Of a text file, whatever line ends its checkout gave it."""
    try:
        return digest(Path(path).read_bytes().splitlines()) if path else None
    except OSError:
        return "unreadable"


def library_versions() -> str:
    """Of the libraries whose hashes and random numbers go into a summary. Others' summaries cannot be added to it."""
    from importlib.metadata import version

    return ", ".join(f"{name} {version(name)}" for name in ("opegate", "polars", "numpy", "scikit-learn"))


@cache
def _own_code() -> str:
    """A digest of opegate's modules, since installs from different commits may share a version number."""
    folders = Path(errors.__file__).parent, Path(__file__).parents[1]  # `ope` and `tasks`, which a checkout keeps apart
    return digest(sorted({sha256(file.read_bytes()).hexdigest() for each in folders for file in each.rglob("*.py")}))


def summary_fingerprint(config: Config) -> str:
    """Of all that a day's summary depends on, apart from its files and candidates."""
    settings = list(_settings(config, *_AFTER_SUMMARISING, *_OPERATION, *_POLICIES))
    software = library_versions(), _own_code()
    return digest([software, settings, production_fingerprint(config), preparation_versions(config)])


def config_fingerprints(config: Config) -> tuple[str, str]:
    """Of all that a verdict depends on, apart from its files, its own candidate and production.

    A path under the config's folder may have been written relative to it, or in full. Another checkout of the same
    file agrees on the first digest in the one case, and on the second in the other.
    """
    settings = list(_settings(config, *_OPERATION, *_POLICIES, "watch.suite"))
    candidates = sorted(config.candidates)  # They share alpha.
    rest = [candidates, text_digest(config.watch.suite), *preparation_versions(config)]
    return digest([[(key, relative(config.folder, value)) for key, value in settings], rest]), digest([settings, rest])


def parameters(config: Config) -> dict[str, str]:
    """The settings to show beside a result. Those of services are left out, since they may hold secrets."""
    shown = _settings(config, *_OPERATION, "name", "candidates", "production", defaults_too=True)
    flat = {".".join(key): value for key, value in shown if value not in (None, (), "")}
    if config.production:
        flat |= {f"production.{key}": value for key, value in given_settings(config.production).items()}
    return {key: redact(str(relative(config.folder, value))) for key, value in flat.items()}


def candidate_parameters(config: Config, name: str) -> dict[str, str]:
    """The settings that make up one candidate, under keys that all candidates share."""
    given = given_settings(config.candidates[name])
    return {f"candidate.{key}": redact(str(relative(config.folder, value))) for key, value in given.items()}


def relative(folder: str, value: Any) -> Any:
    """A path as the config may have spelled it. Anything else is unchanged."""
    for root, short in ((folder, ""), (_HOME, "~/")):
        if isinstance(value, str) and value.startswith(f"{root}/"):
            return short + value.removeprefix(f"{root}/")
    return value


def _settings(section: Any, *without: str, key: Key = (), defaults_too: bool = False) -> Iterator[tuple[Key, Any]]:
    if any(len(key) == len(steps := each.split(".")) and all(map(fnmatchcase, key, steps)) for each in without):
        return
    if is_dataclass(section):
        inner = (
            {each.name: getattr(section, each.name) for each in fields(section)}
            if defaults_too
            else given_settings(section)
        )
        switches = [each.name for each in fields(section) if each.default is None and inner.get(each.name)]
    elif isinstance(section, Mapping):
        inner, switches = dict(section), list(section)
    else:
        yield key, section
        return
    for name, value in inner.items():
        if name in switches and is_dataclass(value):
            yield (*key, name), ()  # A table that is there counts, even if it is empty.
        yield from _settings(value, *without, key=(*key, str(name)), defaults_too=defaults_too)
