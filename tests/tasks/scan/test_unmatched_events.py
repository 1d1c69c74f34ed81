import polars as pl
import pytest

from tests.flows.test_check import check
from tests.nights import Project, day, decisions, failed, verdicts

GUARDRAIL = """
[rewards.complaint]
goal = "minimize"
range = [0, 1]
margin = 0.02
[rewards.complaint.events]
path = "complaints.csv"
time = "ts"
on = ["id"]
window = "1h"
value = 1
max_silence = "1d"
"""
LATER = pl.col("ts") + pl.duration(hours=2)


def complaining(folder, *changes, logged=(2, 3), heard=(2, 3)):
    """Complaints follow the action that `good` prefers, so it must be rejected."""
    project = Project(folder).log(*logged)
    project.append(GUARDRAIL)
    events = pl.concat(map(decisions, heard)).filter(action=1).gather_every(4).select("id", "ts")
    project.write("complaints.csv", events.with_columns(*changes))
    return project


@pytest.mark.parametrize(
    "fault",
    [LATER, pl.format("r{}", "id").alias("id"), pl.when(pl.col("id") % 50 == 0).then("ts").otherwise(LATER)],
    ids=["clock", "keys", "most"],
)
def test_a_failed_join_does_not_pass_a_guardrail(tmp_path, fault):
    project = complaining(tmp_path, fault)
    for result in (project.scratch(3), project.night(3)):
        assert (verdicts(result)["good"], failed(result)["unmatched_events"]) == ("hold", "hold")


def test_a_join_that_broke_on_the_last_day_holds(tmp_path):
    fault = pl.when(pl.col("ts").dt.date() == day(3)).then(pl.col("id") // 2).otherwise("id")
    result = complaining(tmp_path, fault, logged=range(4), heard=range(4)).night(3)
    assert verdicts(result)["good"] == "hold"
    assert str(day(3)) in result["candidates"]["good"]["reasons"][0]["message"]


def test_the_share_is_a_setting_but_some_events_must_match(tmp_path):
    most = complaining(tmp_path / "most", pl.when(pl.col("id") % 5 == 0).then("ts").otherwise(LATER))
    every = complaining(tmp_path / "all", LATER)
    for project in (most, every):
        project.append("max_unmatched = 1")
    assert ["unmatched_events" in failed(project.scratch(3)) for project in (most, every)] == [False, True]


@pytest.mark.parametrize("logged", [[3], range(-4, 8)])
def test_events_of_other_days_do_not_count(tmp_path, logged):
    project = complaining(tmp_path, logged=logged, heard=range(-4, 8))
    for result in (project.scratch(3), project.night(3)):
        assert (verdicts(result)["good"], "unmatched_events" in failed(result)) == ("reject", False)


def test_check_shows_where_events_went(tmp_path):
    shown = check(complaining(tmp_path, LATER)).stdout
    assert "late complaint events" in shown
    assert "WILL HOLD" in shown
