"""Rewards from a second stream: each event goes to the latest decision with its keys, if it is within the window.

The decisions wait whole and in order. Only their times and a 64-bit hash of their keys are shuffled to meet the events,
and each reward is then sent back to its decision's batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial, reduce
from itertools import chain, islice
from operator import or_

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints
from ope.config.events import Events
from ope.config.rewards import Reward
from ope.data import columns as c
from ope.data.clusters import Hashes
from ope.data.columns import Column, Kind
from ope.data.compiled import compiled, read_only
from ope.data.profile import PENDING
from ope.errors import Finding, InputError, nearest
from ope.tasks.scan.local_days import local_days
from ope.tasks.scan.outages import by_quarter_hour, outages
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.shuffle import Spill, hashed, in_ranges, stack
from ope.tasks.sources.threads import in_order

MATCHED, LATE, ORPHANED = "matched", "late", "orphaned"
_VALUE, _ID = "@event_value", "@event_id"
_EPOCH = date(1970, 1, 1)
_ENTRY = {"batch": pl.UInt32, "row": pl.UInt32, "value": pl.Float64, "identity": pl.UInt64}  # beside key and time
_TOTAL = {"row": pl.UInt32, "reward": pl.Float64, "events": pl.Int64}  # beside the batch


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
    """The same batches with their reward. Decisions whose events may still come are left out as pending.

    A window closes once a later event shows that the stream got that far, so the parts must reach beyond it.
    Raises InputError if any events cannot be read, since no reward could then be trusted.
    """
    assert reward.events
    join = _Join(name, reward.events, timezone, now.astimezone(UTC), read_log)
    with closing(Spill()) as waiting:
        events = map(join.event_entries, _read_events(reward.events, reward.column or name, event_parts, timezone))
        decisions = (join.decision_entries(batch, waiting) for batch in batches)
        timelines = in_ranges(chain(events, decisions), lambda entries: entries["key"].to_numpy())
        timelines = chain(list(islice(timelines, 1)), timelines)  # Both streams have now been read to their end.
        is_pending = join.is_pending()
        for totals, batch in zip(_by_batch(join.totals(timelines), len(join.decided)), waiting.read(), strict=True):
            yield join.rewarded(batch, totals, is_pending)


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
        yield batch if events.value is None else batch.with_columns(pl.lit(events.value, pl.Float64).alias(_VALUE))
    if read_log.unreadable:
        raise InputError(*read_log.unreadable.values())


@dataclass(frozen=True)
class _Join:
    name: str
    events: Events
    timezone: str
    now: datetime
    read_log: ReadLog
    decided: list[pl.DataFrame] = field(default_factory=list)  # for each batch of decisions, its quarter hours
    heard: list[pl.DataFrame] = field(default_factory=list)  # the same for the events

    def event_entries(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Each event's key, time and value, and an identity that only its duplicates share."""
        ahead = batch[c.TIME] > self.now  # A wrong clock must not vouch for the stream.
        self._count("future-dated", batch[c.TIME].filter(ahead))
        batch = batch.filter(~ahead)
        self.heard.append(by_quarter_hour(batch[c.TIME]))
        key = pl.Series(hashed(batch, needs(self.events)))
        if (keyless := self._keyless(batch)).any():  # With a key of its own, such an event is orphaned.
            key = pl.Series(hashed(batch, [c.PART, c.ROW])).zip_with(keyless, key)
        batch = batch.with_columns(key=key)
        identity = pl.Series(hashed(batch, ["key", c.TIME, _VALUE]))
        if self.events.id:
            identity = identity.zip_with(batch[_ID].is_null(), pl.Series(hashed(batch, ["key", _ID])))
        return pl.DataFrame({"key": key, "time": batch[c.TIME], "value": batch[_VALUE], "identity": identity})

    def decision_entries(self, batch: pl.DataFrame, waiting: Spill) -> pl.DataFrame:
        """Each decision's key and time, and where to find it among those that are waiting."""
        if missing := [column.name for alias, column in needs(self.events).items() if alias not in batch]:
            message = f"Some logs have no column {missing[0]!r}, which ties them to the events of {self.name!r}."
            raise InputError(Finding("missing_column", message, "Check `on`."))
        if c.TIME not in batch:
            message = f"Some logs have no time, which the events of {self.name!r} are measured from."
            raise InputError(Finding("missing_column", message, "Set time under [logs]."))
        entries = pl.DataFrame({"key": hashed(batch, needs(self.events)), "time": batch[c.TIME]})
        entries = entries.with_row_index("row").with_columns(batch=pl.lit(len(self.decided), pl.UInt32))
        waiting.write(batch)
        self.decided.append(by_quarter_hour(batch[c.TIME]))
        return entries.filter(~self._keyless(batch) & batch[c.TIME].is_not_null())

    def totals(self, timelines: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Of the decisions that have events or a tie. The events that give no reward are counted here."""
        for totals, unmatched in in_order(partial(_attributed, settings=self.events), timelines, threads=1):
            for fate, times in unmatched.items():
                self._count(fate, times)
            yield totals

    def is_pending(self) -> pl.Expr:
        """Whether a decision's window overlaps an outage."""
        time, window = pl.col(c.TIME), self.events.window
        spans = outages(self.decided, self.heard, self.timezone, self.events.max_silence, self.now)
        return pl.any_horizontal(
            (time > pl.lit(start) - window if start else time.is_not_null()) & (time < end if end else True)
            for start, end in spans
        ).fill_null(False)

    def rewarded(self, batch: pl.DataFrame, totals: pl.DataFrame, is_pending: pl.Expr) -> pl.DataFrame:
        """The batch with its rewards, which are NaN where they cannot be known. Its events are counted here."""
        row, events = totals["row"].to_numpy().astype(np.intp), totals["events"].to_numpy()
        pending, times = batch.select(is_pending).to_series(), batch[c.TIME].gather(row)
        waits = pending.to_numpy()[row]
        self._count(MATCHED, times, events * ~waits)
        if pending.any():
            self._count(PENDING, times, events * waits)
            reasons = batch.get_column(c.LEFT_OUT, default=None), pl.when(pending).then(pl.lit(PENDING))
            batch = batch.with_columns(pl.coalesce(reasons).alias(c.LEFT_OUT))
        alias, reward = c.reward(self.name), np.full(batch.height, self.events.no_event, np.float64)
        reward[row] = totals["reward"].to_numpy()
        for places, problem in (
            (np.flatnonzero(np.isnan(reward)), "an event's value is no number"),
            (np.sort(row[events == 0]), "several decisions share these keys and this time"),
            (np.flatnonzero(self._keyless(batch).to_numpy()), "no key to join events on"),
        ):
            if len(places):
                reward[places] = np.nan
                why = batch.get_column(c.unparsed(alias), default=pl.Series(dtype=pl.String).clear(batch.height))
                batch = batch.with_columns(why.scatter(places, problem).alias(c.unparsed(alias)))
        return batch.hstack([pl.Series(alias, reward)])

    def _keyless(self, batch: pl.DataFrame) -> pl.Series:
        return reduce(or_, (batch[key].is_null() for key in needs(self.events)))

    def _count(self, fate: str, times: pl.Series, events: Ints | None = None) -> None:
        """Under each time's day, so many events or else one."""
        if len(times):
            days = local_days(times, self.timezone).to_physical().to_numpy()
            first, counts = _EPOCH + timedelta(int(days.min())), np.bincount(days - days.min(), events)
            for day in np.flatnonzero(counts).tolist():
                self.read_log.counts[first + timedelta(day)][note(fate, self.name)] += int(counts[day])


def _attributed(timeline: pl.DataFrame, settings: Events) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """From all the entries of some keys: the decisions' totals, and by fate the times of the events that have none.

    A decision that shares its keys and time with another has a total of no events.
    """
    timeline = stack([pl.DataFrame(schema=_ENTRY), timeline]).rechunk()
    time, is_event = timeline["time"].to_physical().to_numpy(), timeline["row"].is_null().to_numpy()
    order = np.argsort(2 * time + is_event, kind="stable")  # A decision comes before the events of its own instant.
    latest = _latest_alike(read_only(timeline["key"].to_numpy()), ~is_event, order)
    tied = np.flatnonzero(~is_event & (latest >= 0) & (time[latest] == time))

    events = order.compress(is_event[order])
    identity, decision = read_only(timeline["identity"].gather(events).to_numpy()), latest[events]
    duplicate = _latest_alike(identity, np.ones(len(events), bool), np.arange(len(events))) >= 0
    orphaned = ~duplicate & (decision < 0)
    late = ~duplicate & ~orphaned & (time[events] - time[decision] > settings.window // timedelta(microseconds=1))
    unmatched = {"duplicate": duplicate, ORPHANED: orphaned, LATE: late}
    matched = events[~(duplicate | orphaned | late)]

    counts = np.bincount(latest[matched], minlength=len(time))
    rewards = _aggregated(settings.aggregate, timeline["value"].gather(matched).to_numpy(), latest[matched], counts)
    rewarded, ties = np.flatnonzero(counts > 0), np.union1d(tied, latest[tied])
    totals = timeline["batch", "row"][np.append(rewarded, ties)].with_columns(
        reward=np.pad(rewards[rewarded], (0, len(ties))), events=np.pad(counts[rewarded], (0, len(ties)))
    )
    return totals, {fate: timeline["time"].gather(events[chosen]) for fate, chosen in unmatched.items()}


@compiled
def _latest_alike(keys: Hashes, eligible: Flags, order: Ints) -> Ints:
    """For each entry, the latest eligible one before it in that order with the same key, or -1."""
    # The table uses open addressing, and is at most half full.
    table = np.full(2 ** int(np.log2(len(keys) + 1) + 2), -1, np.int32)
    last_slot, latest = len(table) - 1, np.empty(len(keys), np.intp)
    for entry in order:
        slot = np.intp(keys[entry] & np.uint64(last_slot))
        while table[slot] >= 0 and keys[table[slot]] != keys[entry]:
            slot = (slot + 1) & last_slot
        latest[entry] = table[slot]
        if eligible[entry]:
            table[slot] = entry
    return latest


def _aggregated(how: str, values: Floats, decision: Ints, counts: Ints) -> Floats:
    """For each decision, of its events' values, which are in order of time. NaN spreads."""
    if how in ("sum", "mean"):
        return np.bincount(decision, values, len(counts)) / (counts.clip(1) if how == "mean" else 1)
    rewards = np.full(len(counts), -np.inf)
    if how == "max":
        with np.errstate(invalid="ignore"):
            np.maximum.at(rewards, decision, values)
    else:
        rewards[decision[::-1]] = values[::-1]  # The value that is assigned last stays.
    return rewards


def _by_batch(totals: Iterable[pl.DataFrame], batches: int) -> Iterator[pl.DataFrame]:
    """Each batch's totals in turn. An empty row leads them, so that a batch with none has its turn too."""
    leads = pl.DataFrame(schema=_TOTAL).clear(batches).with_row_index("batch")
    spacing = np.uint64(2**64 // (batches + 2))
    for rows in in_ranges(chain([leads], totals), lambda rows: rows["batch"].to_numpy() * spacing):
        yield from (own[1:] for own in rows.partition_by("batch"))
