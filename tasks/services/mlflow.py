"""Where MLflow is, and a connection to it that gives up within seconds. Only a connection imports it."""

from __future__ import annotations

import logging
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote
from uuid import uuid4

from ope.config.pipeline import Config
from ope.errors import ConfigError, ServiceError
from ope.formatting import redact
from ope.tasks.services.environment import bypass_proxy, set_variable

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

SQLITE = "sqlite:///"
FORMAT = {"ope.format": "1"}
PATIENCE = 8  # seconds; left alone, MLflow retries for minutes
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(PATIENCE),
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "PGCONNECT_TIMEOUT": str(PATIENCE),
}
_SPLIT_SERVER_PASSWORD = re.compile(r"[^/]*//[^/:]*:[^/?#\\]*[/?#\\].*@")  # An HTTP client ends it at any of these.
_SPLIT_DATABASE_PASSWORD = re.compile(r"[^/]*//[^/:]*:[^@]*@[^=]*@")  # SQLAlchemy ends it at the first @.
_KIND = {"mlflow.experimentKind": "custom_model_development"}


def tracking_uri(config: Config) -> str:
    """`[mlflow] uri`, else MLFLOW_TRACKING_URI, else SQLite in the state folder."""
    if config.mlflow.uri:
        file = sqlite_file(config.mlflow.uri)
        return sqlite_uri(Path(config.folder, file)) if file and not file.is_absolute() else config.mlflow.uri
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path(config.state, "mlflow.db"))


def is_private(config: Config) -> bool:
    """Whether MLflow is the database in the state folder, which only runs from that folder write to."""
    return sqlite_file(tracking_uri(config)) == Path(config.state, "mlflow.db").absolute()


def sqlite_uri(file: Path) -> str:
    return SQLITE + re.sub(r"[%?#]", lambda match: quote(match[0]), file.absolute().as_posix())


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])) if uri.startswith(SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_database(uri: str) -> bool:
    return re.match(r"(sqlite|postgresql|mysql|mssql)[+:]", uri) is not None


def port_file(config: Config) -> Path:
    """Where a running `ope ui` says which port it has."""
    return Path(config.state, "mlflow-server.port")


def ui_address(config: Config, port: int | None = None) -> str:
    """Where a browser finds MLflow. A database is served by `ope ui`, on this port or else the one it is using."""
    uri = tracking_uri(config)
    address = config.mlflow.ui_url or (uri if is_server(uri) else f"http://127.0.0.1:{port or _port_in_use(config)}")
    return redact(address).partition("?")[0].rstrip("/")


def _port_in_use(config: Config) -> int:
    try:
        port = int(port_file(config).read_text())
        socket.create_connection(("127.0.0.1", port), timeout=1).close()  # A killed `ope ui` leaves its file behind.
    except (OSError, ValueError, OverflowError):
        return config.mlflow.port
    return port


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
        runs = list(page)
        while page.token:
            page = self.client.search_runs(ids, query, view, page_token=page.token)
            runs += page
        return runs

    def start(self, name: str, tags: Mapping[str, str]) -> str:
        run = self.client.create_run(self.experiment.experiment_id, tags={**tags, **FORMAT}, run_name=name[:200])
        return str(run.info.run_id)

    def tag(self, run: Run, tags: Mapping[str, str]) -> None:
        """Sets those that differ, all in one transaction."""
        from mlflow.entities import RunTag

        if changes := [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value]:
            self.client.log_batch(run.info.run_id, tags=changes, synchronous=True)

    def tag_experiment(self, key: str, value: str) -> None:
        if self.experiment.tags.get(key) != value:
            self.client.set_experiment_tag(self.experiment.experiment_id, key, value)


@contextmanager
def client_of(config: Config) -> Iterator[MlflowClient]:
    """MLflow's own client, with its credentials, workspace and registry. Its failures become a `ServiceError`."""
    uri = tracking_uri(config)
    if not (is_server(uri) or is_database(uri) or uri.startswith("databricks")):
        raise ConfigError(
            f"The MLflow address {redact(uri)!r} is no server or database. "
            "Give [mlflow] uri or MLFLOW_TRACKING_URI as http://HOST:PORT or sqlite:///FILE."
        )
    for address in (uri, os.environ.get("MLFLOW_REGISTRY_URI", "")):
        _refuse_split_password(address)
    import mlflow

    bypass_proxy()
    with ExitStack() as stack:
        for name in _SETTINGS.keys() - os.environ.keys():  # A user's own setting wins.
            stack.enter_context(set_variable(name, _SETTINGS[name]))
        stack.callback(logging.getLogger("mlflow").setLevel, logging.getLogger("mlflow").level)
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        try:
            if is_database(uri):
                _reach_database(uri)
            yield mlflow.MlflowClient(uri)
        except (mlflow.MlflowException, OSError, _database_error()) as error:
            raise ServiceError(f"MLflow at {redact(uri)} failed: {_cause(error)}") from None


def _refuse_split_password(uri: str) -> None:
    """A library that ends a password early takes the rest for a host or a path, and quotes that in its errors."""
    if (_SPLIT_DATABASE_PASSWORD if is_database(uri) else _SPLIT_SERVER_PASSWORD).match(uri):
        raise ConfigError(
            f"The password in the MLflow address {redact(uri)} has a character that ends it early. "
            "Write / as %2F, @ as %40, ? as %3F, # as %23 and \\ as %5C."
        )


@contextmanager
def connect(config: Config) -> Iterator[Connection]:
    """Creates the experiment on first use."""
    from mlflow import MlflowException

    artifacts = Path(config.state, "artifacts").absolute()
    own_location = artifacts.as_uri() if is_database(tracking_uri(config)) else None  # A server chooses its own.
    with client_of(config) as client:
        if not (experiment := client.get_experiment_by_name(config.name)):
            try:
                client.create_experiment(config.name, own_location, _KIND)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            experiment = client.get_experiment_by_name(config.name)
        connection = _connection(client, experiment, config.name)
        location = connection.experiment.artifact_location
        moved = location != artifacts.as_uri() and location.startswith("file:") and location.endswith("/artifacts")
        yield _follow(connection, artifacts) if moved and is_private(config) else connection


@contextmanager
def connect_to_read(config: Config) -> Iterator[Connection | None]:
    """None if nothing was ever recorded. Nothing is created, so credentials that may only read are enough."""
    if (file := sqlite_file(tracking_uri(config))) and not file.exists():
        yield None
        return
    with client_of(config) as client:
        experiment = client.get_experiment_by_name(config.name)
        yield _connection(client, experiment, config.name) if experiment else None


def _connection(client: MlflowClient, experiment: Experiment | None, name: str) -> Connection:
    if not experiment or experiment.lifecycle_stage != "active":
        raise ServiceError(f"The MLflow experiment {name!r} is deleted. Restore it, or change name.")
    return Connection(client, experiment)


def _reach_database(uri: str) -> None:
    import mlflow
    import sqlalchemy

    file = sqlite_file(uri)
    if file and not file.exists():
        # It is built aside and linked into place: a kill halfway through MLflow's migrations would ruin it for good.
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=file.parent, prefix="mlflow-new-") as folder, suppress(FileExistsError):
            mlflow.MlflowClient(sqlite_uri(Path(folder, "new.db"))).search_experiments(max_results=1)
            file.hardlink_to(Path(folder, "new.db"))
    # MLflow would take minutes to give up on a database that is down.
    sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).get_table_names()


def _follow(old: Connection, artifacts: Path) -> Connection:
    """The state folder was copied or moved. MLflow cannot change where an experiment keeps files, so it is copied."""
    from mlflow.entities import Param

    client, name, old_id = old.client, old.experiment.name, old.experiment.experiment_id
    new_id = client.create_experiment(f"being moved {uuid4().hex}", artifacts.as_uri(), old.experiment.tags)
    for run in old.runs({}):
        was = run.info.run_id
        run_id = client.create_run(new_id, run.info.start_time, run.data.tags).info.run_id
        metrics = [point for key in run.data.metrics for point in client.get_metric_history(was, key)]
        client.log_batch(run_id, metrics, [Param(*pair) for pair in run.data.params.items()], synchronous=True)
        if run.inputs and run.inputs.dataset_inputs:
            client.log_inputs(run_id, run.inputs.dataset_inputs)
        if (files := artifacts / was / "artifacts").is_dir():
            client.log_artifacts(run_id, str(files))
        client.set_terminated(run_id, run.info.status, run.info.end_time)
    client.rename_experiment(old_id, f"before move {old_id}: {name}"[:250])
    client.rename_experiment(new_id, name)
    client.delete_experiment(old_id)
    return Connection(client, client.get_experiment(new_id))


def _database_error() -> type[Exception]:
    """SQLAlchemy is slow to import and a server needs none of it, so this is called only once something has failed."""
    from sqlalchemy.exc import SQLAlchemyError

    return SQLAlchemyError


def _cause(error: BaseException) -> str:
    """The innermost error says it best: "Connection refused", not three layers of retries."""
    while (inner := error.__cause__ or error.__context__) and str(inner):
        error = inner
    return redact(str(error)).strip().partition("\n")[0][:300]
