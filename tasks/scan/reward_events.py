"""Rewards from a second stream: each event goes to the latest decision with its keys, if it is within the window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope.config.events import Events
from ope.config.rewards import Reward
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.data.compiled import compiled
from ope.errors import Finding, InputError, nearest
from ope.tasks.scan.local_days import local_days
from ope.tasks.scan.outages import by_hour, outages
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import BATCH_ROWS, ReadLog
from ope.tasks.sources.shuffle import shuffle, stack

MATCHED, PENDING, LATE, ORPHANED = "matched", "pending", "late", "orphaned"
_IS_EVENT, _VALUE, _ID, _DECISION = "@is_event", "@event_value", "@event_id", "@decision"


def note(fate: str, reward: str) -> str:
    """The name under which the result counts such events."""
    return f"{fate} {reward} events"


def needs(events: Events) -> dict[str, Column]:
    """The columns of the decisions that the join needs, beside their time."""
    return {c.key(name): Column(name, Kind.KEY) for name in events.on}


def join_events(
    batches: Iterable[pl.DataFrame],
    name: str,
    reward: Reward,
    event_parts: Sequence[Part],
    read_log: ReadLog,
    *,
    timezone: str,
    now: datetime,
) -> Iterator[pl.DataFrame]:
    """The decisions with their reward, in another order. Those whose events may still come are left out as pending.

    A window closes once a later event shows that the stream got that far, so the parts must reach beyond it.
    Raises InputError if any events cannot be read, since no reward could then be trusted.
    """
    assert reward.events
    events, keys = reward.events, list(needs(reward.events))
    hours: list[pl.DataFrame] = []

    def both_streams() -> Iterator[pl.DataFrame]:
        for batch in _read_events(events, reward.column or name, event_parts, timezone):
            ahead = batch[c.TIME] > now.astimezone(UTC)  # a wrong clock must not vouch for the stream
            for day, count in (
                batch[c.TIME].filter(ahead).dt.convert_time_zone(timezone).dt.date().value_counts().rows()
            ):
                read_log.counts[day][note("future-dated", name)] += count
            batch = batch.filter(~ahead)
            hours.append(by_hour(batch[c.TIME], timezone, events=True))
            yield batch.with_columns(pl.lit(True).alias(_IS_EVENT))
        for batch in batches:
            if missing := [column for column, key in zip(events.on, keys, strict=True) if key not in batch]:
                message = f"Some logs have no column {missing[0]!r}, which ties them to the events of {name!r}."
                raise InputError(Finding("missing_column", message, "Check `on`."))
            if c.TIME not in batch:
                message = f"Some logs have no time, which the events of {name!r} are measured from."
                raise InputError(Finding("missing_column", message, "Set time under [logs]."))
            hours.append(by_hour(batch[c.TIME], timezone, events=False))
            yield batch

    join = None
    for rows in shuffle(both_streams(), keys):  # which reads everything before it yields
        if join is None:
            heard = stack([*hours, pl.DataFrame(schema={"decisions": pl.UInt32})])
            join = _Join(name, events, timezone, read_log, outages(heard, events.max_silence, now.astimezone(UTC)))
        for decisions in join.rewarded(rows):
            yield from decisions.iter_slices(BATCH_ROWS)


def _read_events(events: Events, value: str, parts: Sequence[Part], timezone: str) -> Iterator[pl.DataFrame]:
    keys = zip(needs(events), events.event_on or events.on, strict=True)
    columns = {alias: Column(name, Kind.KEY) for alias, name in keys} | {c.TIME: Column(events.time or "", Kind.TIME)}
    columns |= {_VALUE: Column(value, Kind.NUMBER)} if events.value is None else {}
    columns |= {_ID: Column(events.id, Kind.KEY)} if events.id else {}
    read_log = ReadLog()
    for batch in read(events, parts, columns, read_log, timezone=timezone):
        if missing := next((alias for alias in columns if alias not in batch), None):
            part, name = parts[batch[c.PART][0]], columns[missing].name
            message = f"{part.name} has no column {name!r}.{nearest(name, column_names(events, part))}"
            remedy = "Name the reward's column, or set value = 1 to count events." if missing == _VALUE else ""
            raise InputError(Finding("missing_column", message, remedy))
        if batch[c.TIME].has_nulls():
            row = batch.filter(pl.col(c.TIME).is_null()).row(0, named=True)
            seen = row.get(c.unparsed(c.TIME)) or ""
            message = f"{parts[row[c.PART]].name}, row {row[c.ROW]:,}: the event's time is {seen!r}."
            raise InputError(Finding("time", message, "Give every event a time, or set time_format."))
        constant = [] if events.value is None else [pl.lit(events.value, pl.Float64).alias(_VALUE)]
        yield batch.select(*map(batch.get_column, columns), *constant)
    if read_log.unreadable:
        raise InputError(*read_log.unreadable.values())


@dataclass(frozen=True)
class _Join:
    name: str
    events: Events
    timezone: str
    read_log: ReadLog
    outages: list[tuple[datetime | None, datetime | None]]

    def rewarded(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The decisions among rows that hold every decision and event of their keys: the settled, and the pending.

        They are kept apart because a batch with some rows left out is copied at each later step.
        """
        absent = {_IS_EVENT: pl.Boolean, _VALUE: pl.Float64, _ID: pl.Int64}
        rows = rows.with_columns(pl.lit(None, t).alias(column) for column, t in absent.items() if column not in rows)
        keys = [rows[key] for key in needs(self.events)]
        is_event = rows[_IS_EVENT].is_not_null()
        line = _timeline(keys, rows[c.TIME], is_event).with_columns(
            value=pl.lit(rows[_VALUE]).gather("row"),
            id=pl.lit(rows[_ID]).gather("row"),
            pending=self._pending(pl.col("time")),
        )
        totals = self._totals(line)
        tied = line.filter(~pl.col("event")).filter((pl.col("tie") | pl.col("tie").shift(-1)).fill_null(False))["row"]

        reward = pl.repeat(self.events.no_event, rows.height, dtype=pl.Float64, eager=True)
        reward.scatter(totals[_DECISION], totals["reward"].fill_null(float("nan")))
        why = pl.Series(dtype=pl.String).clear(rows.height)
        for places, problem in (
            (reward.is_nan().arg_true(), "an event's value is no number"),
            (tied, "several decisions share these keys and this time"),
            (
                (pl.DataFrame(keys).select(pl.any_horizontal(pl.all().is_null())).to_series() & ~is_event).arg_true(),
                "no key to join events on",
            ),
        ):
            if len(places):
                why.scatter(places.sort(), problem)
                reward.scatter(places, float("nan"))
        alias = c.reward(self.name)
        decisions = rows.with_columns(
            reward.alias(alias), *([why.alias(c.unparsed(alias))] if why.null_count() < rows.height else [])
        ).drop(_IS_EVENT, _VALUE, _ID)
        waits = rows.with_columns(waits=self._pending(pl.col(c.TIME)).fill_null(False))["waits"]
        reason = pl.col(c.LEFT_OUT).fill_null(PENDING) if c.LEFT_OUT in rows else pl.lit(PENDING).alias(c.LEFT_OUT)
        return decisions.filter(~is_event & ~waits), decisions.filter(~is_event & waits).with_columns(reason)

    def _pending(self, time: pl.Expr) -> pl.Expr:
        return pl.any_horizontal(
            (time + self.events.window > start if start else time.is_not_null()) & (time < end if end else True)
            for start, end in self.outages
        )

    def _totals(self, line: pl.DataFrame) -> pl.DataFrame:
        """The reward of each decision that has events. Every event is counted by its fate."""

        def of_decision(column: str) -> pl.Expr:
            return pl.when(~pl.col("event")).then(column).forward_fill()

        unnamed = pl.col("id").is_null()
        identity = pl.struct("key", "id", time=pl.when(unnamed).then("time"), value=pl.when(unnamed).then("value"))
        events = (
            line.with_columns(
                of_decision("row").alias(_DECISION),
                decided=pl.when(of_decision("key") == pl.col("key")).then(of_decision("time")),
                pending=of_decision("pending"),
            )
            .filter("event")
            .with_columns(
                fate=pl.when(~identity.is_first_distinct() & pl.col("key").is_not_null())
                .then(pl.lit("duplicate"))
                .when(pl.col("decided").is_null())
                .then(pl.lit(ORPHANED))
                .when(pl.col("time") - pl.col("decided") > self.events.window)
                .then(pl.lit(LATE))
                .when("pending")
                .then(pl.lit(PENDING))
                .otherwise(pl.lit(MATCHED))
            )
        )
        when = pl.when(pl.col("fate").is_in([MATCHED, PENDING])).then("decided").otherwise("time")
        day = local_days(events.select(when).to_series(), self.timezone)
        for fate, on, count in events.with_columns(day=day).group_by("fate", "day").len().rows():
            self.read_log.counts[on][note(fate, self.name)] += count
        value = pl.col("value").fill_null(float("nan"))
        total = {"first": value.first(), "sum": value.sum(), "max": value.nan_max(), "mean": value.mean()}
        return events.filter(pl.col("fate") == MATCHED).group_by(_DECISION).agg(reward=total[self.events.aggregate])


@compiled
def _is_shared(hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """True for each hash that occurs twice, and for the few others that meet one in a table of counts."""
    counts = np.zeros(2 ** int(np.log2(len(hashes) + 1) + 4), np.uint8)
    slots = hashes & np.uint64(len(counts) - 1)
    for slot in slots:
        counts[slot] = min(counts[slot] + 1, 2)
    shared: NDArray[np.bool_] = counts[slots] > 1
    return shared


def _timeline(keys: list[pl.Series], time: pl.Series, is_event: pl.Series) -> pl.DataFrame:
    """Rows by key and time, a decision before the events of its own instant, with a number for each key."""
    names = [key.name for key in keys]
    line = pl.DataFrame([*keys, time.alias("time"), is_event.alias("event")]).with_row_index("row").drop_nulls("time")
    # Most decisions share their key with no event and no other decision, and need no place in the order.
    key_hashes = line.select(names).hash_rows().to_numpy()
    line = line.filter(pl.Series(_is_shared(key_hashes)) | line["event"]).sort(*names, "time", "event", "row")
    key = pl.when(pl.all_horizontal(pl.col(names).is_not_null())).then(pl.struct(names).rle_id())
    line = line.select("row", "time", "event", key=key)
    return line.with_columns(tie=(pl.col("key") == pl.col("key").shift()) & (pl.col("time") == pl.col("time").shift()))
