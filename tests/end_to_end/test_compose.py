"""No Docker engine is needed: Compose checks the file, and its commands then run natively."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.projects import REPOSITORY, background, eventually, own_environment, run, write_day, write_project
from tests.services import free_ports, postgres

pytestmark = pytest.mark.slow
DOCKER = REPOSITORY / "docker"


def compose_config(exit=0, **variables):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--no-env-resolution", "--format", "json"]
    return run(*command, cwd=DOCKER, exit=exit, env={"PATH": os.environ["PATH"], **variables})


def test_every_service_is_checked_kept_and_on_loopback(tmp_path):
    compose = json.loads(compose_config(POSTGRES_PASSWORD="chosen", OPE_PROJECT=str(tmp_path)).stdout)
    services = compose["services"]
    assert set(services) == {"postgres", "prefect", "mlflow", "evaluator"}
    assert all(service["healthcheck"]["test"] and service["restart"] for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounted = {each["source"] for service in services.values() for each in service.get("volumes", [])}
    assert mounted == {"postgres", "artifacts", "state", "compiled", str(tmp_path)}
    settings = [item for service in services.values() for item in service["environment"].items()]
    assert {value for name, value in settings if "PASSWORD" in name} == {"chosen"}
    assert not any(urlsplit(value).password for _, value in settings)


def test_there_is_no_default_password(tmp_path):
    assert "choose a password" in compose_config(exit=1, OPE_PROJECT=str(tmp_path)).stderr


def build_as_the_image_does(folder):
    """The Dockerfile's last `uv sync`, on the files that .dockerignore lets through. Returns its programs."""
    source, venv = folder / "source", folder / "venv"
    source.mkdir()
    run("cp", "-RP", *re.findall(r"^!(.+)", (REPOSITORY / ".dockerignore").read_text(), re.M), source, cwd=REPOSITORY)
    arguments = shlex.split(re.findall(r"^RUN uv (.+)", (DOCKER / "Dockerfile").read_text(), re.M)[-1])
    environment = own_environment(UV_PROJECT_ENVIRONMENT=str(venv), UV_PYTHON=sys.executable)
    run(os.environ.get("UV", "uv"), *arguments, "--no-compile-bytecode", cwd=source, env=environment)
    return venv / "bin"


def test_the_four_commands_land_a_scheduled_run_in_mlflow(tmp_path):
    today = datetime.now(UTC).date()
    project = write_project(tmp_path / "project", today - timedelta(1), more='[schedule]\ncron = "* * * * *"\n')
    write_day(project, today)  # in case midnight passes
    folders = [build_as_the_image_does(tmp_path), *Path("/usr/lib/postgresql").glob("*/bin"), os.environ["PATH"]]
    path = os.pathsep.join(map(str, folders))

    with ExitStack() as stack:
        database = urlsplit(stack.enter_context(postgres("prefect")))
        compose = json.loads(compose_config(POSTGRES_PASSWORD=database.password, OPE_PROJECT=str(project)).stdout)
        prefect, mlflow, runner = free_ports(3)
        native = {
            **dict.fromkeys(["postgres:", "prefect:", "mlflow:"], "127.0.0.1:"),
            "0.0.0.0": "127.0.0.1",
            **{"5432": database.port, "4200": prefect, "5000": mlflow, "8080": runner},
            **{"/project": project, "/artifacts": tmp_path / "artifacts", "/home/ope": tmp_path},
        }

        def here(text):
            return re.sub("|".join(map(re.escape, native)), lambda match: str(native[match[0]]), text)

        def start(service):
            """The command with the service's environment, and then its health check."""
            given = service["environment"]
            verbatim = {name: given[name] for name in ("PGPASSWORD", "MLFLOW_SERVER_ALLOWED_HOSTS") if name in given}
            settings = {name: here(value) for name, value in given.items()} | verbatim
            settings["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "120"  # The server may be slow on a busy machine.
            options = {"cwd": project, "env": own_environment(PATH=path, HOME=str(tmp_path), **settings)}
            if command := service["command"]:
                log = tmp_path / f"{command[0]}.log"
                running.append(stack.enter_context(background(*map(here, command), log=log, **options)))
            check = [here(word) for word in service["healthcheck"]["test"][1:]]
            eventually(lambda: subprocess.run(check, capture_output=True, **options).returncode == 0, *running)

        running, services = [], compose["services"]
        start(services["postgres"])
        account = services["postgres"]["environment"]
        url = f"postgresql://{account['POSTGRES_USER']}@127.0.0.1:{database.port}/{account['POSTGRES_DB']}"
        psql = ["psql", url, "--tuples-only", "--command"]
        options = {"cwd": project, "env": {"PATH": path, "PGPASSWORD": account["POSTGRES_PASSWORD"]}}
        run(*psql, compose["configs"]["databases"]["content"], **options)
        for name in ("prefect", "mlflow", "evaluator"):
            start(services[name])

        def scheduled_runs():
            query = "SELECT count(*) FROM flow_run WHERE auto_scheduled AND state_type = 'COMPLETED'"
            return int(run(*psql, query, **options).stdout)

        eventually(scheduled_runs, *running)
        # Under the name by which the evaluator's container knows it, which MLflow refuses unless told.
        host = urlsplit(services["evaluator"]["environment"]["MLFLOW_TRACKING_URI"]).netloc
        api = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{mlflow}/api/2.0/mlflow", headers={"Host": host}, timeout=60)
        )
        experiment = api.get("/experiments/get-by-name", params={"experiment_name": "feed"}).json()["experiment"]
        search = {"experiment_ids": [experiment["experiment_id"]], "filter": "tags.latest = 'true'"}
        (recorded,) = eventually(lambda: api.post("/runs/search", json=search).json().get("runs"), *running)
        metrics = {metric["key"]: metric["value"] for metric in recorded["data"]["metrics"]}
        assert metrics["ess"] == pytest.approx(400**2 / (100 * (1.6**2 + 0.4**2 + 2**2)))
        assert any(file.is_file() for file in (tmp_path / "artifacts").rglob("*"))
        assert not (project / ".ope" / "mlflow.db").exists()
    assert not any(database.password in log.read_text() for log in tmp_path.glob("*.log"))
