"""Where MLflow is. Nothing here imports it."""

import os
import re
import socket
from pathlib import Path
from urllib.parse import quote, unquote

from ope.config.pipeline import Config
from ope.formatting import redact

SQLITE = "sqlite:///"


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
