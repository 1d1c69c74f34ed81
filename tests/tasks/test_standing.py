import shutil
from datetime import timedelta

import polars as pl
import pytest

from ope.errors import ConfigError
from ope.tasks import noticeboard
from ope.tasks.standing import ask
from ope.tasks.state.files import study_folder
from ope.tasks.state.journal import Journal
from ope.tasks.state.versions import config_versions
from tests.nights import CONFIG, Project, day, decisions, morning_after

TABLE = '[candidates.table]\ntable = "table.csv"\non = ["action"]'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", f"{CONFIG}{TABLE}").log(0, 1, 2, 3)
    project.write("table.csv", pl.DataFrame({"action": [0, 1], "probability": [0.2, 0.8]}))
    project.night(3)
    assert [project.gate(name) for name in ("good", "bad", "table")] == ["launch", "reject", "launch"]
    return project


def test_there_is_no_verdict_before_a_run(tmp_path):
    assert Project(tmp_path).gate() == "never_run"
    assert [path.name for path in tmp_path.iterdir()] == ["ope.toml"]
    with pytest.raises(ConfigError, match="Did you mean 'good'"):
        Project(tmp_path).gate("goood")


def test_an_old_verdict_answers_only_for_its_own_day(project):
    assert [project.gate(on=number) for number in (4, 5)] == ["launch", "too_old"]
    assert [project.gate(on=500, about=number) for number in (3, 2)] == ["launch", "never_run"]


def test_a_fresh_verdict_on_old_logs_is_too_old(project):
    project.append("[watch]\nmax_missing_days = 3")
    assert project.night(5)["candidates"]["good"]["verdict"] == "launch"
    assert project.gate(on=5) == "too_old"


def test_an_unfinished_night_never_falls_back_to_an_older_launch(project):
    Journal(project.config).begin(day(1))
    assert (project.gate(), project.gate(about=1)) == ("launch", "unfinished")
    Journal(project.config).begin(day(4))
    assert (project.gate(), project.gate(about=3)) == ("unfinished", "launch")
    project.log(4).night(4)
    assert project.gate(on=4) == "launch"


def test_a_damaged_verdict_never_falls_back_to_an_older_launch(project):
    project.log(4).night(4)
    path = study_folder(project.config) / "verdicts" / str(day(4))
    path.write_bytes(path.read_bytes()[:-1])
    assert project.gate(on=4) == "never_run"


def test_an_earlier_day_does_not_displace_a_newer_verdict(project):
    project.log(4, rates=(1.5, 0), rows=3000).night(4)
    newer = project.gate(on=4)
    project.night(3)
    assert project.gate(on=4) == newer != "launch"


def test_a_changed_table_voids_only_its_candidate(project):
    project.write("table.csv", pl.DataFrame({"action": [0, 1], "probability": [0.8, 0.2]}))
    assert (project.gate("table"), project.gate("good")) == ("candidate_changed", "launch")


def test_a_changed_baseline_voids_the_others(project):
    project.append('[gate]\nbaseline = "table"')
    project.night(3)
    project.write("table.csv", pl.DataFrame({"action": [0, 1], "probability": [0.0, 1.0]}))
    assert project.gate("good") == "candidate_changed"


def test_settings_void_a_verdict_if_they_could_change_it(project):
    original = project.path.read_text()
    for addition, expected in {
        "[gate]\nmin_ess = 101": "config_changed",
        "[candidates.even]\nuniform = 2": "config_changed",
        "[watch]\nmin_volume = 0.9": "config_changed",
        "[gate]\nlooks = 30\nmax_age_days = 9": "launch",
        '# a comment\n[schedule]\ncron = "0 9 * * *"': "launch",
    }.items():
        project.path.write_text(f"{original}\n{addition}")
        assert project.gate() == expected, addition


def test_changed_logs_void_a_verdict_but_later_days_do_not(project):
    assert project.log(4).gate() == "launch"
    late = project.write(f"logs/date={day(2)}/late.parquet", decisions(2, 10))
    assert project.gate() == "data_changed"
    late.unlink()
    assert (project.gate(), project.log(1, seed=9).gate()) == ("launch", "data_changed")
    shutil.rmtree(project.folder / "logs")
    assert project.gate() == "data_changed"
    project.append("[watch]\nbind_files = false")
    assert project.gate() == "launch"


@pytest.mark.parametrize("path", ["logs", "../logs", "{here}/logs", "/data/logs", "s3://bucket/logs"])
def test_another_checkout_of_a_config_shares_a_version(tmp_path, path):
    text = CONFIG.replace('"logs"', f'"{path.format(here=tmp_path / "here")}"')
    here, there = (config_versions(Project(tmp_path / name, text).config) for name in ("here", "deep/there"))
    other = config_versions(Project(tmp_path / "here", CONFIG.replace('"logs"', '"other"')).config)
    assert {*here} & {*there}
    assert not {*here} & {*other}


def test_from_afar_a_verdict_lapses_when_the_next_night_is_due(project, monkeypatch):
    standings = Journal(project.config).entry(day(3)).standings
    shutil.rmtree(project.folder / ".ope")
    monkeypatch.setattr(noticeboard, "read", lambda config, asked: (standings, []))  # all that MLflow ever heard

    def gate(finished, now, about=None):
        standings["good"]["finished"] = finished.isoformat()
        answer = ask(project.config, "good", about, now)
        return answer["verdict"] or answer["reasons"][0]["check"]

    ran, due, minute = morning_after(3), morning_after(4), timedelta(minutes=1)
    assert [gate(ran, due - minute), gate(ran, due + minute)] == ["launch", "overdue"]
    assert gate(ran, due + minute, about=day(3)) == "launch"
    assert gate(due + minute, due + 2 * minute) == "launch"  # run by hand since
