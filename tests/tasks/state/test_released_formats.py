"""What a release stored must open, whole, in every later one. Never write these files again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

from ope.tasks.report import render
from ope.tasks.state.run_record import InputFiles
from ope.tasks.state.runs import RunStore
from tests.nights import Project, day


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


def test_a_file_whose_name_is_not_text_does_not_damage_a_night(tmp_path):
    project = Project(tmp_path).log(0, rows=300)
    files = InputFiles(days=None, since=day(0), versions={"\udcff": "1"}, contents={}, others=[])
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
