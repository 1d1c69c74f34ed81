import numpy as np
import polars as pl
import pytest

import ope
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


START = np.datetime64("2024-03-04", "us")
SECOND = np.timedelta64(1, "s")
ALWAYS_1 = {"action": "action", "production": {"uniform": 2}, "candidates": {"new": {"always": 1}}}


def two_arms(rates=(0.2, 0.2), rows=20_000):
    """Requests, and their clicks five seconds later."""
    rng = np.random.default_rng(0)
    action = rng.integers(0, 2, rows)
    logs = pl.DataFrame({"id": np.arange(rows), "action": action, "ts": START + np.arange(rows) * 4 * SECOND})
    return logs, later(logs.filter(rng.random(rows) < np.take(rates, action)), seconds=5)


def later(rows, where=True, **delay):
    return rows.with_columns(pl.when(where).then(pl.col("ts") + pl.duration(**delay)).otherwise("ts"))


def judge(folder, logs, clicks, keys=ALWAYS_1, **settings):
    clicks.write_parquet(folder / "clicks.parquet")
    events = {"path": str(folder / "clicks.parquet"), "time": "ts", "on": ["id"], "window": "10m", "value": 1}
    rewards = {"click": {"events": events | {"max_silence": "1h"} | settings}}
    (candidate,) = ope.evaluate(logs, time="ts", rewards=rewards, **keys).candidates.values()
    return candidate.verdict, [reason.check for reason in candidate.reasons if reason.check == "uneven_events"]


SOME_OF_ARM_0 = (pl.col("action") == 0) & (pl.col("id") % 5 == 0)
UNEVEN = ("hold", ["uneven_events"])


def test_clicks_stamped_before_their_request_hold_until_the_skew_is_allowed_for(tmp_path):
    logs, clicks = two_arms()
    logs, clicks = later(logs, SOME_OF_ARM_0, seconds=20), clicks.drop("action")
    assert judge(tmp_path, logs, clicks) == UNEVEN
    assert judge(tmp_path, logs, clicks, after="-1m") == ("hold", [])
    assert judge(tmp_path, logs, clicks, max_unmatched=1) == ("launch", [])


def test_late_clicks_hold_even_if_the_logs_name_no_action(tmp_path):
    logs, clicks = two_arms()
    logs = logs.with_columns(propensity=0.5, target="action").drop("action")
    assert judge(tmp_path, logs, later(clicks, SOME_OF_ARM_0, hours=1), keys={}) == UNEVEN


@pytest.mark.parametrize("broken", [SOME_OF_ARM_0, pl.col("action") == 0], ids=["some", "all"])
def test_orphans_hold_if_they_name_their_action(tmp_path, broken):
    logs, clicks = two_arms()
    clicks = clicks.with_columns(id=pl.when(broken).then(-pl.col("id") - 1).otherwise("id"))
    assert judge(tmp_path, logs, clicks, max_unmatched=0.9) == UNEVEN


def test_a_worse_candidate_cannot_hide_its_complaints_outside_the_window(tmp_path):
    project = Project(tmp_path).log(2, 3)
    project.append(GUARDRAIL)
    events = pl.concat(map(decisions, (2, 3))).filter(pl.col("id") % 4 < 1 + pl.col("action"))
    project.write("complaints.csv", later(events, pl.col("id") % 4 == 1, hours=2).select("id", "ts"))
    for result in (project.scratch(3), project.night(3)):
        assert (verdicts(result)["good"], failed(result)["uneven_events"]) == ("hold", "hold")


def test_an_item_whose_clicks_come_late_holds_a_ranker(tmp_path):
    logs, _ = two_arms()
    logs = logs.select("id", "ts", shown=pl.concat_list("action", 1 - pl.col("action")))
    top = logs.select("id", "ts", action=pl.col("shown").list.first()).filter(pl.col("id") % 3 == 0)
    keys = {"shown": "shown", "production": {"uniform": 2}, "candidates": {"new": {"scores": {0: "low", 1: "high"}}}}
    logs, clicks = logs.with_columns(low=0.0, high=1.0), later(top, SOME_OF_ARM_0, hours=1)
    assert judge(tmp_path, logs, clicks, keys) == UNEVEN
    assert judge(tmp_path, logs, clicks, keys, on=["id", "shown"], event_on=["id", "action"]) == UNEVEN


@pytest.mark.parametrize("kind", ["slow", "unprompted", "orphaned", "slightly uneven"])
def test_a_real_gain_launches_beside_harmless_misses(tmp_path, kind):
    logs, clicks = two_arms(rates=(0.2, 0.3), rows=60_000)
    a_third = pl.col("id") % 3 == 0
    clicks = {
        "slow": later(clicks, a_third, hours=1),
        "unprompted": pl.concat([clicks, later(logs.filter(pl.col("id") % 5 == 0), hours=1)]),
        "orphaned": clicks.with_columns(id=pl.when(a_third).then(-pl.col("id") - 1).otherwise("id")),
        "slightly uneven": later(clicks, (pl.col("action") == 0) & (pl.col("id") % 50 == 0), hours=1),
    }[kind]
    assert judge(tmp_path, logs, clicks) == ("launch", [])


def test_a_window_that_no_day_can_settle_in_is_named(tmp_path):
    project = complaining(tmp_path)
    project.edit('"1h"', '"7d"')
    reason = project.night(3)["candidates"]["good"]["reasons"][0]
    assert (reason["check"], "window.days = 11" in reason["remedy"]) == ("unsettled_window", True)
    assert "window.days is 4" in check(project).stdout
