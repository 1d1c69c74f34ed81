"""Rows into whole episodes and slates. Those that come in order are neither sorted nor spilled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from hashlib import blake2b
from itertools import chain
from tempfile import TemporaryFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data import sequences
from ope.data.clusters import ODD, Hashes, as_numbers
from ope.data.sequences import FIRST, LAST_DAY, MAX_HORIZON, NUMBER
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.sources import Part
from ope.tasks.sources.base import BATCH_ROWS, FULL_ROWS
from ope.tasks.sources.shuffle import in_ranges, shuffle, stack
from ope.tasks.sources.threads import in_order
from ope.tasks.sources.times import as_time
from ope.thresholds import NEGLIGIBLE

UNFINISHED = "episodes without a terminal flag"
_ARRIVAL = "@arrival"
_GLANCE = 20_000  # rows, which spare most logs that are out of order a false start


class OutOfOrder(Exception):
    """Some id repeats, or a sequence's rows lie apart, so the pass must start again without `expect_order`."""


def arranged(batches: Iterable[pl.DataFrame], logs: Logs, expect_order: bool) -> Iterator[pl.DataFrame]:
    """Frames of whole sequences, each in order and under the day on which it began."""
    lacking: dict[date | None, pl.DataFrame] = {}  # a day's first rows are enough to name the missing column

    def complete() -> Iterator[pl.DataFrame]:
        for batch in batches:
            if {c.SEQUENCE, c.PLACE} <= {*batch.columns}:
                yield batch
            else:
                for rows in batch.partition_by(c.DAY) if c.DAY in batch.columns else [batch]:
                    lacking.setdefault(rows[c.DAY][0] if c.DAY in rows.columns else None, rows)

    rest = complete()
    first = next(rest, None)
    every = rest if first is None else chain([first], rest)
    if expect_order and first is not None and _openings(_marked(first[:_GLANCE])):
        frames = _as_they_come(every)
    else:
        frames = in_order(lambda rows: _marked(_sorted(rows)), shuffle(every, [c.SEQUENCE]), threads=1)
    for rows in frames:
        rows = _dated(rows)
        yield from sequences.split(_counted(rows, logs.step_is_time) if logs.episode else rows, 2 * BATCH_ROWS)
    yield from lacking.values()


def with_times_as_numbers(rows: pl.DataFrame) -> pl.DataFrame:
    """Steps that are times were no numbers to the reader, which kept their text."""
    if (alias := c.unparsed(c.PLACE)) not in rows.columns:
        return rows
    times, unparsed = as_time(rows[alias].alias("step"), None, "UTC", rows[c.ROW])
    rows = rows.drop(alias).with_columns(pl.coalesce(times.to_physical().cast(pl.Float64), c.PLACE).alias(c.PLACE))
    return rows if unparsed is None else rows.with_columns(unparsed.alias(alias))


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort([key for key in (c.SEQUENCE, c.DAY, c.PLACE) if key in rows.columns], nulls_last=True)


def _marked(rows: pl.DataFrame) -> pl.DataFrame:
    """With the first row of each run of one id marked, and the runs numbered."""
    ids, first = rows[c.SEQUENCE], np.ones(rows.height, bool)
    if ids.dtype == pl.Int64 and not ids.has_nulls():
        np.not_equal((numbers := ids.to_numpy())[1:], numbers[:-1], out=first[1:])
    else:
        first[1:] = (ids[1:] != ids[:-1]).fill_null(True).to_numpy()
    if c.DAY in rows.columns:  # An id that starts afresh on a later day is a new sequence, not a duplicate.
        day, place = rows[c.DAY].to_physical().to_numpy(), rows[c.PLACE].to_numpy()
        later = 1 + np.flatnonzero(day[1:] != day[:-1])
        first[later] |= (place[later] <= place[later - 1]) & (place[later] <= 1)
    return rows.hstack([pl.Series(FIRST, first), pl.Series(NUMBER, first.cumsum(dtype=np.uint32))])


def _openings(rows: pl.DataFrame) -> tuple[Hashes, Floats] | None:
    """For each run, a hash of its id and of the day on which that starts afresh, and its first step.

    None unless steps rise within each run, and no two runs share a hash.
    """
    starts, place = sequences.first_rows(rows), rows[c.PLACE].to_numpy()
    hashes = as_numbers(rows[c.SEQUENCE].gather(starts)) * ODD  # Scattered, so that adding a day meets no other id.
    if c.DAY in rows.columns:
        days = rows[c.DAY].gather(starts).to_physical().fill_null(0).to_numpy()
        hashes = hashes + (days * (place[starts] <= 1)).astype(np.uint64)
    rising = place[1:] > place[:-1]
    rising[starts[1:] - 1] = True
    return (hashes, place[starts]) if rising.all() and _are_distinct(hashes) else None


def _as_they_come(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Raises OutOfOrder, at the latest once all have been seen, unless every sequence came in one run."""
    with all_different() as see:
        first_steps: set[float] = set()
        for rows in _whole_runs(batches):
            if not (openings := _openings(rows)):
                raise OutOfOrder
            if c.DAY in rows.columns:  # A run that goes on from an earlier one does not start as the others do.
                first_steps.update(np.unique(openings[1].clip(max=2)))
            if len(first_steps) > 1:
                raise OutOfOrder
            see(openings[0])
            yield rows


@contextmanager
def all_different() -> Iterator[Callable[[Hashes], None]]:
    """A function to show hashes to. Raises OutOfOrder if one comes twice, at the latest on leaving."""

    def check(hashes: NDArray[np.uint64 | np.int64]) -> None:
        if not _are_distinct(hashes):
            raise OutOfOrder

    with TemporaryFile(prefix="ope-") as seen:

        def see(hashes: Hashes) -> None:
            check(hashes[:_GLANCE])
            seen.write(hashes.tobytes())

        yield see
        seen.seek(0)
        blocks = iter(lambda: seen.read(8 * BATCH_ROWS), b"")
        for rows in shuffle((pl.DataFrame({"hash": np.frombuffer(block, np.int64)}) for block in blocks), ["hash"]):
            check(rows["hash"].to_numpy())


def _are_distinct(hashes: NDArray[np.uint64 | np.int64]) -> bool:
    return bool(np.diff(np.sort(hashes)).all())


def _whole_runs(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Marked frames. The runs on either side of a seam between batches are joined apart, so the rest are not copied."""
    seams: list[pl.DataFrame] = []
    held = None
    for batch in batches:
        rows = _marked(batch)
        if held is not None:
            last, second = _start_of(held, held[NUMBER][-1] if held.height else 0), _start_of(rows, 2)
            seams += [_copied(held[last:]), _copied(rows[:second])]
            if last:
                yield held[:last]
            rows = rows[second:]
        held, waiting = rows, sum(map(len, seams))
        if waiting > 2 * BATCH_ROWS:  # One run has gone on for longer than any sequence may.
            raise OutOfOrder
        if waiting > FULL_ROWS and rows.height:
            yield _marked(stack(seams).rechunk())
            seams = []
    if held is not None and held.height:
        yield held
    if seams:
        yield _marked(stack(seams).rechunk())


def _start_of(rows: pl.DataFrame, run: int) -> int:
    return int(rows[NUMBER].to_numpy().searchsorted(np.uint32(run)))


def _copied(rows: pl.DataFrame) -> pl.DataFrame:
    """Without their marks. A slice, or even a gather of text, would keep its whole batch in memory."""
    return pl.read_ipc_stream(rows.drop(FIRST, NUMBER).write_ipc_stream(None).getvalue())


def _dated(rows: pl.DataFrame) -> pl.DataFrame:
    if c.DAY not in rows.columns:
        return rows
    days = rows[c.DAY]
    if not days.has_nulls() and (rows[FIRST][1:] | (days[1:] == days[:-1])).all():
        return rows.with_columns(days.alias(LAST_DAY))
    day, number = pl.col(c.DAY), pl.col(NUMBER).set_sorted()
    return rows.with_columns(day.max().over(number).alias(LAST_DAY), day.min().over(number))


def _counted(rows: pl.DataFrame, step_is_time: bool) -> pl.DataFrame:
    """Steps that are times become 0, 1, 2, ... No count starts past the longest horizon, so such steps are times."""
    if not step_is_time and not (rows[c.PLACE].to_numpy() > MAX_HORIZON).any():
        return rows
    place = pl.col(c.PLACE)

    def at_start(values: pl.Expr) -> pl.Expr:
        return pl.when(FIRST).then(values).forward_fill()

    changes = (place != place.shift()).fill_null(True).cum_sum().cast(pl.Float64)
    is_time = place.is_finite() & (step_is_time | (at_start(place) > MAX_HORIZON))
    return rows.with_columns(pl.when(is_time).then(changes - at_start(changes)).otherwise(place).alias(c.PLACE))


def in_same_order(
    step: Callable[[Iterable[pl.DataFrame]], Iterable[pl.DataFrame]], batches: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """The rows that a step keeps, in the order that they came in. The step must read them all before it yields."""
    count = 0

    def numbered(rows: pl.DataFrame) -> pl.DataFrame:
        nonlocal count
        count += rows.height
        return rows.with_columns(pl.int_range(count - rows.height, count, dtype=pl.UInt64).alias(_ARRIVAL))

    def place_of(rows: pl.DataFrame) -> Hashes:
        return np.asarray(rows[_ARRIVAL].to_numpy() << np.uint64(64 - count.bit_length()))

    for rows in in_ranges(step(map(numbered, batches)), place_of):
        yield from rows.sort(_ARRIVAL).drop(_ARRIVAL).iter_slices(BATCH_ROWS)


def numbered_by_flags(
    batches: Iterable[pl.DataFrame], flags: Sequence[str], parts: Sequence[Part], log: ScanLog
) -> Iterator[pl.DataFrame]:
    """Episodes and steps for rows that only flag each episode's last. A part's end also ends an episode."""
    aliases = [c.terminal(flag) for flag in flags]
    digests = [blake2b(part.name.encode(errors="replace"), digest_size=7).digest() for part in parts]
    offsets = np.array([int.from_bytes(digest) for digest in digests])
    last = None  # the latest row, while its episode is open
    for rows in batches:
        if not {*aliases} <= {*rows.columns}:
            yield rows
            continue
        ends = rows.select(pl.any_horizontal(pl.col(aliases) == 1).fill_null(False)).to_series()
        part, index = rows[c.PART].to_numpy(), np.arange(rows.height)
        part_ends = np.append(part[1:] != part[:-1], False)
        log.note(rows, ~ends & pl.Series(part_ends), UNFINISHED)
        opens = np.append(True, (ends.to_numpy() | part_ends)[:-1])
        start = np.maximum.accumulate(np.where(opens, index, 0))
        episode, step = (offsets[part] + rows[c.ROW].to_numpy())[start], (index - start).astype(np.float64)
        if last is not None and last[c.PART][0] == part[0]:
            episode[start == 0] = last[c.SEQUENCE][0]
            step[start == 0] += last[c.PLACE][0] + 1
        elif last is not None:
            log.note(last, pl.Series([True]), UNFINISHED)
        rows = rows.with_columns(pl.Series(c.SEQUENCE, episode), pl.Series(c.PLACE, step))
        last = None if ends[-1] else rows[-1:]
        yield rows
    if last is not None:
        log.note(last, pl.Series([True]), UNFINISHED)


def ending_checks(days: Days) -> Iterator[Check]:
    if unfinished := sum(day.logged.notes.get(UNFINISHED, 0) for day in days.values()):
        episodes = sum(sum(day.logged.openings.values()) for day in days.values())
        yield Check(
            check="unfinished_episodes",
            kind="watch",
            severity="hold" if unfinished > max(1, NEGLIGIBLE * episodes) else "warning",
            observed=unfinished,
            message=f"{unfinished:,} of {episodes:,} episodes reach the end of their file without a terminal flag. "
            "Each was taken to end there.",
            remedy="Keep each episode in one file, or name its rows with episode and step.",
        )
