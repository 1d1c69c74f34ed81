import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from ope.config.pipeline import Config, Mlflow
from ope.errors import ConfigError, ServiceError
from ope.tasks import deliver as task
from ope.tasks.services.mlflow import client_of, connect, tracking_uri, ui_address
from ope.tasks.services.process import started
from ope.tasks.tracking.delivery import deliver
from ope.tasks.tracking.views import links
from tests.nights import Project, day
from tests.services import free_ports, postgres
from tests.tasks.tracking.nights import current, night


def at(config, uri):
    return replace(config, mlflow=Mlflow(uri=uri))


def test_the_config_comes_before_the_environment_and_that_before_sqlite(monkeypatch):
    config = Config(folder="/project", state="/project/.ope")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert tracking_uri(config) == "sqlite:////project/.ope/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:hunter2@mlflow.invalid/team/")
    assert ui_address(config) == "https://mlflow.invalid/team"
    assert tracking_uri(at(config, "sqlite:///runs.db")) == "sqlite:////project/runs.db"


def test_importing_costs_no_heavy_library():
    script = "import sys, ope.tasks.tracking; print(*{'mlflow', 'matplotlib', 'jinja2', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg"])
def test_a_refused_connection_is_named_without_the_password(config, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ServiceError, match=f"{address}.*refused") as failure:
            deliver(at(config, f"{scheme}://me:hunter2@{address}/ope"), night(), "")
    assert "hunter2" not in str(failure.value)
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


@pytest.mark.parametrize("mark", ["/", "@", "?", "#", "\\", "@/", "%2F"])
@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg"])
def test_no_part_of_a_password_is_printed_whatever_it_holds(config, scheme, mark):
    with socket.socket() as closed, pytest.raises((ConfigError, ServiceError)) as failure:
        closed.bind(("127.0.0.1", 0))
        links(at(config, f"{scheme}://me:HUSH{mark}HUSH@127.0.0.1:{closed.getsockname()[1]}/ope"))
    assert "hush" not in str(failure.value).lower()
    assert ("%2F" if failure.type is ConfigError else "refused") in str(failure.value)


def test_a_server_that_never_answers_is_given_up(config, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ServiceError, match="timed out"):
        links(at(config, f"http://127.0.0.1:{silent.getsockname()[1]}"))


def test_a_damaged_database_is_named_and_left_alone(config, tmp_path):
    (tmp_path / "bad.db").write_text("no database" * 20)
    with pytest.raises(ServiceError, match=r"bad\.db.*not a database"):
        links(at(config, f"sqlite:///{tmp_path}/bad.db"))
    assert (tmp_path / "bad.db").read_text() == "no database" * 20


def test_a_folder_is_refused(config):
    with pytest.raises(ConfigError, match="sqlite:///FILE"):
        links(at(config, "./mlruns"))


def test_a_deleted_experiment_is_named(config):
    with connect(config) as mlflow:
        mlflow.client.delete_experiment(mlflow.experiment.experiment_id)
    with pytest.raises(ServiceError, match="is deleted"):
        deliver(config, night(), "")


@pytest.mark.slow
def test_postgresql_orders_nights_as_sqlite_does(config):
    with postgres() as uri:
        config = at(config, uri)
        for number, attempt in (2, 1), (1, 5), (2, 0):
            deliver(config, night(number, attempt, ("ranker-v7",)), "")
        assert current(config) == [("ranker-v7", 1, "data-1-5", "false"), ("ranker-v7", 2, "data-2-1", "true")]


@pytest.mark.slow
def test_the_gate_reads_its_own_workspace_and_passes_a_proxy_by(tmp_path, monkeypatch):
    (port,), projects = free_ports(1), {name: Project(tmp_path / name) for name in ("default", "team", "ci")}
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--enable-workspaces", "--artifacts-destination", str(tmp_path / "artifacts")]
    settings = {"MLFLOW_BACKEND_STORE_URI": f"sqlite:///{tmp_path}/db", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with started(command, tmp_path / "server.log", settings) as server, socket.socket() as proxy:
        server.wait_until_healthy(f"http://127.0.0.1:{port}/health", 600)
        proxy.bind(("127.0.0.1", 0))
        for name, value in {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "MLFLOW_HTTP_REQUEST_TIMEOUT": "120",
            "HTTP_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "NO_PROXY": "",
            "no_proxy": "",
        }.items():
            monkeypatch.setenv(name, value)
        with client_of(projects["ci"].config) as client:
            client.create_workspace("team")
        for workspace, rates in (("default", (0.2, 0.6)), ("team", (0.6, 0.2))):
            monkeypatch.setenv("MLFLOW_WORKSPACE", workspace)
            projects[workspace].log(0, 1, 2, 3, rates=rates).night(3)
            task.deliver.fn(projects[workspace].config)
        assert projects["ci"].command("gate", "good", "--date", day(3))[0] == 4
