"""Candidates that are MLflow models. Resolving a URI stays light, since `ope gate` does it."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ope.config.pipeline import Config
from ope.config.study import Study

if TYPE_CHECKING:
    import polars as pl

_MOVING = re.compile(r"models:/(?P<name>[^/]+)(@(?P<alias>[^/@]+)|/(?P<stage>[A-Za-z]+))/?")


def _location(study: Study) -> str:
    from ope.tasks.services.mlflow_address import tracking_uri  # only models pay for this import

    return tracking_uri(study if isinstance(study, Config) else Config(**vars(study)))


def local_folder(study: Study, uri: str) -> Path | None:
    """The model's folder, if it is named by a path."""
    return None if re.match(r"(?!file:)[\w+-]{2,}:", uri) else Path(study.folder, uri.removeprefix("file://"))


def pinned(study: Study, uri: str) -> str:
    """The URI with its alias, or "latest", replaced by the version that it names now."""
    if not (moving := _MOVING.fullmatch(uri)):
        return uri
    from ope.tasks.services.mlflow import impatience
    from ope.tasks.services.mlflow_address import sqlite_file

    name, alias, stage, location = moving["name"], moving["alias"], moving["stage"], _location(study)
    if (file := sqlite_file(location)) and alias not in (None, "latest"):
        if not file.is_file():
            raise LookupError(f"there is no registry at {file}; set uri under [mlflow]")
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
            query = "select version from registered_model_aliases where name = ? and alias = ?"
            versions = [version for (version,) in database.execute(query, (name, alias))]
    else:
        mlflow = _mlflow()
        with impatience():
            client = mlflow.MlflowClient(location, location)
            if alias or stage == "latest":
                versions = [client.get_model_version_by_alias(name, alias or stage).version]
            else:
                versions = [found.version for found in client.get_latest_versions(name, [stage])]
    if not versions:
        raise LookupError(f"the registry has no model {name!r} with {alias or stage!r}")
    return f"models:/{name}/{max(map(int, versions))}"


def _mlflow() -> Any:
    import mlflow

    return mlflow


def load_model(study: Study, uri: str, for_all: bool) -> tuple[Callable[["pl.DataFrame"], Any], list[str]]:
    """The model as a function of a batch, and the columns that its signature asks for."""
    mlflow, location = _mlflow(), _location(study)
    source = str(local_folder(study, uri) or pinned(study, uri))
    # Loading reads MLflow's process-wide setting, which belongs to the caller.
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(location)
    try:
        model = mlflow.pyfunc.load_model(source, suppress_warnings=True)
    finally:
        mlflow.set_tracking_uri(before)
    schema = model.metadata.get_input_schema()
    inner = model.get_raw_model() if "sklearn" in model.metadata.flavors else None
    named = schema.input_names() if schema and schema.has_input_names() else getattr(inner, "feature_names_in_", [])

    def predict(batch: "pl.DataFrame") -> Any:
        if for_all and inner is not None and hasattr(inner, "predict_proba"):
            return dict(zip(inner.classes_, inner.predict_proba(batch.to_pandas()).T, strict=True))
        return model.predict(batch.to_pandas())

    return predict, list(named)
