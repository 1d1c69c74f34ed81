import shutil
import socket
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from ope.config.gate import Gate
from ope.errors import ConfigError
from ope.flows.gate import ask, recorded_here
from ope.tasks.state.fingerprints import config_fingerprints
from ope.tasks.state.runs import RunStore
from ope.tasks.state.storage import study_folder
from ope.tasks.tracking import verdicts
from tests.nights import CONFIG, Project, day, morning_after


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
    RunStore(project.config).begin(day(1))
    assert (project.gate(), project.gate(about=1)) == ("launch", "unfinished")
    RunStore(project.config).begin(day(4))
    assert project.gate(on=3) == "launch"  # That day is not over yet.
    assert (project.gate(on=4), project.gate(about=3)) == ("unfinished", "launch")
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


def test_without_its_shared_mlflow_the_state_folder_answers_until_a_night_is_due(project):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        project.append(f'[gate]\nmax_age_days = 9999\n[mlflow]\nuri = "http://127.0.0.1:{refusing.getsockname()[1]}"')
        now = RunStore(project.config).finished_at(day(3))
        assert ask(project.config, "good", None, now).verdict == "launch"
        assert "Only the state folder" in ask(project.config, "good", None, now).warnings[0].message
        assert ask(project.config, "good", None, now + timedelta(2)).reasons[0].check == "overdue"


@pytest.mark.parametrize("path", ["logs", "../logs", "{here}/logs", "/data/logs", "s3://bucket/logs"])
def test_another_checkout_of_a_config_shares_a_version(tmp_path, path):
    text = CONFIG.replace('"logs"', f'"{path.format(here=tmp_path / "here")}"')
    here, there = (config_fingerprints(Project(tmp_path / name, text).config) for name in ("here", "deep/there"))
    other = config_fingerprints(Project(tmp_path / "here", CONFIG.replace('"logs"', '"other"')).config)
    assert {*here} & {*there}
    assert not {*here} & {*other}


def test_from_afar_a_verdict_lapses_when_the_next_night_is_due(project, monkeypatch):
    attempt = replace(recorded_here(RunStore(project.config), day(3)), run_id="1")
    shutil.rmtree(project.folder / ".ope")
    project.append("[watch]\nbind_files = false")
    monkeypatch.setattr(verdicts, "read", lambda config, asked: ([attempt], {}))  # all that MLflow ever heard

    def gate(finished, now, about=None):
        attempt.verdicts["good"] = replace(attempt.verdicts["good"], finished=finished)
        answer = ask(project.config, "good", about, now)
        return answer.verdict or answer.reasons[0].check

    ran, due, minute = morning_after(3), morning_after(4), timedelta(minutes=1)
    assert [gate(ran, due - minute), gate(ran, due + minute)] == ["launch", "overdue"]
    assert gate(ran, due + minute, about=day(3)) == "launch"
    assert gate(due + minute, due + 2 * minute) == "launch"  # run by hand since


def test_a_key_that_a_later_release_adds_voids_nothing_until_it_is_set(project):
    @dataclass(frozen=True, kw_only=True)
    class LaterGate(Gate):
        novel: int = 7

    def versions(**keys):
        return config_fingerprints(replace(project.config, gate=LaterGate(**vars(project.config.gate), **keys)))

    assert versions() == config_fingerprints(project.config) != versions(novel=8)


def test_a_reward_with_no_keys_and_the_order_of_rewards_count(tmp_path):
    texts = ("[rewards.a]", "[rewards.a]\n[rewards.b]", "[rewards.b]\n[rewards.a]")
    assert len({config_fingerprints(Project(tmp_path, text).config) for text in texts}) == 3


def test_a_changed_production_voids_every_verdict_and_summary(project):
    project.write("production.csv", pl.DataFrame({"action": [0, 1], "probability": [0.5, 0.5]}))
    project.append('[production]\ntable = "production.csv"\non = ["action"]')
    project.night(3)
    assert project.gate() == "launch"
    project.write("production.csv", pl.DataFrame({"action": [0, 1], "probability": [0.3, 0.7]}))
    assert project.gate() == "candidate_changed"
    project.night(3)
    assert project.gate() == "invalid"


def test_a_verdict_of_the_first_release_is_named_and_needs_a_new_run(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(Path(__file__).parents[1] / "tasks/state/format-1", study_folder(project.config))
    (reason,) = ask(project.config, "good", None, morning_after(0)).reasons
    assert reason.check == "earlier_release" and "2024-03-04 was launch" in reason.message


def test_a_run_for_today_leaves_yesterdays_verdict_current(project):
    project.log(4, hours=2, rows=100).night(4, now=morning_after(3))
    assert ask(project.config, "good", None, morning_after(3)).date == day(3)


def test_a_family_answers_with_its_best_member(project):
    project.append("[candidates.one]\nalways = 1\nactions = 2\nepsilon = [1, 0.2, 0.6]")
    project.append("[candidates.zero]\nalways = 0\nactions = 2\nepsilon = [0.2, 0.6]")
    best = project.night(3)["best"]
    answer = ask(project.config, "one", None, morning_after(3))
    assert (answer.candidate, answer.verdict, best) == ("one/0.2", "launch", {"one": "one/0.2"})
    assert (project.gate("one/1"), project.gate("zero")) == ("hold", "reject")
