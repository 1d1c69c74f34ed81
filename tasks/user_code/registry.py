"""Which versions the addresses of MLflow's model registry name, and when their training ended.

MLflow's own parser and resolver read each address. MLflow is slow to import, so that waits until one is asked about.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ope.config.candidates import Candidate, last_instant, moment
from ope.config.pipeline import Config
from ope.config.study import Study
from ope.errors import Finding, InputError, ServiceError
from ope.tasks.services.mlflow import client_of, sqlite_file, tracking_uri

TRAINED_UNTIL_TAG = "ope.trained_until"


def _latest_of(name: str, stages: Sequence[str] | None = None) -> list[str]:
    return [f"{name}/{stage}" for stage in stages or ["latest"]]


# The registry client's methods that turn a name into a version, and the addresses that their arguments amount to.
_LOOKUPS: dict[str, Callable[..., list[str]]] = {
    "get_model_version_by_alias": lambda name, alias: [f"{name}@{alias}"],
    "get_latest_versions": _latest_of,
    "get_model_version": lambda name, version: [f"{name}/{version}"],
    "get_model_version_download_uri": lambda name, version: [f"{name}/{version}"],
}


@dataclass(frozen=True)
class Version:
    uri: str  # with its number, so that it names no other
    created: int  # in milliseconds; a number is used again if its model is deleted and made anew
    trained_until: datetime  # by its tag, or else when it was created


def as_config(study: Study) -> Config:
    return study if isinstance(study, Config) else Config(**vars(study))


def databases(study: Study) -> tuple[Path | None, Path | None]:
    """The files of the tracking store and of the registry, where they are SQLite."""
    tracking = tracking_uri(as_config(study))
    return sqlite_file(tracking), sqlite_file(os.environ.get("MLFLOW_REGISTRY_URI") or tracking)


def versions(study: Study, policy: Candidate) -> list[Version]:
    """Those that score a registered model's rows: one, or with `retrained` each in turn from the end of its training.

    Raises `ServiceError` if the registry cannot say, and `InputError` for a tag that is no time.
    """
    from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository

    address, inner_path = ModelsArtifactRepository.split_models_uri(policy.model)  # type: ignore[no-untyped-call]
    with _registry(study, address) as client:
        found = _every_version(client, address) if policy.retrained else [resolved(client, address)]
    host = f"//{urlsplit(address).netloc}" if _profile(address) else ""
    in_turn: list[Version] = []
    for each in sorted(found, key=lambda each: int(each.version), reverse=True):
        uri = f"models:{host}/{each.name}/{each.version}/{inner_path}".rstrip("/")
        version = Version(uri, each.creation_timestamp, _training_end(study, uri, each))
        # A version never has a turn if a newer one finished training no later.
        if not in_turn or version.trained_until < in_turn[0].trained_until:
            in_turn.insert(0, version)
    return in_turn


def in_use(in_turn: Sequence[Version], start: datetime, end: datetime) -> list[Version]:
    """Those that score some row from `start` until just before `end`."""
    last = end - timedelta(microseconds=1)  # A version whose training took in this instant scores only later rows.
    earlier = [version for version in in_turn if version.trained_until < start]
    return [*earlier[-1:], *(version for version in in_turn if start <= version.trained_until < last)]


def training_ends(study: Study, names: Iterable[str]) -> dict[str, datetime]:
    """The default of `trained_until`, for those of these candidates that have one."""
    candidates = {name: study.candidates[name] for name in names}
    return {
        name: versions(study, candidate)[0].trained_until
        for name, candidate in candidates.items()
        if candidate.is_dated_by_registry
    }


def resolved(client: Any, address: str) -> Any:
    """MLflow's record of the version that the address names now."""
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    return client.get_model_version(*get_model_name_and_version(client, address))  # type: ignore[no-untyped-call]


def identity(client: Any, address: str) -> str | None:
    """Tells the version that the address names from any other. None if it names none."""
    from mlflow import MlflowException

    try:
        version = resolved(client, address)
    except MlflowException:
        return None
    return f"{version.version} of {version.creation_timestamp}"


def current_identity(study: Study, address: str) -> str | None:
    """The same, by the study's registry."""
    try:
        with _registry(study, address) as client:
            return identity(client, address)
    except ServiceError:
        return None


def report_lookups(client_class: Any, hear: Callable[[Any, str], None]) -> None:
    """Make MLflow's registry client tell of each address, just before it looks that up.

    Every way to load a registered model goes through these methods, and MLflow has no hook of its own for them.
    """

    def reporting(method: Callable[..., Any], addresses: Callable[..., list[str]]) -> Callable[..., Any]:
        @wraps(method)
        def look_up(client: Any, *arguments: Any, **keywords: Any) -> Any:
            for address in addresses(*arguments, **keywords):
                hear(client, f"models:/{address}")
            return method(client, *arguments, **keywords)

        return look_up

    for method, addresses in _LOOKUPS.items():
        setattr(client_class, method, reporting(getattr(client_class, method), addresses))


def registered(uri: str) -> tuple[str, str] | None:
    """The name and number in a version's URI, unless it has a host part, which points to another registry."""
    parts = urlsplit(uri, allow_fragments=False)
    name, _, rest = parts.path.lstrip("/").partition("/")
    return (name, rest.partition("/")[0]) if parts.scheme == "models" and rest and not parts.netloc else None


@contextmanager
def _registry(study: Study, address: str) -> Iterator[Any]:
    """A client of the registry that MLflow would load the address from."""
    from mlflow import MlflowClient

    (_, file), profile = databases(study), _profile(address)
    if file and not file.is_file() and not profile:  # A client would make an empty one.
        raise ServiceError(f"there is no registry at {file}; set uri under [mlflow]")
    try:
        with client_of(as_config(study)) as client:
            yield MlflowClient(client.tracking_uri, profile) if profile else client
    except ServiceError as error:
        raise ServiceError(f"the registry gave no version for {address}; {error}") from None


def _profile(address: str) -> str | None:
    from mlflow.utils.uri import get_databricks_profile_uri_from_artifact_uri

    profile: str | None = get_databricks_profile_uri_from_artifact_uri(address)  # type: ignore[no-untyped-call]
    return profile


def _every_version(client: Any, address: str) -> list[Any]:
    name = urlsplit(address, allow_fragments=False).path.strip("/")
    query = f'name = "{name}"' if "'" in name else f"name = '{name}'"
    page = client.search_model_versions(query)
    found = list(page)
    while page.token:
        page = client.search_model_versions(query, page_token=page.token)
        found += page
    ready = [each for each in found if each.name == name and each.status == "READY"]
    if not ready:
        raise ServiceError(f"it has no model {name!r} with a version that is ready")
    # Unity Catalog leaves the tags out of a search's results.
    return [each if isinstance(each.tags, dict) else client.get_model_version(name, each.version) for each in ready]


def _training_end(study: Study, uri: str, version: Any) -> datetime:
    tags = version.tags
    if TRAINED_UNTIL_TAG not in tags:
        return datetime.fromtimestamp(version.creation_timestamp / 1000, UTC)
    try:
        return last_instant(moment(tags[TRAINED_UNTIL_TAG]), study.window.timezone)
    except ValueError as error:
        message = f"The tag {TRAINED_UNTIL_TAG} of {uri} {error}"
        raise InputError(Finding("trained_until", message, "Correct the tag in the registry, or delete it.")) from None
