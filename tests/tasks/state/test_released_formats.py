"""What a release stored must open, whole, in every later one. Never write these files again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

import pytest

from ope.flows.history import history
from ope.tasks.report import render
from ope.tasks.state.days_seen import days_seen
from ope.tasks.state.manifest import Manifest
from ope.tasks.state.runs import RunStore
from ope.tasks.state.storage import study_folder
from tests.nights import Project, day, decisions


def test_format_1_verdicts_and_undelivered_nights_open(tmp_path):
    store = RunStore(Project(tmp_path).config)
    shutil.copytree(Path(__file__).with_name("format-1"), store.folder)
    assert store.latest_verdicts() == {"good": "launch", "bad": "reject"}
    (night,) = store.outbox.waiting()
    assert (night.date, night.result.rows, night.result.candidates["good"].lift) == (day(0), 600, 0.1486111513638223)
    assert store.entry(day(0)).verdicts["good"].finished == night.finished
    assert "good is ready to launch" in render(night.result)
    store.outbox.remove(night)
    assert not list(store.outbox.folder.iterdir())


def test_format_2_verdicts_and_undelivered_nights_open(tmp_path):
    store = RunStore(Project(tmp_path).config)
    shutil.copytree(Path(__file__).with_name("format-2"), store.folder)
    (night,), entry = store.outbox.waiting(), store.entry(day(0))
    assert entry.verdicts == {name: replace(night.verdict(name), headline=ANY) for name in ("good", "bad")}
    assert (night.result.rows, night.origin, entry.files) == (600, "/srv/logs on production", night.input_files)
    assert list(entry.files[""].versions) == [f"logs/date={day(0)}/0.parquet"]


def upgraded(folder, release):
    """A copy of the project in `released`, with the state that one night of that release left there."""
    released = Path(__file__).with_name("released")
    shutil.copytree(released / "project", folder, dirs_exist_ok=True)
    project = Project(folder, (folder / "ope.toml").read_text())
    shutil.copytree(released / release, study_folder(project.config))
    return project


@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_a_releases_night_opens_and_the_next_one_follows_it(tmp_path, release):
    project = upgraded(tmp_path, release)
    (night,) = RunStore(project.config).outbox.waiting()
    assert (night.result.rows, "good" in render(night.result)) == (300, True)
    assert history(project.config).select("candidate", "verdict").rows() == [("bad", "reject"), ("good", "launch")]
    assert project.gate(on=1) == {"0.1.0": "earlier_release", "0.3.0": "launch"}[release]
    assert project.night(1)["logged_value"] == pytest.approx(night.result.logged_value)
    assert (project.gate(on=1), project.gate("bad", on=1)) == ("launch", "reject")


def test_a_verdict_of_0_3_0_stays_bound_to_its_logs_and_policies(tmp_path):
    project = upgraded(tmp_path, "0.3.0")
    assert [*days_seen(project.config)] == [day(0), day(1)]
    assert (project.log(2).gate(on=1), project.gate("bad", on=1)) == ("launch", "reject")
    (tmp_path / "bad.csv").write_text("action,probability\n0,0.8\n1,0.2\n")
    assert project.gate("bad", on=1) == "candidate_changed"
    late = project.write(f"logs/date={day(2)}/late.csv", decisions(1, 5))
    assert project.gate(on=1) == "data_changed"
    late.unlink()
    project.write(f"logs/date={day(0)}/0.csv", decisions(0, 150))
    assert project.gate(on=1) == "data_changed"


def test_a_file_whose_name_is_not_text_does_not_damage_a_night(tmp_path):
    project = Project(tmp_path).log(0, rows=300)
    days = day(0), day(0)
    files = Manifest(window=days, span=days, since=day(0), days={"": {"\udcff": (1, "1")}}, versions={"\udcff": "1"})
    project.night(0, input_files={"": files}, origin="/\udcff")
    store = RunStore(project.config)
    assert [night.input_files for night in store.outbox.waiting()] == [store.entry(day(0)).files] == [{"": files}]


def test_the_outbox_is_plain_json_that_names_no_code(tmp_path):
    project = Project(tmp_path).log(0, rows=300)
    result, store = project.night(0), RunStore(project.config)
    (path,) = store.outbox.folder.iterdir()
    document = json.loads(path.read_bytes())
    assert (document["format"], document["night"]["result"], "ope.tasks" in path.read_text()) == (2, result, False)
    assert [night.result.to_dict() for night in store.outbox.waiting()] == [result]
