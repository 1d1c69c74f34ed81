import asyncio
from datetime import UTC, datetime

import pytest
from prefect.server.schemas.schedules import CronSchedule

from ope.config.pipeline import Config, Schedule
from ope.tasks.state.runs import RunStore
from ope.tasks.state.schedule import days_by_either_field, firings_around
from tests.nights import Project, day, morning_after, verdicts

STRAYS = [
    *("verdicts/2024-03-07.bak", "verdicts/2024-13-45", "unfinished/2024-03-09~", "unfinished/9999-99-99"),
    *("outbox/2024-03-05_notes", "outbox/2024-03-05_old/inside", "outbox/.writing/inside", "lock/inside"),
    *("days/copy/inside", "days/index/inside", "days/2024-03-06/inside", "spare/inside", "day-ages/inside"),
    *("days", "outbox", "verdicts", "unfinished"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Project(tmp_path).log(0, 1, 2, 3, rows=600)


@pytest.mark.parametrize("stray", STRAYS)
def test_nothing_stray_in_the_state_folder_blocks_a_night(project, stray):
    store = RunStore(project.config)
    (store.folder / stray).parent.mkdir(parents=True)
    (store.folder / stray).write_bytes(b"\xff stray")
    for number in (2, 3):
        with store.locked(day(number)):
            assert verdicts(project.night(number))["good"] == "launch"
    assert (project.gate(), [night.date for night in store.outbox.waiting()]) == ("launch", [day(2), day(3)])


def test_a_damaged_night_is_set_aside_and_named(project, caplog):
    project.night(2)
    project.night(3)
    outbox = RunStore(project.config).outbox
    first = min(outbox.folder.iterdir())
    first.write_text(first.read_text().replace('"reject"', '"launch"'))
    assert [night.date for night in outbox.waiting()] == [day(3)]
    assert f"unreadable-{first.name} is damaged" in caplog.text


def test_an_attempt_that_the_state_folder_refuses_still_closes_the_gate(project):
    project.night(2)
    marks = RunStore(project.config).folder / "unfinished"
    marks.rmdir()
    marks.symlink_to("/proc")  # which not even root can write to
    with pytest.raises(OSError, match="unfinished"):
        RunStore(project.config).begin(day(3))
    assert project.gate() == "unfinished"
    marks.unlink()
    assert project.gate() == "unfinished"
    project.night(3)
    assert project.gate() == "launch"


def test_a_look_at_today_leaves_the_gate_on_yesterday(project):
    project.night(2)
    RunStore(project.config).begin(day(3))
    assert project.gate(on=2) == "launch"
    project.night(3, now=morning_after(2))
    assert (project.gate(on=2), project.gate(on=2, about=3)) == ("launch", "hold")


@pytest.mark.parametrize("cron", ["0 3 */2 * 1-5", "0 3 1,15 * 1", "0 3 1-7 * */2", "0 3 * * 1", "30 1 5 * *"])
def test_prefect_fires_when_the_gate_expects(cron):
    start, config = datetime(2026, 1, 1, tzinfo=UTC), Config(schedule=Schedule(cron=cron))
    fired = asyncio.run(CronSchedule(cron=cron, timezone="UTC", day_or=days_by_either_field(cron)).get_dates(20, start))
    expected = [
        firings_around(config, datetime.fromtimestamp(t.timestamp() + 60, UTC))[1] for t in [start, *fired[:-1]]
    ]
    assert fired == expected
