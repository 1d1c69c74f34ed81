"""Rewards from a second stream: each event goes to the latest decision with its keys whose window has opened.

The decisions wait whole and in order. Only their times and a 64-bit hash of their keys are shuffled to meet the events,
and each reward is then sent back to its decision's batch. So are counts of the events that the decision matched and
missed, for `ope.aggregates.events`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import reduce
from itertools import chain, islice
from operator import or_

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints
from ope.aggregates.events import event_counts
from ope.config import sql
from ope.config.events import Events
from ope.config.rewards import Reward
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.clusters import Hashes
from ope.data.columns import Column, Kind
from ope.data.compiled import compiled, read_only
from ope.data.profile import PENDING
from ope.errors import Finding, InputError, nearest
from ope.tasks.scan import formulas
from ope.tasks.scan.local_days import local_days
from ope.tasks.scan.outages import by_quarter_hour, outages
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.schema import Schema
from ope.tasks.sources.shuffle import Spill, hashed, in_ranges, stack
from ope.tasks.sources.threads import in_order

MATCHED, EARLY, LATE, ORPHANED = "matched", "early", "late", "orphaned"
_VALUE, _ID = "@event_value", "@event_id"
_EPOCH = date(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NEVER = np.iinfo(np.int64).max
_ENTRY = {"batch": pl.UInt32, "row": pl.UInt32, "value": pl.Float64, "identity": pl.UInt64}  # beside key and time
_TOTAL = {"row": pl.UInt32, "reward": pl.Float64, "matched": pl.Int32, "missed": pl.Int32, "tied": pl.Boolean}


def note(fate: str, reward: str) -> str:
    """The name under which the result counts such events."""
    return f"{fate} {reward} events"


def needs(events: Events) -> dict[str, Column]:
    """The columns of the decisions that the join needs, beside their time."""
    return {c.key(name): Column(name, Kind.KEY) for name in events.on}


def are_in_the_logs(study: Study) -> bool:
    """Whether `logs.where` picks the decisions from a table that holds reward events too."""

    def read_by(condition: str | None) -> set[str]:
        return {plain_name(column) for column in sql.columns_of(condition)} if condition else set()

    logs, streams = study.logs, [reward.events for reward in study.rewards.values() if reward.events]
    return bool(logs.where) and any(
        (events.path, events.table) == (logs.path, logs.table) or read_by(events.where) & read_by(logs.where)
        for events in streams
    )


def join_events(
    batches: Iterable[pl.DataFrame],
    name: str,
    reward: Reward,
    event_parts: Sequence[Part],
    read_log: ReadLog,
    *,
    timezone: str,
    now: datetime,
    action: str | None = None,
    days_apart: int | None = None,
) -> Iterator[pl.DataFrame]:
    """The same batches with their reward. Decisions whose events may still come are left out as pending.

    A window closes once a later event shows that the stream got that far, so the parts must reach beyond it.
    `action` is the logs' column of actions: events that have it too tell which actions their orphans belong to.
    An early or late event counts against a decision that is at most `days_apart` midnights away.
    Raises InputError if any events cannot be read, since no reward could then be trusted.
    """
    assert reward.events
    join = _Join(name, reward.events, timezone, now.astimezone(UTC), read_log, action, days_apart)
    with closing(Spill()) as waiting:
        events = map(join.event_entries, join.read_events(reward.column or name, event_parts))
        decisions = (join.decision_entries(batch, waiting) for batch in batches)
        timelines = in_ranges(chain(events, decisions), lambda entries: entries["key"].to_numpy())
        timelines = chain(list(islice(timelines, 1)), timelines)  # Both streams have now been read to their end.
        is_pending = join.is_pending()
        for totals, batch in zip(_by_batch(join.totals(timelines), len(join.decided)), waiting.read(), strict=True):
            yield join.rewarded(batch, totals, is_pending)


@dataclass
class _Join:
    name: str
    events: Events
    timezone: str
    now: datetime
    read_log: ReadLog
    action: str | None
    days_apart: int | None
    decided: list[pl.DataFrame] = field(default_factory=list)  # for each batch of decisions, its quarter hours
    heard: list[pl.DataFrame] = field(default_factory=list)  # the same for the events
    events_name_actions: bool = False
    by_action: pl.DataFrame | None = None  # if they do: the decisions, matches and orphans of each day and action

    def read_events(self, value: str, parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
        events, read_log = self.events, ReadLog(schema=self.read_log.schema.events.setdefault(self.name, Schema()))
        own_names = dict(zip(events.on, events.event_on or events.on, strict=True))
        required = {c.key(name): Column(own_name, Kind.KEY) for name, own_name in own_names.items()}
        required[c.TIME] = Column(events.time or "", Kind.TIME)
        required |= {_VALUE: Column(value, Kind.NUMBER)} if events.value is None else {}
        required |= {_ID: Column(events.id, Kind.KEY)} if events.id else {}
        optional = {c.ACTION: Column(own_names.get(self.action, self.action), Kind.RAW)} if self.action else {}
        condition = formulas.Formulas(events, parts, self.timezone)
        columns = required | optional | formulas.inputs(events.where)
        for batch in read(events, parts, columns, read_log, timezone=self.timezone):
            if missing := next((alias for alias in required if alias not in batch), None):
                part, name = parts[batch[c.PART][0]], required[missing].name
                message = f"{part.name} has no column {name!r}.{nearest(name, column_names(events, part))}"
                remedy = "Name the reward's column, or set value = 1 to count events." if missing == _VALUE else ""
                raise InputError(Finding("missing_column", message, remedy))
            if events.where:
                meets = condition.meets(f"rewards.{self.name}.events.where", events.where, batch)
                self._count(formulas.FILTERED, batch[c.TIME].filter(~meets).drop_nulls())
                batch = formulas.without_inputs(batch).filter(meets)
            if batch[c.TIME].has_nulls():
                row = batch.filter(pl.col(c.TIME).is_null()).row(0, named=True)
                seen = row.get(c.unparsed(c.TIME)) or ""
                message = f"{parts[row[c.PART]].name}, row {row[c.ROW]:,}: the event's time is {seen!r}."
                raise InputError(Finding("time", message, "Give every event a time, or set time_format."))
            yield batch if events.value is None else batch.with_columns(pl.lit(events.value, pl.Float64).alias(_VALUE))
        if read_log.unreadable:
            raise InputError(*read_log.unreadable.values())
        for day, counts in read_log.counts.items():  # These are the rows before and after any `prepare`.
            self.read_log.counts[day].update({f"{self.name} event {what}": count for what, count in counts.items()})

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
        entries = {"key": key, "time": batch[c.TIME], "value": batch[_VALUE], "identity": identity}
        if (actions := self._actions(batch)) is not None:
            self.events_name_actions, entries["action"] = True, actions
        return pl.DataFrame(entries)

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
        if self.events_name_actions and (actions := self._actions(batch)) is not None:
            entries = entries.with_columns(action=actions)
        waiting.write(batch)
        self.decided.append(by_quarter_hour(batch[c.TIME]))
        return entries.filter(~self._keyless(batch) & batch[c.TIME].is_not_null())

    def totals(self, timelines: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Of the decisions that have events or a tie. The events that give no reward are counted here."""

        def attribute(entries: pl.DataFrame) -> tuple[_Timeline, pl.DataFrame]:
            timeline = _Timeline(entries, self.events, self.timezone)
            return timeline, timeline.totals(self.days_apart)

        for timeline, totals in in_order(attribute, timelines, threads=1):
            for fate, entries in timeline.unmatched.items():
                self._count(fate, timeline.entries["time"].gather(entries))
            if "action" in timeline.entries:
                counts = [timeline.by_action(), *([] if self.by_action is None else [self.by_action])]
                self.by_action = pl.concat(counts).group_by("day", "action").sum()
            yield totals

    def is_pending(self) -> pl.Expr:
        """Whether a decision's window overlaps an outage."""
        time, after, window = pl.col(c.TIME), self.events.after, self.events.window
        spans = outages(self.decided, self.heard, self.timezone, self.events.max_silence, self.now)
        return pl.any_horizontal(
            (time > pl.lit(start) - window if start else time.is_not_null()) & (time < end - after if end else True)
            for start, end in spans
        ).fill_null(False)

    def rewarded(self, batch: pl.DataFrame, totals: pl.DataFrame, is_pending: pl.Expr) -> pl.DataFrame:
        """The batch with its rewards, which are NaN where they cannot be known. Its events are counted here."""
        row = totals["row"].to_numpy().astype(np.intp)

        def for_each_row(total: str, default: float = 0) -> Floats:
            values = np.full(batch.height, default, np.float64)
            values[row] = totals[total].to_numpy()
            return values

        pending, times = batch.select(is_pending).to_series(), batch[c.TIME].gather(row)
        events, waits = totals["matched"].to_numpy(), pending.to_numpy()[row]
        self._count(MATCHED, times, events * ~waits)
        if pending.any():
            self._count(PENDING, times, events * waits)
            reasons = batch.get_column(c.LEFT_OUT, default=None), pl.when(pending).then(pl.lit(PENDING))
            batch = batch.with_columns(pl.coalesce(reasons).alias(c.LEFT_OUT))
        alias, reward = c.reward(self.name), for_each_row("reward", self.events.no_event)
        for places, problem in (
            (np.flatnonzero(np.isnan(reward)), "an event's value is no number"),
            (np.sort(row[totals["tied"].to_numpy()]), "several decisions share these keys and this time"),
            (np.flatnonzero(self._keyless(batch).to_numpy()), "no key to join events on"),
        ):
            if len(places):
                reward[places] = np.nan
                why = batch.get_column(c.unparsed(alias), default=pl.Series(dtype=pl.String).clear(batch.height))
                batch = batch.with_columns(why.scatter(places, problem).alias(c.unparsed(alias)))
        counts = {"matched": for_each_row("matched"), "missed": for_each_row("missed")}
        if self.by_action is not None and self.by_action["orphans"].sum():
            counts["orphaned"] = self._share_of_orphans(batch, counts["matched"], self.by_action)
        added = [pl.Series(event_counts(fate, self.name), each) for fate, each in counts.items()]
        return batch.hstack([pl.Series(alias, reward), *added])

    def _share_of_orphans(self, batch: pl.DataFrame, matched: Floats, by_action: pl.DataFrame) -> Floats:
        """The orphans of each day and action, shared among its decisions in proportion to their matched events.

        One more match is spread over all those decisions, so that an action which has none still gets its orphans.
        """
        if (actions := self._actions(batch)) is None:
            return np.zeros(batch.height)
        rows = pl.DataFrame({"day": local_days(batch[c.TIME], self.timezone), "action": actions, "own": matched})
        rows = rows.join(by_action.filter(pl.col("decisions") > 0), ["day", "action"], "left", maintain_order="left")
        share = (pl.col("own") + 1 / pl.col("decisions")) / (pl.col("matches") + 1)
        return rows.select((pl.col("orphans") * share).fill_null(0)).to_series().to_numpy()

    def _actions(self, batch: pl.DataFrame) -> pl.Series | None:
        """A hash of each row's action, unless the rows have none or are whole slates."""
        alias = c.key(self.action or "") if self.action in self.events.on else c.ACTION
        if alias not in batch or batch[alias].dtype.is_nested():
            return None
        return pl.Series(hashed(as_key(batch[alias]).to_frame(alias), [alias]))

    def _keyless(self, batch: pl.DataFrame) -> pl.Series:
        return reduce(or_, (batch[key].is_null() for key in needs(self.events)))

    def _count(self, fate: str, times: pl.Series, events: Ints | None = None) -> None:
        """Under each time's day, so many events or else one."""
        if len(times):
            days = local_days(times, self.timezone).to_physical().to_numpy()
            first, counts = _EPOCH + timedelta(int(days.min())), np.bincount(days - days.min(), events)
            for day in np.flatnonzero(counts).tolist():
                self.read_log.counts[first + timedelta(day)][note(fate, self.name)] += int(counts[day])


class _Timeline:
    """All the decisions and events of some keys. Each is known by its place among the entries."""

    def __init__(self, entries: pl.DataFrame, settings: Events, timezone: str) -> None:
        self.entries = stack([pl.DataFrame(schema=_ENTRY), entries]).rechunk()
        self.settings, self.timezone = settings, timezone
        self.is_decision = self.entries["row"].is_not_null().to_numpy()
        # A decision stands where its window opens, and before the events of that instant.
        self.time = self.entries["time"].to_physical().to_numpy()
        if settings.after:
            self.time = self.time + self.is_decision * (settings.after // _MICROSECOND)
        order = np.argsort(2 * self.time + ~self.is_decision, kind="stable")
        keys = read_only(self.entries["key"].to_numpy())
        self.previous = _latest_alike(keys, self.is_decision, order)  # the decision before each entry, or -1

        events = order.compress(~self.is_decision[order])
        identity = read_only(self.entries["identity"].gather(events).to_numpy())
        is_duplicate = _latest_alike(identity, np.ones(len(events), bool), np.arange(len(events))) >= 0
        duplicates, events = events[is_duplicate], events[~is_duplicate]
        lateness = self._gap(events, self.previous[events]) - (settings.window - settings.after) // _MICROSECOND
        self.matched, outside = events[lateness <= 0], events[lateness > 0]

        # An event outside every window was meant for the nearest one, if its keys have any.
        following = _latest_alike(keys, self.is_decision, order[::-1].copy())[outside] if len(outside) else outside
        is_orphan = (self.previous[outside] < 0) & (following < 0)
        is_early = self._gap(outside, following) < lateness[lateness > 0]
        self.missed = outside[~is_orphan]
        self.missed_by = np.where(is_early, following, self.previous[outside])[~is_orphan]
        self.unmatched = {
            "duplicate": duplicates,
            EARLY: outside[is_early],
            LATE: outside[~is_early & ~is_orphan],
            ORPHANED: outside[is_orphan],
        }

    def _gap(self, events: Ints, decisions: Ints) -> Ints:
        return np.where(decisions < 0, _NEVER, np.abs(self.time[events] - self.time[decisions]))

    def _days(self, entries: Ints) -> Ints:
        return local_days(self.entries["time"].gather(entries), self.timezone).to_physical().to_numpy()

    def totals(self, days_apart: int | None) -> pl.DataFrame:
        """Of the decisions that matched or missed events, or that share their keys and time with another."""
        size, owners, missed_by = len(self.time), self.previous[self.matched], self.missed_by
        if days_apart is not None:
            missed_by = missed_by[np.abs(self._days(self.missed) - self._days(missed_by)) <= days_apart]
        matched, missed = np.bincount(owners, minlength=size), np.bincount(missed_by, minlength=size)
        values = self.entries["value"].gather(self.matched).to_numpy()
        rewards = _aggregated(self.settings.aggregate, values, owners, matched)
        tied = self.is_decision & (self.previous >= 0) & (self.time[self.previous] == self.time)
        tied[self.previous[tied]] = True
        kept = np.flatnonzero((matched > 0) | (missed > 0) | tied)
        return self.entries["batch", "row"][kept].with_columns(
            reward=np.where(matched[kept], rewards[kept], float(self.settings.no_event)),
            matched=matched[kept].astype(np.int32),
            missed=missed[kept].astype(np.int32),
            tied=tied[kept],
        )

    def by_action(self) -> pl.DataFrame:
        counts = {"decisions": self.is_decision.astype(np.int64)}
        for name, events in (("matches", self.matched), ("orphans", self.unmatched[ORPHANED])):
            counts[name] = np.bincount(events, minlength=len(self.time))
        days = local_days(self.entries["time"], self.timezone)
        return pl.DataFrame({"day": days, "action": self.entries["action"]} | counts).group_by("day", "action").sum()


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
        step = 1 if how == "last" else -1
        rewards[decision[::step]] = values[::step]  # The value that is assigned last stays.
    return rewards


def _by_batch(totals: Iterable[pl.DataFrame], batches: int) -> Iterator[pl.DataFrame]:
    """Each batch's totals in turn. An empty row leads them, so that a batch with none has its turn too."""
    leads = pl.DataFrame(schema=_TOTAL).clear(batches).with_row_index("batch")
    spacing = np.uint64(2**64 // (batches + 2))
    for rows in in_ranges(chain([leads], totals), lambda rows: rows["batch"].to_numpy() * spacing):
        yield from (own[1:] for own in rows.partition_by("batch"))
