"""Projects on disk with a real MLflow: two that share one, an empty night, and a copy."""

import shutil
from pathlib import Path
from uuid import uuid4

import pytest

from ope.tasks import deliver
from ope.tasks.services.mlflow import connect
from tests.nights import CONFIG, Project, current_runs, day


@pytest.fixture
def checkouts(tmp_path, mlflow_uri):
    text = CONFIG.replace('"shop"', f'"{uuid4()}"') + f'[mlflow]\nuri = "{mlflow_uri}"'
    return Project(tmp_path / "here", text), Project(tmp_path / "there", text)


def run(project, number):
    project.night(number)
    deliver.deliver_all(project.config)


def latest(project):
    return {(when, verdict) for when, name, verdict, flag in current_runs(project) if (name, flag) == ("good", "true")}


def test_the_newer_verdict_counts_wherever_it_was_reached(checkouts):
    here, there = checkouts
    run(here.log(0, 1, 2, 3), 3)
    assert here.gate() == "launch"
    deliver.begin(there.config, day(3))
    assert here.gate() == "unfinished"
    run(there.log(0, 1, 2, 3, rates=(0.6, 0.2)), 3)
    assert (here.gate(), here.gate(about=3)) == ("reject", "reject")
    here.night(3)  # which MLflow has yet to hear of
    assert here.gate() == "launch"
    assert here.log(2, seed=1).gate() == "data_changed"


def test_an_empty_night_gives_up_latest_but_keeps_the_gate_closed(checkouts):
    here, there = checkouts
    run(here.log(0, 1, 2, 3), 20)
    assert (latest(here), here.gate(on=20)) == ({(str(day(20)), "invalid")}, "too_old")
    run(here, 3)
    assert latest(here) == {(str(day(3)), "launch")}
    for project in checkouts:
        project.append("[gate]\nmax_age_days = 99")
    assert (here.gate(on=20), there.gate(on=20), there.gate(about=3)) == ("invalid", "invalid", "launch")
    run(here, 21)
    run(here, 2)
    assert latest(here) == {(str(day(21)), "invalid")}


def test_a_copied_project_keeps_its_artifacts_to_itself(tmp_path, mlflow_uri, config, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    old = Project(tmp_path / "old é").log(0, 1, 2, 3, 4)
    with connect(config):  # a database to start from, since making one takes seconds
        (old.folder / ".ope").mkdir()
        shutil.copy(mlflow_uri.removeprefix("sqlite:///"), old.folder / ".ope")
    run(old, 3)
    shutil.copytree(old.folder, tmp_path / "new")
    shutil.rmtree(old.folder)
    new = Project(tmp_path / "new")
    run(new, 4)
    assert not old.folder.exists()
    with connect(new.config) as mlflow:
        runs = mlflow.runs({"candidate": "good"})
        reports = [mlflow.client.download_artifacts(each.info.run_id, "report.html") for each in runs]
    assert [Path(report).stat().st_size > 0 for report in reports] == [True, True]
