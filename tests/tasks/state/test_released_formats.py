"""What a release stored must open, whole, in every later one. Never write these files again."""

import json
import shutil
from pathlib import Path

from ope.tasks.report import render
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


def test_the_outbox_is_plain_json_that_names_no_code(tmp_path):
    project = Project(tmp_path).log(0, rows=300)
    result, store = project.night(0), RunStore(project.config)
    (path,) = store.outbox.folder.iterdir()
    document = json.loads(path.read_bytes())
    assert (document["format"], document["night"]["result"], "ope.tasks" in path.read_text()) == (2, result, False)
    assert [night.result.to_dict() for night in store.outbox.waiting()] == [result]
