from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope.config.source import Source
from ope.data import columns as c
from tests.tasks.sources.reading import TIME, refusal, rows

MOMENT = datetime(2024, 3, 13, 14, 30, tzinfo=UTC)
SPELLINGS = [
    "2024-03-13T14:30:00Z",
    "2024-03-13T14:30:00.0000000Z",
    "2024-03-13 14:30:00 UTC",
    "2024-03-13 20:00:00+05:30",
    "2024-03-13T09:30:00.000-0500",
    "2024-03-13 16:30+02",
    "2024-03-13 15:30:00",
    "2024-03-13T15:30",
    "2024/03/13 15:30",
    "13.03.2024 15:30",
    "13/03/2024 15:30:00",
    "13-Mar-2024 15:30",
    "March 13, 2024 3:30 PM",
    "Wed, 13 Mar 2024 14:30:00 GMT",
    "13/Mar/2024:15:30:00 +0100",
    "Wednesday, March 13, 2024, 3:30\u202fPM",
    "2024-03-13 15:30:00,000",
    "20240313153000",
    "1710340200",
    "1710340200.0",
    "1710340200000",
]


def times(values, zone="Europe/Berlin"):
    return rows(pl.DataFrame({"t": values}), timezone=zone, t=TIME)["t"].to_list()


@pytest.mark.parametrize("value", [*SPELLINGS, 1710340200.0, *(1710340200 * 1000**n for n in range(4)), MOMENT])
def test_each_spelling(value):
    assert times([value, None]) == [MOMENT, None]


def test_all_spellings_in_one_column():
    assert times(SPELLINGS) == times(SPELLINGS[::-1]) == [MOMENT] * len(SPELLINGS)


@pytest.mark.parametrize("value", [date(2024, 3, 13), "2024-03-13", 20240313, "3/13/2024"])
def test_a_date_is_midnight_in_the_zone(value):
    assert times([value]) == [datetime(2024, 3, 12, 23, tzinfo=UTC)]


def test_clock_changes():
    skipped, repeated = datetime(2024, 3, 31, 2, 30), datetime(2024, 10, 27, 2, 30)
    assert times([skipped, repeated]) == [None, datetime(2024, 10, 27, 0, 30, tzinfo=UTC)]
    assert times([date(2024, 9, 8)], "America/Santiago") == [datetime(2024, 9, 8, 4, tzinfo=UTC)]  # no midnight


NO_TIMES = [
    "soon",
    "01-02-03",
    "01/02/24",
    "2024-02-30",
    "2024-03",
    "13 at 2024",
    "2024-03-13 15:30 EST",
    45364,
    1e30,
]


@pytest.mark.parametrize("value", NO_TIMES)
def test_what_is_no_time_is_kept_as_text(value):
    table = rows(pl.DataFrame({"t": [value]}), t=TIME)
    assert (table["t"][0], table[c.unparsed("t")][0]) == (None, str(value))


def test_day_and_month_are_never_guessed(tmp_path):
    (tmp_path / "log.csv").write_text("t,r\n01/02/2024,1\n")
    assert "'01/02/2024' in column 't', row 2" in refusal(tmp_path, t=TIME)
    assert rows(Source(path=str(tmp_path), time_format="%d/%m/%Y"), t=TIME)["t"][0].month == 2
    assert "could come first" in refusal(pl.DataFrame({"t": ["13/02/2024", "02/13/2024"]}), t=TIME)
    assert "could come first" in refusal(pl.DataFrame({"t": ["02.01.2024", "02.13.2024"]}), t=TIME)


def test_a_day_that_comes_first_does_not_reorder_dates_that_start_with_the_year():
    assert [each.month for each in times(["13/02/2024", "01/02/2024", "2024/02/01", "20240201"], "UTC")] == [2] * 4


def test_a_declared_unit_admits_small_epochs(tmp_path):
    (tmp_path / "log.csv").write_text("t,r\n1500,1\n")
    assert rows(Source(path=str(tmp_path), time_format="epoch_ms"), t=TIME)["t"][0].timestamp() == 1.5


offsets = st.sampled_from([0, 60, -210, 345]).map(lambda minutes: timezone(timedelta(minutes=minutes)))
moments = st.datetimes(datetime(1980, 1, 1), datetime(2100, 1, 1), timezones=offsets)


@given(st.lists(st.tuples(moments, st.sampled_from(["seconds", "milliseconds", "microseconds"])), min_size=1))
def test_mixed_offsets_and_precisions_agree_with_the_standard_library(spelled):
    texts = [moment.isoformat(timespec=precision) for moment, precision in spelled]
    assert times(texts) == [datetime.fromisoformat(text) for text in texts]


@pytest.mark.parametrize(
    ("stamp", "spelling", "minute"), [(2024030412, "%Y%m%d%H", 0), (202403041230, "%Y%m%d%H%M", 30)]
)
def test_a_compact_time_is_not_taken_for_an_epoch(tmp_path, stamp, spelling, minute):
    assert "or an epoch" in refusal(pl.DataFrame({"t": [None, stamp]}), t=TIME)
    (tmp_path / "log.csv").write_text(f"t,r\n{stamp},1\n")
    assert "or an epoch" in refusal(tmp_path, t=TIME)
    read = rows(Source(path=str(tmp_path), time_format=spelling), t=TIME)
    assert read["t"][0] == datetime(2024, 3, 4, 12, minute, tzinfo=UTC)


@pytest.mark.parametrize("start", [datetime(2024, 1, 10), datetime(2024, 3, 30), datetime(2024, 10, 26)])
def test_many_local_times_are_read_as_each_would_be_alone(start):
    """Berlin's clocks change in the second and third of these spans."""
    naive = pl.datetime_range(start, start + timedelta(2), "1m", eager=True)
    local = naive.dt.replace_time_zone("Europe/Berlin", ambiguous="earliest", non_existent="null")
    read = rows(pl.DataFrame({"t": naive}), timezone="Europe/Berlin", t=TIME)["t"]
    assert read.to_list() == local.dt.convert_time_zone("UTC").to_list()
