"""From parts to batches that each hold one day, with whole episodes and joined rewards."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from math import inf
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ope import weights
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.tasks.candidates.marginals import context_columns, with_marginals
from ope.tasks.candidates.policy import raw
from ope.tasks.scan import formulas, ordering, repeats, reward_events, structure, undeclared, units
from ope.tasks.scan.local_days import local_days
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.slates import lists
from ope.tasks.sources import Part, read
from ope.tasks.sources.base import BATCH_BYTES, FULL_ROWS, ReadLog
from ope.tasks.sources.shuffle import stack

_MOST_WAITING = 64 << 20  # bytes, over all days
_LARGEST_CLOCK_CHANGE = timedelta(hours=2)

Batches = Iterable[pl.DataFrame]
DayBatch = tuple[date | None, pl.DataFrame]


@dataclass(frozen=True)
class Job:
    """What to read. With episodes or reward events, the parts must cover the days within `reach` too."""

    parts: Sequence[Part]
    days: Collection[date] | None = None  # all of them if None
    event_parts: Mapping[str, Sequence[Part]] = field(default_factory=dict)  # by reward
    now: datetime | None = None  # decides which reward windows have closed
    expect_order: bool = True  # whether to try the rows as they come, before sorting them by id, episode or slate
    most_rows: int | None = None  # stop after the batch that reaches so many


def reach(study: Study) -> int:
    """How many days to either side a day's summary depends on."""
    logs = study.logs
    sequence_days = logs.episode_days if logs.episode or logs.slate else 0
    return _event_days(study) + sequence_days + (logs.id_days if logs.id else 0)


def _event_days(study: Study) -> int:
    """How many midnights may lie between a decision and its events."""
    spans = [reward.events.reach for reward in study.rewards.values() if reward.events]
    if ZoneInfo(study.window.timezone).utcoffset(None) is None:  # A day is shorter when the clocks go forward.
        spans = [span + _LARGEST_CLOCK_CHANGE for span in spans]
    return -(-max(spans, default=timedelta()) // timedelta(days=1))


def parts_add_up(study: Study) -> bool:
    """Whether a day's summary is the sum of those of its parts. If not, a day is summarised from all its parts."""
    logs = study.logs
    fits_by_day = study.models.declared or (weights.layout_of(logs).examined and not logs.examination)
    return not (reach(study) or fits_by_day or logs.id or logs.episode or logs.slate)


def log_columns(study: Study) -> dict[str, Column]:
    """The columns that every candidate needs."""
    logs = study.logs
    is_logged = isinstance(logs.propensity, str) and not (study.models.propensity or study.marginals)
    named: dict[str, tuple[object, Kind]] = {
        c.PROPENSITY: (logs.propensity if is_logged else None, Kind.NUMBER),
        c.DROP_PROBABILITY: (logs.drop_probability, Kind.NUMBER),
        c.TIME: (logs.time, Kind.TIME),
        c.ACTION: (logs.action, Kind.KEY),
        c.USER: (logs.user, Kind.KEY),
        c.ID: (logs.id, Kind.KEY),
    }
    if logs.terminal:
        named |= {c.terminal(flag): (flag, Kind.NUMBER) for flag in logs.terminal}
    else:
        named[c.SEQUENCE] = logs.episode or logs.slate, Kind.KEY
        named[c.PLACE] = logs.step or logs.position, Kind.NUMBER
    named |= {c.key(column): (column, Kind.KEY) for column in logs.segments}
    for name, reward in study.rewards.items():
        named[c.reward(name)] = None if reward.events or reward.expression else reward.column or name, Kind.NUMBER
        named |= {c.companion(key, name): (column, Kind.NUMBER) for key, column in reward.companions.items()}
        named[c.q_logged(name)] = reward.q_logged, Kind.NUMBER
    columns = {alias: Column(name, kind) for alias, (name, kind) in named.items() if name and isinstance(name, str)}
    for reward in study.rewards.values():
        columns |= reward_events.needs(reward.events) if reward.events else {}
    for feature in (feature for model in study.models.declared.values() for feature in model.features):
        columns |= raw(feature)
    columns |= weights.columns(study)
    if study.marginals:
        columns |= context_columns(study.marginals.logger, logs)
        if not study.marginals.probability:
            del columns[c.EMBEDDING]  # it follows from the action
    return columns


def pull(
    study: Study, job: Job, columns: Mapping[str, Column], log: ScanLog, everything: bool = False
) -> Iterator[DayBatch]:
    """`everything` adds all the source's columns, under their own names."""
    logs, zone = study.logs, study.window.timezone
    formulas.refuse_biased_filter(study)
    expressions = formulas.inputs(logs.where, *(reward.expression for reward in study.rewards.values()))
    wanted = {**(lists.as_read(columns, logs) if logs.shown else columns), **expressions}
    spare, suspects = cache(partial(structure.spare_columns, study)), units.Suspects(study, job.parts)
    by_name = cache(partial(_watched, logs))

    def watch(header: tuple[str, ...], index: int) -> dict[str, Column]:
        return by_name(spare(header)) | suspects.among(spare(header), index)

    batches = read(logs, job.parts, wanted, log, timezone=zone, everything=everything, watch=watch)
    batches = dated(map(units.with_groups, batches), job.parts, zone, log)
    whole, left = _units(study, job, _decisions(study, job, batches, log), log), job.most_rows or inf
    for day, rows in _by_day(whole, merge=not (logs.episode or logs.slate)):
        watched = [alias for alias in rows.columns if alias.startswith(structure.suspect_alias(""))]
        log.enter(day, _signs(logs, rows, watched, job.parts))
        # `drop` would wait its turn in the query engine, behind the reading of the next batch.
        yield day, pl.DataFrame([column for column in rows if column.name not in watched]) if watched else rows
        if (left := left - rows.height) <= 0:
            return


def _watched(logs: Logs, spare: Sequence[str]) -> dict[str, Column]:
    """The spare columns of a part whose names suggest a role. Only its own count, since passes differ in parts."""
    roles = structure.suspect_columns(structure.suspects(logs, spare))
    roles |= repeats.likely_id(logs, spare) | undeclared.columns(logs, spare)
    names = {column.name for column in roles.values()}
    return {structure.suspect_alias(name): Column(name, Kind.RAW) for name in spare if name in names}


def _signs(logs: Logs, rows: pl.DataFrame, watched: Sequence[str], parts: Sequence[Part]) -> LogSummary:
    """What the rows show of copies, and of roles that the config does not declare.

    An empty column counts as absent, since it may be there only because other days' files have it.
    """
    filled = [alias for alias in watched if rows[alias].null_count() < rows.height]
    header = [alias.removeprefix(structure.suspect_alias("")) for alias in filled]
    roles = repeats.likely_id(logs, header) | undeclared.columns(logs, header)
    rows = rows.hstack([rows[structure.suspect_alias(column.name)].alias(role) for role, column in roles.items()])
    samples = structure.structure_samples(rows, structure.suspects(logs, header))
    return LogSummary(samples=samples | repeats.repeat_samples(rows, logs, parts)) + undeclared.summary(rows, roles)


def _decisions(study: Study, job: Job, batches: Batches, log: ScanLog) -> Batches:
    """Each decision once, with its rewards."""
    logs = study.logs
    with_formulas = partial(formulas.with_formulas, study, job.parts)
    if reward_events.are_in_the_logs(
        study
    ):  # The other rows are no decisions, so they neither repeat one nor take its events.
        batches = _meeting_where(logs, job, map(with_formulas, batches), log)
    if logs.terminal:
        if logs.id:  # A repeat would shift the later steps, or end an episode that it strayed into.
            once_each = partial(_once_each, logs, job, [c.ID], log)
            batches = once_each(batches) if job.expect_order else ordering.in_same_order(once_each, batches)
        batches = ordering.numbered_by_flags(batches, logs.terminal, job.parts, log)
    elif logs.episode:
        batches = map(ordering.with_times_as_numbers, batches)
    if job.days is not None:
        near = {day + timedelta(n) for day in job.days for n in range(-reach(study), reach(study) + 1)}
        batches = _within(batches, near)
    if not reward_events.are_in_the_logs(study) and (
        logs.where or any(reward.expression for reward in study.rewards.values())
    ):
        batches = map(with_formulas, batches)
    if logs.id and not logs.terminal:
        batches = _once_each(logs, job, [c.ID, c.PLACE] if logs.step or logs.position else [c.ID], log, batches)
    for name, reward in study.rewards.items():
        if reward.events:
            parts, now = job.event_parts.get(name, ()), job.now or datetime.now(UTC)
            join = partial(reward_events.join_events, name=name, reward=reward, event_parts=parts, read_log=log)
            join = partial(join, timezone=study.window.timezone, now=now, action=None if logs.kernel else logs.action)
            # A night has no further days at hand, and any pass over a window must agree with it.
            join = partial(join, days_apart=None if job.days is None else _event_days(study))
            item = lists.item_key(logs, reward.events.on)
            batches = lists.joined_by_item(batches, c.key(item), c.reward(name), join) if item else join(batches)
    return batches


def _meeting_where(logs: Logs, job: Job, batches: Batches, log: ScanLog) -> Batches:
    kept = (formulas.without_filtered(rows, log, job.parts, logs.unit) for rows in batches)
    return (rows for rows in kept if rows.height)


def _once_each(logs: Logs, job: Job, keys: Sequence[str], log: ScanLog, batches: Batches) -> Batches:
    batches = repeats.with_ids(batches, keys, job.parts)
    if job.expect_order:
        return repeats.if_none_repeat(batches, keys if logs.id_days else [*keys, c.DAY])
    # One look at all the logs has every day at hand, so it need not limit how late a repeat may be.
    days_apart = None if job.days is None and logs.id_days else logs.id_days
    return repeats.without_repeats(batches, keys, days_apart, job.parts, log)


def _units(study: Study, job: Job, batches: Batches, log: ScanLog) -> Batches:
    """The job's rows that meet `where`, in whole episodes or slates."""
    logs = study.logs
    if logs.episode or logs.slate:
        batches = ordering.arranged(batches, logs, job.expect_order)
    if job.days is not None and reach(study):
        batches = _within(batches, job.days)
    if logs.where and not reward_events.are_in_the_logs(
        study
    ):  # Only now, so that the rows left out have taken their own events.
        batches = _meeting_where(logs, job, batches, log)
    batches = (rows for rows in batches if rows.height)
    if logs.user:
        batches = (structure.with_user_filled_in(rows, logs.user_is_guessed, log) for rows in batches)
    if study.marginals:
        batches = with_marginals(study, study.marginals, batches)
    elif not isinstance(logs.propensity, str):
        batches = (rows.with_columns(pl.lit(float(logs.propensity)).alias(c.PROPENSITY)) for rows in batches)
    for name, reward in study.rewards.items():
        if reward.winsorize_at is not None:
            if logs.shown:
                batches = map(partial(formulas.with_numbers, name=name, mark=logs.decimal or "."), batches)
            batches = map(partial(formulas.winsorized, name=name, cap=reward.winsorize_at, log=log), batches)
    return batches


def dated(
    batches: Iterable[pl.DataFrame], parts: Sequence[Part], zone: str, read_log: ReadLog
) -> Iterator[pl.DataFrame]:
    """Add each row's day, from its time or else its folder, and note which days each part holds."""
    folders = pl.Series([part.day for part in parts], dtype=pl.Date)
    in_folders = folders.null_count() < len(parts)
    for batch in batches:
        if c.TIME in batch.columns:
            batch = batch.with_columns(local_days(batch[c.TIME], zone).alias(c.DAY))
            if in_folders and batch[c.DAY].has_nulls():  # A row left with no day counts in every window.
                batch = batch.with_columns(batch[c.DAY].fill_null(folders.gather(batch[c.PART])))
        elif in_folders:
            batch = batch.with_columns(folders.gather(batch[c.PART]).alias(c.DAY))
        for index, day in _part_days(batch):
            read_log.part_days[parts[index].name].add(day)
        yield batch


def _part_days(batch: pl.DataFrame) -> Iterable[tuple[int, date | None]]:
    part, days = batch[c.PART], batch.get_column(c.DAY, default=None)
    if days is None or _one_day(days):
        indexes = part[:1] if part[0] == part[-1] else part.unique()
        return [(index, None if days is None else days[0]) for index in indexes]
    if part[0] == part[-1]:
        return [(part[0], day) for day in days.unique()]
    return batch.select(c.PART, c.DAY).unique().iter_rows()


def _one_day(days: pl.Series) -> bool:
    return not days.has_nulls() and bool(np.ptp(days.to_physical().to_numpy()) == 0)


def _within(batches: Iterable[pl.DataFrame], days: Collection[date]) -> Iterator[pl.DataFrame]:
    wanted = pl.col(c.DAY).is_in(list(days)) | pl.col(c.DAY).is_null()
    kept = (batch.filter(wanted) if c.DAY in batch.columns else batch for batch in batches)
    return (batch for batch in kept if batch.height)


def _by_day(batches: Iterable[pl.DataFrame], merge: bool) -> Iterator[DayBatch]:
    """Split batches by day. Scraps of a day wait for more of the same types, since each batch has a fixed cost."""
    waiting: defaultdict[tuple[date | None, Hashable], list[pl.DataFrame]] = defaultdict(list)
    for batch in batches:
        for day, rows in _split_days(batch):
            waiting[day, tuple(rows.schema.items())].append(rows)
        sizes = {key: sum(rows.estimated_size() for rows in frames) for key, frames in waiting.items()}
        excess = sum(sizes.values()) - _MOST_WAITING
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            is_full = sum(map(len, waiting[key])) >= FULL_ROWS or sizes[key] >= BATCH_BYTES // 2
            if not merge or is_full or excess > 0:
                excess -= sizes[key]
                yield key[0], stack(waiting.pop(key))
    yield from ((day, stack(frames)) for (day, _), frames in waiting.items())


def _split_days(batch: pl.DataFrame) -> list[DayBatch]:
    if batch.is_empty():
        return []
    if c.DAY not in batch.columns:
        return [(None, batch)]
    days = batch[c.DAY]
    if _one_day(days):
        return [(days[0], batch)]
    # These are copies. A slice that waits for the rest of its day would keep its whole batch in memory.
    return [(day, rows) for (day,), rows in batch.partition_by(c.DAY, as_dict=True).items()]
