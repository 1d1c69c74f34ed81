"""A connection to the study's experiment that gives up within seconds, and never shows a password."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ope.config.pipeline import Config
from ope.errors import ConfigError, ServiceError
from ope.tasks.services import mlflow_address

FORMAT = {"ope.format": "1"}

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

PATIENCE = 8  # seconds; left alone, MLflow retries for minutes
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(PATIENCE),
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "PGCONNECT_TIMEOUT": str(PATIENCE),
}


@dataclass(frozen=True)
class Connection:
    client: MlflowClient
    experiment: Experiment

    def runs(self, tags: Mapping[str, str], *, deleted_too: bool = False) -> list[Run]:
        """Every run with these tags. The values go into a query, so they are never users' text."""
        from mlflow.entities import ViewType

        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        view, ids = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY, [self.experiment.experiment_id]
        page = self.client.search_runs(ids, query, view)
        found = list(page)
        while page.token:
            page = self.client.search_runs(ids, query, view, page_token=page.token)
            found += page
        return found

    def start(self, name: str, tags: Mapping[str, str]) -> str:
        run = self.client.create_run(self.experiment.experiment_id, tags={**tags, **FORMAT}, run_name=name[:200])
        return str(run.info.run_id)

    def tag(self, run: Run, tags: Mapping[str, str]) -> None:
        """Sets those that differ, all in one transaction."""
        from mlflow.entities import RunTag

        if changes := [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value]:
            self.client.log_batch(run.info.run_id, tags=changes, synchronous=True)


@contextmanager
def impatience() -> Iterator[None]:
    """MLflow's client gives up within seconds meanwhile, and logs only errors."""
    with ExitStack() as stack:
        for name in _SETTINGS.keys() - os.environ.keys():  # a user's own setting wins
            os.environ[name] = _SETTINGS[name]
            stack.callback(os.environ.pop, name, None)
        stack.callback(logging.getLogger("mlflow").setLevel, logging.getLogger("mlflow").level)
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        yield


@contextmanager
def connect(config: Config) -> Iterator[Connection]:
    """Creates the experiment on first use. Whatever fails in MLflow meanwhile is raised as a `ServiceError`."""
    uri = mlflow_address.tracking_uri(config)
    if not (mlflow_address.is_server(uri) or mlflow_address.is_database(uri) or uri.startswith("databricks")):
        raise ConfigError(
            f"The MLflow address {mlflow_address.without_secrets(uri)!r} is no server or database. "
            "Give [mlflow] uri or MLFLOW_TRACKING_URI as http://HOST:PORT or sqlite:///FILE."
        )
    import mlflow
    from sqlalchemy.exc import SQLAlchemyError

    with impatience():
        try:
            if mlflow_address.is_database(uri):
                _reach_database(uri)
            client = mlflow.MlflowClient(uri)
            yield Connection(client, _experiment(client, config, uri))
        except (mlflow.MlflowException, SQLAlchemyError, OSError) as error:
            raise ServiceError(
                f"MLflow at {mlflow_address.without_secrets(uri)} failed: {_cause(error, uri)}"
            ) from None


def _reach_database(uri: str) -> None:
    import mlflow
    import sqlalchemy

    file = mlflow_address.sqlite_file(uri)
    if file and not file.exists():
        # Built aside and linked into place: a kill halfway through MLflow's migrations would ruin it for good.
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=file.parent, prefix="mlflow-new-") as folder, suppress(FileExistsError):
            mlflow.MlflowClient(mlflow_address.sqlite_uri(Path(folder, "new.db"))).search_experiments(max_results=1)
            file.hardlink_to(Path(folder, "new.db"))
    sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).has_table("runs")


def _experiment(client: MlflowClient, config: Config, uri: str) -> Experiment:
    from mlflow import MlflowException

    artifacts = Path(config.state, "artifacts").absolute().as_uri() if mlflow_address.is_database(uri) else None
    if not (experiment := client.get_experiment_by_name(config.name)):
        try:
            client.create_experiment(config.name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        experiment = client.get_experiment_by_name(config.name)
    if not experiment or experiment.lifecycle_stage != "active":
        raise ServiceError(f"The MLflow experiment {config.name!r} is deleted. Restore it, or change name.")
    was = experiment.artifact_location
    if artifacts and was != artifacts and mlflow_address.is_private(config) and re.fullmatch("file:.*/artifacts", was):
        _repoint(uri, was, artifacts)
        return client.get_experiment(experiment.experiment_id)
    return experiment


def _repoint(uri: str, old: str, new: str) -> None:
    """The state folder was copied or moved. MLflow stores paths in full, and has no call that changes them."""
    import sqlalchemy

    statements = (
        "UPDATE experiments SET artifact_location = :new WHERE artifact_location = :old",
        "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
        "WHERE instr(artifact_uri, :old || '/') = 1",
    )
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).begin() as database:
        for statement in statements:
            database.execute(sqlalchemy.text(statement), {"old": old, "new": new})


def _cause(error: BaseException, uri: str) -> str:
    """The innermost error says it best: "Connection refused", not three layers of retries."""
    while (inner := error.__cause__ or error.__context__) and str(inner):
        error = inner
    text = str(error)
    for secret in re.findall(r"(?<=://)[^:/]*:(.+)@", uri) + re.findall(r"[?&]\w+=([^&]{6,})", uri):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text.strip().partition("\n")[0][:300]
