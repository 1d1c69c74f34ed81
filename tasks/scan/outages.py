"""When an event stream was not heard from, so that its silence is never taken for "no event"."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

_QUARTER_HOUR = 900_000_000  # microseconds
_MISSED_EVENTS = 20  # expected in a silence, at that day's events per decision: too many for chance
_DECISIONS_IN_A_DAY = 100  # with no event all day


def by_hour(times: pl.Series, timezone: str, *, events: bool) -> pl.DataFrame:
    """All that `outages` needs to know of a batch of decisions or events."""
    # Quarter hours first, as some zones' hours start on them and the zone is slow to apply to every row.
    micros = np.sort(times.drop_nulls().to_physical().to_numpy(), kind="stable")  # quick on times that are in order
    quarter = micros // _QUARTER_HOUR
    starts = np.flatnonzero(np.diff(quarter, prepend=quarter[:1] - 1))
    rows = np.diff(starts, append=len(micros))
    moments = {"quarter": quarter[starts] * _QUARTER_HOUR}
    if events:
        moments |= {"first": micros[starts], "last": micros[starts + rows - 1]}
    counted = pl.DataFrame(moments).cast(times.dtype).hstack([pl.Series("events" if events else "decisions", rows)])
    local = pl.col("quarter").dt.convert_time_zone(timezone)
    return counted.with_columns(day=local.dt.date(), hour=pl.col("quarter") - pl.duration(minutes=local.dt.minute()))


def outages(
    hours: pl.DataFrame, max_silence: timedelta, now: datetime
) -> list[tuple[datetime | None, datetime | None]]:
    """The spans, in order, for which the events are not known. The last has no end, and one may have no start."""
    if "events" not in hours.columns or not hours["events"].sum():
        return [(None, None)]
    heard = pl.col("events") > 0
    events_today = pl.col("events").sum().over("day")
    decisions_today = pl.col("decisions").sum().over("day")
    silent_share = pl.col("decisions").filter(~heard).sum().over("since", "day") / decisions_today
    # More than the plain share, since a long outage lowers the day's own count.
    missed = -events_today * (1 - silent_share.clip(0, 23 / 24)).log()
    suspect = ((events_today == 0) & (decisions_today >= _DECISIONS_IN_A_DAY)) | (missed.fill_nan(0) >= _MISSED_EVENTS)
    hours = (
        hours.group_by("day", "hour")
        .agg(pl.col("decisions", "events").sum().cast(pl.Int64), pl.col("first").min(), pl.col("last").max())
        .sort("hour")
        .with_columns(since=pl.col("last").forward_fill(), until=pl.col("first").backward_fill())
    )
    gaps = hours.filter(~heard & suspect & pl.col("until").is_not_null()).select("since", "until")
    spans = [(a, b) for a, b in gaps.unique(maintain_order=True).rows() if b - (a or hours["hour"][0]) > max_silence]
    return [*spans, (min(now, hours["since"][-1] + max_silence), None)]
