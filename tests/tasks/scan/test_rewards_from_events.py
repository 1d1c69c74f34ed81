from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import ope
from tests import nights


def evaluate(folder, decisions, events, *, on=("request",), aggregate="first", **keywords):
    events.write_csv(folder / "events.csv")
    stream = {"path": str(folder / "events.csv"), "time": "at", "on": on, "window": "1h", "aggregate": aggregate}
    rewards = {"click": {"events": stream | {"max_silence": "2d"}}}
    return ope.evaluate(
        decisions, time="at", propensity=0.5, rewards=rewards, candidates={"same": {"uniform": 2}}, **keywords
    )


def test_only_closed_windows_count(tmp_path):
    now = datetime.now(UTC)
    ago = lambda *minutes: [now - timedelta(minutes=each) for each in minutes]  # noqa: E731
    decisions = pl.DataFrame({"request": [1, 2, 3, 4, 5], "at": ago(300, 300, 300, 300, 10)})
    events = pl.DataFrame({"request": [1, 1, 3, 5], "at": ago(295, 295, 180, 5), "click": 1})
    result = evaluate(tmp_path, decisions, events)
    assert (result.rows, result.logged_value, result.counts["pending"]) == (4, 0.25, 1)
    assert result.notes == {f"{fate} click events": 1 for fate in ("matched", "duplicate", "late", "pending")}
    assert all(check.passed for check in result.checks)


def at(*minutes):
    return [datetime(2024, 5, 1, 23, 50, tzinfo=UTC) + timedelta(minutes=each) for each in minutes]


@pytest.mark.parametrize(("aggregate", "total"), [("first", 5), ("sum", 7)])
@pytest.mark.parametrize("keywords", [{}, {"date": date(2024, 5, 1), "days": 1}, {"features": ["slot"]}])
def test_slots_get_their_own_events_even_after_midnight(tmp_path, aggregate, total, keywords):
    decisions = pl.DataFrame({"request": "r", "slot": [1, 2], "at": at(0, 0)})
    events = pl.DataFrame({"request": ["r", "r", "r", "x"], "slot": [1, 1, 2, 1], "at": at(1, 20, 30, 99)})
    events = events.with_columns(click=pl.Series([1, 2, 4, 8]))
    result = evaluate(tmp_path, decisions, events, on=["request", "slot"], aggregate=aggregate, **keywords)
    assert result.logged_value * result.rows == total


def test_steps_of_an_episode_are_rewarded_before_it_is_assembled(tmp_path):
    decisions = pl.DataFrame({"request": [2, 1], "visit": "v", "step": [1, 0], "at": at(20, 0)})
    events = pl.DataFrame({"request": [1, 2, 9], "at": at(1, 21, 99), "click": [1, 2, 8]})
    assert evaluate(tmp_path, decisions, events, episode="visit", step="step", discount=0.5).logged_value == 2


def test_a_window_may_span_the_whole_of_a_day_on_which_the_clocks_go_forward(tmp_path):
    zone = "America/New_York"
    events = '[rewards.click.events]\npath = "events"\ntime = "ts"\non = ["id"]\nwindow = "1d"\nvalue = 1\n'
    project = nights.Project(tmp_path, f'{nights.NO_USERS}timezone = "{zone}"\n{events}')
    logs = pl.concat(nights.decisions(number) for number in range(-1, 11))
    clicks = logs.filter(click=1).select("id", pl.col("ts") + timedelta(hours=23, minutes=50))
    for name, rows in (("logs", logs.drop("click")), ("events", clicks)):
        for (day,), own in rows.group_by(pl.col("ts").dt.convert_time_zone(zone).dt.date().alias("day")):
            project.write(f"{name}/date={day}/0.parquet", own)
    nights.assert_same_figures(project.night(5, nights.morning_after(12)), project.scratch(5))


@pytest.mark.parametrize("given_as", ["path", "frame"])
def test_one_table_holds_the_decisions_and_every_kind_of_event(tmp_path, given_as):
    table = pl.DataFrame(
        {
            "name": ["shown", "shown", "view", "buy", "buy", "view", "buy"],
            "request": [1, 2, 1, 1, 1, 2, 9],
            "at": at(0, 0, 1, 2, 3, 4, 99),
            "amount": [None, None, None, 4, 2, 100, 1],
        }
    )
    table.write_csv(path := tmp_path / "all.csv")
    events = {"path": str(path), "time": "at", "on": ["request"], "window": "1h", "max_silence": "1d"}
    result = ope.evaluate(
        path if given_as == "path" else table,
        time="at",
        id="request",
        where="name = 'shown'",
        propensity=0.5,
        rewards={"amount": {"events": events | {"where": "name = 'buy'", "aggregate": "last"}}},
        candidates={"same": {"uniform": 2}},
    )
    assert (result.rows, result.logged_value, result.counts["filtered"]) == (2, 1, 5)
    assert (result.notes["matched amount events"], result.notes["filtered amount events"]) == (2, 4)
