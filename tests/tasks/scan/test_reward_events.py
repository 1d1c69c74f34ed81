from collections import Counter
from datetime import UTC, date, datetime, timedelta
from math import isnan

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope.config.events import Events
from ope.config.rewards import Reward
from ope.config.source import Source
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import ConfigError, InputError
from ope.tasks.config import parse
from ope.tasks.scan.reward_events import join_events, needs
from ope.tasks.sources import frame_part, list_parts, read, shuffle
from ope.tasks.sources.base import ReadLog

START = datetime(2024, 5, 1, tzinfo=UTC)
REWARD = c.reward("click")


def at(minutes):
    return START + timedelta(minutes=minutes)


def table(rows, *names):
    frame = pl.DataFrame(rows, schema=names, orient="row")
    return frame.with_columns(ts=pl.Series([at(m) for m in frame["ts"]], dtype=pl.Datetime("us", "UTC")))


def join(decisions, events, now=10_000, **settings):
    """The decisions, which keep their order, and the counts of events."""
    settings = parse(
        Events, {"path": "unused", "time": "ts", "on": ("id",), "window": "1h", "value": 1} | settings, "events"
    )
    read_log = ReadLog()
    logs = read(Source(), [frame_part(decisions)], needs(settings) | {c.TIME: Column("ts", Kind.TIME)}, read_log)
    slices = (piece for batch in logs for piece in batch.iter_slices(max(5, decisions.height // 4)))
    parts = list_parts(settings) if events is None else [frame_part(events)]
    joined = join_events(slices, "click", Reward(events=settings), parts, read_log, timezone="UTC", now=at(now))
    return pl.concat([*joined, pl.DataFrame(schema={c.LEFT_OUT: pl.String})], how="diagonal"), read_log.counts


def test_only_closed_windows_count_and_every_other_event_is_reported():
    decisions = table([("a", 0), ("b", 1), ("c", 2), ("d", 3), ("e", 290)], "id", "ts")
    events = table([("a", 5), ("a", 5), ("c", 122), ("e", 295), ("z", 7)], "id", "ts")
    rows, counts = join(decisions, events, now=300, aggregate="sum")
    assert rows[c.LEFT_OUT].to_list() == [None] * 4 + ["pending"]
    assert rows[REWARD][:4].mean() == 0.25
    fates = ("matched", "duplicate", "late", "pending", "orphaned")
    assert counts == {date(2024, 5, 1): {f"{fate} click events": 1 for fate in fates}}


@pytest.mark.parametrize(("aggregate", "total"), [("first", 5), ("sum", 7), ("max", 6), ("mean", 5.5)])
def test_each_slot_gets_its_own_events(aggregate, total):
    decisions = table([(7, 1, 0), (7, 2, 0)], "id", "slot", "ts")
    events = table([("7", 1.0, 2, 2), ("7", 1.0, 1, 1), ("7", 2.0, 3, 4)], "request", "slot", "ts", "click")
    keys = {"on": ("id", "slot"), "event_on": ("request", "slot")}
    rows, _ = join(decisions, events, **keys, value=None, aggregate=aggregate, max_silence="1d")
    assert rows[REWARD].sum() == total


def test_only_the_plain_spelling_of_a_number_meets_that_number():
    events = table([("7", 1), ("007", 2), ("+8", 2), ("x", 2), (None, 3), (None, 3)], "id", "ts")
    rows, counts = join(table([(7, 0), (8, 0)], "id", "ts"), events, aggregate="sum", max_silence="1d")
    assert rows[REWARD].to_list() == [1, 0]
    assert counts[START.date()] == {"matched click events": 1, "orphaned click events": 5}


def test_a_pair_of_keys_does_not_meet_its_reverse():
    decisions, events = table([(1, 2, 0), (2, 1, 0)], "a", "b", "ts"), table([(2, 1, 1)], "a", "b", "ts")
    assert join(decisions, events, on=("a", "b"), max_silence="1d")[0][REWARD].to_list() == [0, 1]


def test_an_id_tells_a_resent_event_from_a_new_one():
    events = table([(1, 5, "x"), (1, 6, "x"), (1, 6, "y"), (1, 7, None), (1, 8, None)], "id", "ts", "event")
    rows, _ = join(table([(1, 0)], "id", "ts"), events, id="event", aggregate="sum", max_silence="1d")
    assert rows[REWARD].to_list() == [4]


def test_a_stream_that_stopped_leaves_later_decisions_pending():
    decisions = table([(1, 0), (2, 100), (3, 500)], "id", "ts")
    events = table([(1, 5), (2, 130), (9, 99_999)], "id", "ts")  # the last is from a wrong clock
    assert join(decisions, events)[0][c.LEFT_OUT].to_list() == [None, "pending", "pending"]
    assert join(decisions, events, max_silence="2h")[0][c.LEFT_OUT].to_list() == [None, None, "pending"]
    assert join(decisions, events.clear())[0][c.LEFT_OUT].to_list() == ["pending"] * 3


@pytest.mark.parametrize(("start", "end"), [(1440, 2880), (1800, 2100), (0, 600), (1470, 2880)])
def test_an_outage_is_not_taken_for_no_event(start, end):
    decisions = table([(minute, minute) for minute in range(3 * 1440)], "id", "ts")
    events = table([(m, m + 1) for m in range(0, 3 * 1440, 4) if not start <= m + 1 < end], "id", "ts")
    counted = join(decisions, events)[0].filter(pl.col(c.LEFT_OUT).is_null())
    assert (counted[REWARD] == (counted[c.key("id")] % 4 == 0)).all()
    assert counted.height > 3 * 1440 - (end - start) - 140


def test_a_daily_send_whose_events_begin_in_the_next_hour_is_no_outage():
    sends = [(1000 * day + user, 1440 * day + 590 + user / 100) for day in range(3) for user in range(1000)]
    events = [(key, sent + 10 + key % 1000 / 20) for key, sent in sends[::4]]
    rows, _ = join(table(sends, "id", "ts"), table([*events, (0, 9000.0)], "id", "ts"))
    assert (rows[c.LEFT_OUT].null_count() if c.LEFT_OUT in rows else 3000, rows[REWARD].sum()) == (3000, 750)


def test_a_quiet_night_is_no_outage():
    minutes = [minute for minute in range(3 * 1440) if minute % 1440 > 600]
    decisions, events = (table([(m, m) for m in minutes[::step]], "id", "ts") for step in (1, 4))
    assert not join(decisions, events, window="1d")[0][c.LEFT_OUT][:800].is_not_null().any()


def test_a_day_that_converts_far_less_than_the_others_has_no_outage():
    decisions = table([(minute, minute) for minute in range(3 * 1440)], "id", "ts")
    minutes = [m for m in range(3 * 1440) if m % (300 if m // 1440 == 1 else 2) == 0]
    counted = join(decisions, table([(m, m) for m in minutes], "id", "ts"))[0][c.LEFT_OUT][:4000]
    assert counted.is_null().all()


def test_a_lone_event_in_the_hour_after_its_decision_is_no_outage():
    counted, _ = join(table([(1, 59)], "id", "ts"), table([(1, 61), (2, 200)], "id", "ts"))
    assert counted.select(REWARD, c.LEFT_OUT).rows() == [(1, None)]


def test_a_reward_that_cannot_be_known_is_not_made_up():
    decisions = table([(1, 0), (1, 0), (None, 0), (2, 0), (3, 0)], "id", "ts")
    events = table([(1, 1, 1.0), (None, 1, 1.0), (2, 1, 1.0), (2, 2, None)], "id", "ts", "click")
    rows, _ = join(decisions, events, value=None, aggregate="max", no_event=-1, max_silence="1d")
    assert [isnan(reward) or reward for reward in rows[REWARD]] == [True, True, True, True, -1]
    assert "share these keys" in rows[c.unparsed(REWARD)][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,ts,click\n1,2024-05-01 00:05,1\n2", "cut off"),
        ("id,ts,click\n1,soon,1\n", "row 2: the event's time is 'soon'"),
        ("id,ts,clicks\n1,2024-05-01 00:05,1\n", "Did you mean 'clicks'"),
    ],
)
def test_broken_events_fail_the_join(tmp_path, text, message):
    (tmp_path / "events.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        join(table([(1, 0)], "id", "ts"), None, path=str(tmp_path), value=None)


@pytest.mark.parametrize("window", ["1", "1 month", "0h", "-1h", "9999d"])
def test_a_window_needs_a_length_and_a_unit(window):
    with pytest.raises(ConfigError, match="window"):
        parse(Events, {"path": "events", "time": "ts", "on": ("id",), "window": window}, "events")


moments = st.tuples(st.integers(0, 5), st.integers(0, 200))


@given(st.lists(moments, min_size=1, unique=True), st.lists(moments, min_size=1))
def test_a_join_that_spills_equals_a_plain_loop(decisions, events):
    expected = Counter()
    for key, minute in set(events):
        latest = max((made for made in decisions if made[0] == key and made[1] <= minute), default=None)
        if latest and minute - latest[1] <= 60:
            expected[latest] += 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "ROWS_IN_MEMORY", 8)
        rows, counts = join(table(decisions, "id", "ts"), table(events, "id", "ts"), aggregate="sum", max_silence="1d")
    assert rows[REWARD].to_list() == [expected[decision] for decision in decisions]
    assert sum(day.total() for day in counts.values()) == len(events)
    assert sum(day["matched click events"] for day in counts.values()) == rows[REWARD].sum()


@pytest.mark.parametrize(("max_silence", "left_out"), [("1d", None), ("1h", "pending")])
def test_max_silence_covers_the_wait_for_the_first_event(max_silence, left_out):
    decisions = table([(user, 0) for user in range(2000)], "id", "ts")
    events = table([*((user, 180) for user in range(200)), (0, 600)], "id", "ts")
    rows, _ = join(decisions, events, window="4h", max_silence=max_silence)
    assert rows[c.LEFT_OUT].unique().to_list() == [left_out]


def test_an_event_goes_to_the_latest_decision_whose_window_has_opened():
    decisions = table([("a", 0), ("a", 100), ("b", 0)], "id", "ts")
    events = table([("a", 120, 1), ("a", 180, 2), ("a", 181, 4), ("a", 230, 8), ("b", 119, 16)], "id", "ts", "click")
    rows, counts = join(decisions, events, after="2h", window="3h", value=None, aggregate="last", max_silence="1d")
    assert rows[REWARD].to_list() == [2, 8, 0]
    assert counts[START.date()] == {"matched click events": 3, "late click events": 1, "early click events": 1}


def test_a_decision_waits_only_for_outages_within_its_window():
    decisions = table([(minute, minute) for minute in range(3 * 1440)], "id", "ts")
    events = table([(m, m + 240) for m in range(0, 3 * 1440, 4) if not 1800 <= m + 240 < 2100], "id", "ts")
    pending = join(decisions, events, after="3h", window="5h")[0][c.LEFT_OUT].is_not_null()
    assert [pending[minute] for minute in (1490, 1510, 1910, 1930)] == [False, True, True, False]


def test_a_window_must_open_before_it_closes():
    with pytest.raises(ConfigError, match="after must be less"):
        parse(Events, {"path": "events", "time": "ts", "on": ("id",), "window": "1h", "after": "1h"}, "events")
