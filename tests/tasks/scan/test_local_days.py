from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest

from ope.tasks.scan.local_days import local_days


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Santiago", "America/Havana", "Asia/Kathmandu"])
@pytest.mark.parametrize("quarters", [3, 200, 40_000, 400_000])
def test_days_are_those_of_the_zone(zone, quarters):
    micros = (1_893_000 + np.random.default_rng(0).integers(quarters, size=50_000)) * 900 * 10**6
    times = pl.Series(np.r_[micros, micros - 1]).cast(pl.Datetime("us", "UTC"))
    assert local_days(times, zone).equals(times.dt.convert_time_zone(zone).dt.date())


@pytest.mark.parametrize(("zone", "year"), [("America/Los_Angeles", 1), ("Asia/Tokyo", 9999)])
def test_a_stand_in_time_at_the_calendars_end_has_a_day(zone, year):
    moment = (datetime.min if year == 1 else datetime.max).replace(tzinfo=UTC)
    assert local_days(pl.Series([moment]), zone).item() == (date.min if year == 1 else date.max)
