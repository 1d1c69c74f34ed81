"""The one pass over the logs: batches stream through all cores into summaries per day."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import starmap

import polars as pl

from ope._base import add
from ope.aggregates.logs import LogSummary
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.columns import Column, Kind
from ope.data.pairs import part_offsets
from ope.data.profile import EXAMPLES, Example, Profile, Violation
from ope.errors import Finding, nearest
from ope.summarise import DaySummary, Summariser
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.models.scored import Scored
from ope.tasks.scan.batches import DayBatch, Job, log_columns, pull
from ope.tasks.sources import Part, column_names
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.threads import on_all_cores

_Work = tuple[date | None, Callable[[], Scored]]


@dataclass(frozen=True)
class Scan:
    """What a pass found. It pickles, and holds no rows."""

    days: dict[date | None, DaySummary] = field(default_factory=dict)
    part_days: dict[str, set[date | None]] = field(default_factory=dict)  # every day that each part holds
    unreadable: dict[str, Finding] = field(default_factory=dict)  # faults of parts, whose rows the days may still hold
    broken: dict[str, tuple[Finding, ...]] = field(default_factory=dict)  # candidates that failed to load or run


def summarise(
    study: Study, job: Job, candidates: Sequence[str] | None = None, progress: Callable[[int], object] = lambda _: None
) -> Scan:
    """Summarise the job's rows for some of the candidates, or all. `progress` hears the size of each batch."""
    read_log, evaluated = ReadLog(), Candidates(study, study.candidates if candidates is None else candidates)
    policies, names = evaluated.policies, [part.name for part in job.parts]
    needs: dict[str | None, dict[str, Column]] = {None: log_columns(study)}
    needs |= {name: policy.needs | _model_column(study, name) for name, policy in policies.items()}
    columns = {alias: column for scope in needs.values() for alias, column in scope.items()}
    lacking = _Lacking(study, job.parts, needs)
    together = Summariser(study, [] if study.models.reward else list(policies), names, lacking)
    # A fitted model's columns differ between candidates, so each is then summarised from a frame of its own.
    alone = {name: Summariser(study, [name], names, lacking) for name in policies if study.models.reward}

    def work(item: _Work) -> tuple[dict[date | None, DaySummary], int]:
        day, scored = item[0], item[1]()
        found = together(scored.frame)
        if scored.fits:
            found += DaySummary(LogSummary(fits=scored.fits))
        for name, summariser in alone.items():
            fitted = zip((c.q_logged(study.deciding), c.v_target(name)), scored.values.get(name, ()), strict=False)
            found += DaySummary(candidates=summariser(scored.frame.with_columns(starmap(pl.Series, fitted))).candidates)
        return {day: found}, scored.frame.height

    batches = pull(study, job, columns, read_log, everything=any(policy.everything for policy in policies.values()))
    days: dict[date | None, DaySummary] = {}
    in_turn = any(policy.takes_turns for policy in policies.values())
    for found, rows in (map if in_turn else on_all_cores)(work, _to_score(study, evaluated, batches, names)):
        days = add(days, found)
        progress(rows)
    wanted = {day: notes for day, notes in read_log.counts.items() if job.days is None or day in job.days}
    days = add(days, {day: DaySummary(LogSummary(notes=dict(notes))) for day, notes in wanted.items()})
    for day, whole in days.items():
        days[day] = DaySummary(
            whole.logged, {name: own for name, own in whole.candidates.items() if name not in evaluated.broken}
        )
    return Scan(days, dict(read_log.part_days), read_log.unreadable, evaluated.broken)


def _to_score(
    study: Study, evaluated: Candidates, batches: Iterable[DayBatch], parts: Sequence[str]
) -> Iterator[_Work]:
    if study.models.declared:
        from ope.tasks.models.cross_fitting import with_models  # scikit-learn is slow to import

        return with_models(study, evaluated, batches, part_offsets(parts), log_columns(study))
    return ((day, partial(lambda rows: Scored(evaluated.with_targets(rows)), frame)) for day, frame in batches)


def _model_column(study: Study, name: str) -> dict[str, Column]:
    column = study.candidates[name].v_target
    return {c.v_target(name): Column(column, Kind.NUMBER)} if column else {}


@dataclass(frozen=True)
class _Lacking:
    study: Study
    parts: Sequence[Part]
    needs: Mapping[str | None, Mapping[str, Column]]

    def __call__(self, batch: Batch, candidate: str | None) -> Profile | None:
        absent = {column.name for alias, column in self.needs[candidate].items() if alias not in batch}
        if not absent:
            return None
        parts = [self.parts[index] for index in batch.frame[c.PART].unique().sort().head(EXAMPLES)]
        header = column_names(self.study.logs, parts[0])
        listing = f"It has {', '.join(header[:20])}{', ...' * (len(header) > 20)}."
        return Profile(
            absent={
                name: Violation(len(batch), tuple(Example(p.name, 0, listing + nearest(name, header)) for p in parts))
                for name in sorted(absent)
            }
        )
