"""The one pass over the logs: batches stream through all cores into summaries per day."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, islice
from typing import TypeVar

import polars as pl

from ope import columns as c
from ope.additive import add
from ope.batch import Batch
from ope.columns import Column, Kind
from ope.errors import ConfigError, Finding, InputError, nearest
from ope.evidence import Day, Logged, Summariser
from ope.ledger import Ledger
from ope.profile import EXAMPLES, Breach, Example, Profile
from ope.settings.study import Study
from ope.tasks.policies.load import Policy, load_policy
from ope.tasks.pull import DayBatch, Job, log_columns, pull
from ope.tasks.sources import Part, column_names

T = TypeVar("T")
_MOST_THREADS = 8  # more only wait for Python's lock, each with a batch in memory


@dataclass(frozen=True)
class Reading:
    """What a pass found. It pickles, and holds no rows."""

    days: dict[date | None, Day] = field(default_factory=dict)
    part_days: dict[str, set[date | None]] = field(default_factory=dict)  # every day that each part holds
    unreadable: dict[str, Finding] = field(default_factory=dict)  # by part; the days may hold some of its rows
    broken: dict[str, tuple[Finding, ...]] = field(default_factory=dict)  # candidates that failed to load or run


def summarise(
    study: Study, job: Job, candidates: Sequence[str] | None = None, progress: Callable[[int], object] = int
) -> Reading:
    """Summarise the job's rows for some of the candidates, or all. `progress` hears the size of each batch."""
    ledger, broken = Ledger(), dict[str, tuple[Finding, ...]]()
    policies: dict[str, Policy] = {}
    for name in study.candidates if candidates is None else candidates:
        try:
            policies[name] = load_policy(study, name)
        except ConfigError:
            raise
        except InputError as error:
            broken[name] = error.findings
    needs: dict[str | None, dict[str, Column]] = {None: log_columns(study)}
    needs |= {name: policy.needs | _model_column(study, name) for name, policy in policies.items()}
    columns = {alias: column for scope in needs.values() for alias, column in scope.items()}
    names = [part.name for part in job.parts]
    summariser = Summariser(study, list(policies), names, _Lacking(study, job.parts, needs))

    def work(batch: DayBatch) -> tuple[dict[date | None, Day], int]:
        day, frame = batch
        for policy in policies.values():
            if policy.needs.keys() <= {*frame.columns}:
                frame = policy.apply(frame)
        return {day: summariser(frame)}, frame.height

    days: dict[date | None, Day] = {}
    for found, rows in _in_threads(work, pull(study, job, columns, ledger)):
        days = add(days, found)
        progress(rows)
    wanted = {day: notes for day, notes in ledger.counts.items() if job.days is None or day in job.days}
    days = add(days, {day: Day(Logged(notes=dict(notes))) for day, notes in wanted.items()})
    return Reading(days, dict(ledger.part_days), ledger.unreadable, broken)


def _model_column(study: Study, name: str) -> dict[str, Column]:
    column = study.candidates[name].v_target
    return {c.v_target(name): Column(column, Kind.NUMBER)} if column else {}


def _in_threads(work: Callable[[DayBatch], T], batches: Iterable[DayBatch]) -> Iterator[T]:
    """`map`, in order, with few batches in memory at once."""
    rest = iter(batches)
    first = deque(islice(rest, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from threadpoolctl import threadpool_limits

    threads = min(pl.thread_pool_size(), os.cpu_count() or 1, _MOST_THREADS)
    running: deque[Future[T]] = deque()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        for batch in chain((first.popleft() for _ in range(2)), rest):
            running.append(pool.submit(work, batch))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


@dataclass(frozen=True)
class _Lacking:
    study: Study
    parts: Sequence[Part]
    needs: Mapping[str | None, Mapping[str, Column]]

    def __call__(self, batch: Batch, candidate: str | None) -> Profile:
        absent = {column.name for alias, column in self.needs[candidate].items() if alias not in batch}
        if not absent:
            return Profile()
        parts = [self.parts[index] for index in batch.frame[c.PART].unique().sort().head(EXAMPLES)]
        header = column_names(self.study.logs, parts[0])
        listing = f"It has {', '.join(header[:20])}{', ...' * (len(header) > 20)}."
        return Profile(
            absent={
                name: Breach(len(batch), tuple(Example(p.name, 0, listing + nearest(name, header)) for p in parts))
                for name in sorted(absent)
            }
        )
