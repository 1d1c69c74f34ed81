"""When an event stream was not heard from, so that its silence is never taken for "no event"."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from ope.tasks.sources.shuffle import stack
from ope.thresholds import ENOUGH_EVENTS, ENOUGH_ROWS

_QUARTER_HOUR = 900_000_000  # microseconds
# How long after its decision an event may come, before a silence in the stream counts as an outage.
_USUAL_DELAY = timedelta(minutes=30)


def by_quarter_hour(times: pl.Series) -> pl.DataFrame:
    """All that `outages` needs to know of a batch of decisions or events. Some zones' hours start on a quarter."""
    time = pl.col(times.name)
    quarters = times.drop_nulls().to_frame().group_by(quarter=time.to_physical() // _QUARTER_HOUR)
    return quarters.agg(rows=pl.len().cast(pl.Int64), first=time.min(), last=time.max())


def outages(
    decisions: Sequence[pl.DataFrame], events: Sequence[pl.DataFrame], zone: str, max_silence: timedelta, now: datetime
) -> list[tuple[datetime | None, datetime | None]]:
    """The spans, in order, for which the events are not known. The last has no end, and one may have no start."""
    if not decisions or not any(map(len, events)):
        return [(None, None)]
    decided = stack(decisions).select("quarter", decisions="rows", began="first")
    quarters = stack([decided, stack(events).rename({"rows": "events"})])
    start = (pl.col("quarter") * _QUARTER_HOUR).cast(pl.Datetime("us", "UTC"))
    local = start.dt.convert_time_zone(zone)
    hours = (
        quarters.group_by(day=local.dt.date(), hour=start - pl.duration(minutes=local.dt.minute()))
        .agg(pl.col("decisions", "events").sum(), pl.col("began", "first").min(), pl.col("last").max())
        .sort("hour")
        .with_columns(since=pl.col("last").forward_fill(), until=pl.col("first").backward_fill())
    )
    heard = pl.col("events") > 0
    events_today = pl.col("events").sum().over("day")
    decisions_today = pl.col("decisions").sum().over("day")
    silent_share = pl.col("decisions").filter(~heard).sum().over("since", "day") / decisions_today
    # It is more than the plain share, since a long outage lowers the day's own count.
    missed = -events_today * (1 - silent_share.clip(0, 23 / 24)).log()
    # Chance explains neither a whole day of decisions with no event, nor a silence in which many events were due.
    suspect = ((events_today == 0) & (decisions_today >= ENOUGH_ROWS)) | (missed.fill_nan(0) >= ENOUGH_EVENTS)
    gaps = hours.filter(~heard & suspect & (pl.col("until") - pl.col("began") > _USUAL_DELAY))
    gaps = gaps.group_by("since", "until", maintain_order=True).agg(pl.col("began").min())
    spans = [(since, until) for since, until, began in gaps.rows() if until - (since or began) > max_silence]
    return [*spans, (min(now, hours["since"][-1] + max_silence), None)]
