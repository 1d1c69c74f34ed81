"""Projects on disk with a real MLflow: two that share one, an empty night, and a copy."""

import shutil
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest

from ope.flows.gate import ask
from ope.flows.history import history
from ope.inference.ab_tests import LiftInterval
from ope.tasks.deliver import deliver
from ope.tasks.services.mlflow import connect
from ope.tasks.state.input_files import logs_origin
from ope.tasks.state.storage import study_folder
from ope.tasks.tracking.ab_tests import observe
from ope.tasks.tracking.verdicts import close_gate
from tests.nights import CONFIG, Project, current_runs, day, morning_after


@pytest.fixture
def checkouts(tmp_path, mlflow_uri):
    text = CONFIG.replace('"shop"', f'"{uuid4()}"') + f'[mlflow]\nuri = "{mlflow_uri}"'
    return Project(tmp_path / "here", text), Project(tmp_path / "there", text)


@pytest.fixture
def ci(checkouts, tmp_path):
    return Project(tmp_path / "ci", checkouts[0].path.read_text())


def run(project, number, **changes):
    project.night(number, **changes)
    deliver.fn(project.config)


def latest(project):
    return {(when, verdict) for when, name, verdict, flag in current_runs(project) if (name, flag) == ("good", "true")}


def test_on_the_same_logs_the_newer_verdict_counts_wherever_it_was_reached(checkouts):
    here, there = checkouts
    for project in checkouts:
        project.edit('"logs"', f'"{here.folder}/logs"')
    run(here.log(0, 1, 2, 3), 3)
    assert (here.gate(), there.gate()) == ("launch", "launch")
    here.log(0, 1, 2, 3, rates=(0.6, 0.2))
    assert there.gate() == "data_changed"  # Only MLflow could tell it which files to look at.
    close_gate(there.config, day(3))
    assert here.gate() == "unfinished"
    run(there, 3)
    assert (here.gate(), here.gate(about=3)) == ("reject", "reject")
    here.log(0, 1, 2, 3).night(3)  # which MLflow has yet to hear of
    assert here.gate() == "launch"


@pytest.mark.parametrize("laptop_day", [3, 4])
def test_a_run_on_other_logs_does_not_overrule_production(checkouts, ci, laptop_day):
    production, laptop = checkouts
    run(production.log(0, 1, 2, 3, rates=(0.6, 0.2)), 3)
    (warning,) = ask(ci.config, "good", None, morning_after(3)).warnings
    assert (ci.gate(), warning.check) == ("reject", "data_unchecked")
    run(laptop.log(0, 1, 2, 3, 4), laptop_day)
    assert (production.gate(on=4), ci.gate(on=4)) == ("reject", "other_logs")
    assert latest(ci) == {(str(day(3)), "reject"), (str(day(laptop_day)), "launch")}
    observed = LiftInterval(0.0)
    assert observe(production.config, "good", day(3), observed)[0].verdict == "reject"
    assert history(ci.config).filter(candidate="good")["verdict"].to_list() == ["reject", "launch"]
    with connect(ci.config) as mlflow:
        for each in mlflow.runs({"ope.logs": ask(laptop.config, "good", None, morning_after(4)).record.origin}):
            mlflow.client.delete_run(each.info.run_id)
    assert ci.gate() == "reject"


def test_a_run_on_other_logs_neither_clears_nor_causes_productions_failure(checkouts, ci):
    production, laptop = checkouts
    run(production.log(0, 1, 2, 3), 3)
    close_gate(laptop.config, day(3))
    assert (production.gate(), ci.gate()) == ("launch", "unfinished")
    close_gate(production.config, day(3))
    run(laptop.log(0, 1, 2, 3), 3)
    assert ci.gate() == "unfinished"
    run(production, 3)
    assert ci.gate() == "launch"


def run_nightly(project, *numbers):
    for number in numbers:
        run(project, number, finished=morning_after(number))


@pytest.mark.parametrize("rates", [(0.6, 0.2), (0.2, 0.6)])
def test_a_trial_does_not_open_the_gate_while_production_is_down(checkouts, ci, rates):
    production, laptop = checkouts
    run_nightly(production.log(0, 1, 2, 3, rates=rates), 3)
    run_nightly(laptop.log(3, 4, 5, 6), 6)
    assert (production.gate(on=6), ci.gate(on=6)) == ("too_old", "other_logs")


@pytest.mark.parametrize("laptop_day", [0, 1])
def test_a_trial_does_not_stand_in_for_a_production_that_is_on_the_first_release(checkouts, ci, laptop_day):
    production, laptop = checkouts
    shutil.copytree(Path(__file__).parents[1] / "state/format-1", study_folder(production.config))
    deliver.fn(production.config)
    run(laptop.log(0, 1), laptop_day)
    assert ci.gate(on=1) == "other_logs"
    run(production.log(0, 1), laptop_day)
    assert (ci.gate(on=1), latest(ci)) == ("launch", {(str(day(laptop_day)), "launch")})


def declare(production, *others):
    for project in (production, *others):
        project.append(f'production_logs = "{logs_origin(production.config)}"')


def test_logs_that_have_moved_take_over_once_they_are_declared(checkouts, ci):
    old, new = checkouts
    run_nightly(old.log(0, 1, 2, 3, rates=(0.6, 0.2)), 3)
    run_nightly(new.log(3, 4, 5, 6, 7, 8), 5, 6, 7)
    assert ci.gate(on=7) == "other_logs"
    declare(new, ci)
    assert ci.gate(on=7) == "launch"
    run_nightly(new, 8)
    assert (ci.gate(on=8), latest(ci)) == ("launch", {(str(day(8)), "launch")})


def test_beside_a_declared_production_a_trial_has_no_say(checkouts, ci):
    production, laptop = checkouts
    declare(production, laptop, ci)
    run(laptop.log(0, 1, 2, 3, 4), 4)
    (reason,) = ask(ci.config, "good", None, morning_after(4)).reasons
    assert reason.check == "never_run" and f"only on {logs_origin(laptop.config)}" in reason.message
    run(production.log(0, 1, 2, 3, rates=(0.6, 0.2)), 3)
    run(laptop, 4)
    assert [each.gate(on=4) for each in (production, laptop, ci)] == ["reject"] * 3
    close_gate(laptop.config, day(3))
    assert ci.gate() == "reject"
    close_gate(production.config, day(3))
    assert ci.gate() == "unfinished"


def test_a_trial_on_old_logs_does_not_close_the_gate(checkouts, ci):
    production, laptop = checkouts
    run_nightly(production.log(5, 6, 7, 8, 9), 8)
    run(laptop.log(0, 1, 2, 3, rates=(0.6, 0.2)), 3, finished=morning_after(8) + timedelta(hours=9))
    assert ci.gate(on=8) == "launch"
    run_nightly(production, 9)
    assert ci.gate(on=9) == "launch"


def test_what_a_function_read_is_checked_in_ci_however_much_it_was(checkouts, ci):
    production = checkouts[0].log(0, 1, 2, 3)
    for project in (production, ci):
        project.edit('target = "good"', 'function = "policy.py:f"')
        code = "from pathlib import Path\nfor n in range(200): (Path(__file__).parent / f'w{n}').read_text()\n"
        (project.folder / "policy.py").write_text(f"{code}def f(rows): return rows['good']")
        for number in range(200):
            (project.folder / f"w{number}").write_text("1")
    run(production, 3)
    assert ci.gate() == "launch"
    (ci.folder / "w99").write_text("2")
    assert ci.gate() == "candidate_changed"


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
