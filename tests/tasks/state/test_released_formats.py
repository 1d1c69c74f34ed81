"""What a release stored must open, whole, in every later one. Never write these files again."""

import shutil
from pathlib import Path

from ope.tasks.report import render
from ope.tasks.state.journal import Journal
from tests.nights import Project, day


def test_format_1_verdicts_and_undelivered_nights_open(tmp_path):
    journal = Journal(Project(tmp_path).config)
    shutil.copytree(Path(__file__).with_name("format-1"), journal.folder)
    assert journal.latest_verdicts() == {"good": "launch", "bad": "reject"}
    (night,) = journal.undelivered()
    assert (night.date, night.result["rows"]) == (day(0), 600)
    assert "good is ready to launch" in render(night.result)
