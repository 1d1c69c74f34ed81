"""Real faults in the real command. After each, the next run gives the right numbers and one run a candidate and day."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import pytest

from ope.tasks.services.process import free_port, started
from ope.tasks.state.storage import DRAFT, study_folder
from tests.nights import CONFIG, Project, assert_same_figures, current_runs, day, verdicts
from tests.projects import descendants, eventually, own_environment, survivors
from tests.receiver import receiver

pytestmark = pytest.mark.slow
SLOW = """
import pathlib, time

def f(batch):
    pathlib.Path(__file__).with_name("scoring").touch()
    for _ in range(6000):
        time.sleep(0.1)
"""


@pytest.fixture
def project(tmp_path):
    """With a launch on record for day 2, which a failed day 3 must not fall back to."""
    never_due = f'[schedule]\ncron = "0 {(time.gmtime().tm_hour + 12) % 24} * * *"'  # while the test runs
    project = Project(tmp_path, f"{CONFIG}{never_due}\n[gate]\nmax_age_days = 100000\n").log(0, 1, 2, 3)
    project.night(2)
    assert project.gate() == "launch"
    return project


def assert_recovers(project):
    from ope.flows.nightly import nightly

    assert_same_figures(nightly(project.path, day(3)), project.scratch(3))
    assert_one_run_each(project)


def assert_one_run_each(project):
    assert project.gate() == "launch"
    assert current_runs(project) == [
        (str(day(number)), name, verdict, str(number == 3).lower())
        for number in (2, 3)
        for name, verdict in (("bad", "reject"), ("good", "launch"))
    ]


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not (value := condition()):
        if time.monotonic() > deadline:
            process.kill()
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)
    return value


def test_sigkill_at_each_stage(prefect_server, project):
    folder, artifacts = study_folder(project.config), project.folder / ".ope" / "artifacts"
    stages = (
        (folder / "unfinished", "*"),
        (folder / "days", str(day(3))),
        (folder / "outbox", f"{day(3)}*"),
        (artifacts, "**/*.html"),
    )
    for where, pattern in stages:
        process = project.start("run", "--date", day(3))
        wait_for(lambda where=where, pattern=pattern: any(where.glob(pattern)), process)
        process.kill()
        process.communicate(timeout=400)
        _, answer, _ = project.command("gate", "good")
        assert (answer["verdict"], answer["date"]) in (
            (None, str(day(2))),
            (None, str(day(3))),
            ("launch", str(day(3))),
        )
    assert_recovers(project)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_behind(project, ending, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    (project.folder / "slow.py").write_text(SLOW)
    project.append('[candidates.slow]\nfunction = "slow.py:f"')
    process = project.start("run", "--date", day(3), env=own_environment(TMPDIR=str(temporary)))
    wait_for((project.folder / "scoring").exists, process)
    assert list(temporary.glob("ope-prefect-*"))
    family = descendants(process)
    assert survivors(family, "ope.tasks.services.prefect:temporary_app")
    process.send_signal(ending)
    _, errors = process.communicate(timeout=400)
    assert (process.returncode != 0, "Traceback" in errors) == (True, False), errors
    eventually(lambda: not survivors(family), seconds=300)
    assert not list(temporary.glob("ope-prefect-*"))


def test_two_runs_at_once_each_with_its_own_server(project):
    both = [project.start("run", "--date", day(3), env=own_environment()) for _ in range(2)]
    for process in both:
        _, errors = process.communicate(timeout=400)
        assert process.returncode == 0, errors
    assert_one_run_each(project)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_a_full_disk(prefect_server, project):
    from ope.flows.nightly import nightly

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    code, document, _ = project.command("run", "--date", day(3), preexec_fn=no_room)
    assert (code, document["exit"], project.gate()) == (1, 1, "unfinished")
    for kind in ("days", "outbox", "verdicts"):
        (study_folder(project.config) / kind / DRAFT).symlink_to("/dev/full")
        with pytest.raises(OSError, match="No space left"):
            nightly(project.path, day(3))
        assert project.gate() == "unfinished"
    assert_recovers(project)


def test_mlflow_down_and_then_a_gate_on_another_machine(prefect_server, project, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")  # The server may be slow on a busy machine.
    port, folder = free_port(), tmp_path_factory.mktemp("server")
    project.append(f'[mlflow]\nuri = "http://127.0.0.1:{port}"')
    elsewhere = Project(tmp_path_factory.mktemp("checkout"), project.path.read_text())
    code, result, errors = project.command("run", "--date", day(3))
    assert (code, verdicts(result)["good"], "the next run will deliver it" in errors) == (1, "launch", True)
    assert (project.command("gate", "good")[0], elsewhere.command("gate", "good")[0]) == (0, 1)

    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", str(folder)]
    with started(command, folder / "log", {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as server:
        server.wait_until_healthy(f"http://127.0.0.1:{port}/health", 400)
        assert elsewhere.gate() == "never_run"
        assert project.command("backfill", day(2), day(2))[0] == 0
        assert_one_run_each(project)
        assert [elsewhere.command("gate", name)[0] for name in ("good", "bad")] == [0, 4]

        process = project.start("run", "--date", day(4))
        wait_for(lambda: time.sleep(0.1) or elsewhere.gate(on=4) == "unfinished", process)
        process.kill()
        process.communicate(timeout=400)
        assert (elsewhere.command("gate", "good")[0], elsewhere.gate(about=3)) == (6, "launch")
        elsewhere.edit("[gate]", "[gate]\nmin_ess = 5")
        assert elsewhere.gate(about=3) == "config_changed"


def test_prefect_down(project):
    nowhere = own_environment(PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api")
    code, _, errors = project.command("run", "--date", day(3), env=nowhere)
    assert (code, "does not answer" in errors, project.gate()) == (1, True, "unfinished")


def test_a_proxy_is_not_used_for_a_local_server(prefect_server, project):
    with receiver() as proxy:
        environment = os.environ | {"HTTP_PROXY": f"http://{proxy.address}", "NO_PROXY": "", "no_proxy": ""}
        assert project.command("run", "--date", day(3), env=environment)[0] == 0
    assert (proxy.fetched, proxy.messages) == ([], [])


def test_a_night_that_is_stuck_in_a_thread_ends_at_its_time_limit(prefect_server, project):
    (project.folder / "slow.py").write_text(SLOW)
    project.edit("[schedule]", "[schedule]\nmax_minutes = 0.2")
    project.append('[candidates.slow]\nfunction = "slow.py:f"')
    process = project.start("run", "--date", day(3))
    _, errors = process.communicate(timeout=400)
    assert (process.returncode, "max_minutes is 0.2" in errors, "Traceback" in errors) == (1, True, False), errors
    assert project.gate() == "unfinished"
