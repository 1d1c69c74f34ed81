"""What a release stored must open, whole, in every later one. Never write these files again."""

import shutil
from pathlib import Path

from ope.tasks.report import render
from ope.tasks.state.runs import RunStore
from tests.nights import Project, day


def test_format_1_verdicts_and_undelivered_nights_open(tmp_path):
    store = RunStore(Project(tmp_path).config)
    shutil.copytree(Path(__file__).with_name("format-1"), store.folder)
    assert store.latest_verdicts() == {"good": "launch", "bad": "reject"}
    (night,) = store.undelivered()
    assert (night.date, night.result["rows"]) == (day(0), 600)
    assert "good is ready to launch" in render(night.result)
