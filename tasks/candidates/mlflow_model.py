"""Candidates that are MLflow models. MLflow is imported only to load one, or to ask the registry."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ope.config.pipeline import Config
from ope.config.study import Study
from ope.errors import ServiceError
from ope.tasks.services.environment import set_variable
from ope.tasks.services.mlflow import client_of, sqlite_file, tracking_uri

if TYPE_CHECKING:
    import polars as pl

_REGISTERED = re.compile(r"models:/(?P<name>[^/]+)(@(?P<alias>[^/@]+)|/(?P<label>[A-Za-z]+|\d+))/?")


def _config(study: Study) -> Config:
    return study if isinstance(study, Config) else Config(**vars(study))


def local_folder(folder: str, uri: str) -> Path | None:
    """The model's folder, if it is named by a path."""
    if uri.startswith("file:"):
        return Path(folder, unquote(uri.removeprefix("file:").removeprefix("//")))
    return None if re.match(r"[\w+-]{2,}:", uri) else Path(folder, uri)


def pinned(study: Study, uri: str) -> tuple[str, int | None]:
    """The URI with the version that it names now, and when that was made, since a number can be used again."""
    if not (named := _REGISTERED.fullmatch(uri)):
        return uri, None
    name, alias, label, config = named["name"], named["alias"], named["label"], _config(study)
    if (file := sqlite_file(os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri(config))) and not file.is_file():
        raise ServiceError(f"there is no registry at {file}; set uri under [mlflow]")
    missing = f"the registry gave no model {name!r} with {alias or label!r}"
    try:
        with client_of(config) as client:
            if alias:
                versions = [client.get_model_version_by_alias(name, alias)]
            elif label.isdecimal():
                versions = [client.get_model_version(name, label)]
            else:
                versions = client.get_latest_versions(name, None if label.lower() == "latest" else [label])
    except ServiceError as error:
        raise ServiceError(f"{missing}; {error}") from None
    if not versions:
        raise ServiceError(missing)
    newest = max(versions, key=lambda each: int(each.version))
    return f"models:/{name}/{newest.version}", newest.creation_timestamp


def registered(uri: str) -> tuple[str, str] | None:
    """The name and version in a pinned URI."""
    return (named["name"], named["label"]) if (named := _REGISTERED.fullmatch(uri)) else None


def load_model(study: Study, uri: str, for_all: bool) -> tuple[Callable[["pl.DataFrame"], Any], list[str]]:
    """The model as a function of a batch, and the columns that its signature asks for."""
    import mlflow

    source = str(local_folder(study.folder, uri) or pinned(study, uri)[0])
    # Loading finds the registry as `client_of` does, but from MLflow's process-wide setting, which is the caller's.
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None  # type: ignore[no-untyped-call]
    location = tracking_uri(_config(study))
    with set_variable("MLFLOW_TRACKING_URI", location):
        mlflow.set_tracking_uri(location)
        try:
            model = mlflow.pyfunc.load_model(source, suppress_warnings=True)
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]
    schema = model.metadata.get_input_schema()
    inner = model.get_raw_model() if "sklearn" in model.metadata.flavors else None
    named = schema.input_names() if schema and schema.has_input_names() else getattr(inner, "feature_names_in_", [])

    def predict(batch: "pl.DataFrame") -> Any:
        if for_all and inner is not None and hasattr(inner, "predict_proba"):
            return dict(zip(inner.classes_, inner.predict_proba(batch.to_pandas()).T, strict=True))
        return model.predict(batch.to_pandas())

    return predict, list(named)
