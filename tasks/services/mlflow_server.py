"""A light MLflow server for a database that has none."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.services.mlflow import port_file, tracking_uri
from ope.tasks.services.process import LOOPBACK, Server, started


@contextmanager
def serving(config: Config) -> Iterator[Server]:
    """On loopback, with one worker and no job runners: MLflow's defaults take 16 processes."""
    port = config.mlflow.port
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise ServiceError(
            f"Cannot serve MLflow on port {port}: {error.strerror}. If `ope ui` is not running already, "
            "choose another with --port, or with port under [mlflow]."
        ) from None
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts"]
    environment = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(config),  # not an argument, where others could read its password
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": Path(config.state, "artifacts").absolute().as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with started(command, Path(config.state, "mlflow-server.log"), environment) as server:
        server.wait_until_healthy(f"http://{LOOPBACK}:{port}/health")
        port_file(config).write_text(str(port))
        try:
            yield server
        finally:
            port_file(config).unlink(missing_ok=True)
