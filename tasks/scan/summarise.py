"""The one pass over the logs: batches stream through all cores into summaries per day."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from time import monotonic

import polars as pl

from ope._base import add, total
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.columns import Column, Kind
from ope.data.pairs import part_offsets
from ope.data.profile import EXAMPLES, READ, Example, Profile, Violation, input_rows
from ope.errors import Check, Finding, nearest
from ope.formatting import counted
from ope.gate.window import WindowAnalysis
from ope.summarise import CandidateSummary, DaySummary, Summariser, own_q_logged
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.fingerprint import Opened, files_opened
from ope.tasks.candidates.policy import Scored
from ope.tasks.candidates.support import bounded
from ope.tasks.scan.batches import DayBatch, Job, log_columns, pull
from ope.tasks.scan.late_start import from_their_starts
from ope.tasks.scan.ordering import OutOfOrder
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.slates.rankers import Rankers
from ope.tasks.sources import Part, column_names
from ope.tasks.sources.schema import Schema
from ope.tasks.sources.threads import on_all_cores
from ope.tasks.user_code.registry import training_ends

_Work = tuple[date | None, Callable[[], Scored]]

_MOST_BYTES = 24 << 20  # in a batch once it is scored
_LIST_COST = 3  # Lists wait in a queue for a thread, where several batches of them are held at once.
_COLUMNS_OF_CAPS = 12  # about so many are added for a candidate when production is known
_FEWEST_ROWS = 5_000  # below this a batch's fixed cost dominates
_QUIET_SECONDS = 20  # between the lines that tell of a long pass's progress


@dataclass(frozen=True)
class Scan:
    """What a pass saw. It pickles, and holds no rows."""

    days: dict[date | None, DaySummary] = field(default_factory=dict)
    part_days: dict[str, set[date | None]] = field(default_factory=dict)  # every day that each part holds
    unreadable: dict[str, Finding] = field(default_factory=dict)  # faults of parts, whose rows the days may still hold
    broken: dict[str, tuple[Finding, ...]] = field(default_factory=dict)  # candidates that failed to load or run
    opened: frozenset[Opened] = frozenset()  # the files that users' functions read
    types: frozenset[tuple[str, str]] = frozenset()  # each column that was read in its natural type, and that type

    @property
    def has_one_schema(self) -> bool:
        """Passes over different parts may each have settled on another type for a column."""
        return len(dict(self.types)) == len(self.types)

    @cached_property
    def whole(self) -> DaySummary:
        return total(from_their_starts(self.days).values()) or DaySummary()

    def window(self, study: Study, checks: Sequence[Check] = ()) -> WindowAnalysis:
        """The days as the gate reads them. They are added up once, however often that is."""
        return WindowAnalysis(study, from_their_starts(self.days), checks, self.whole)


def summarise(
    study: Study, job: Job, candidates: Sequence[str] | None = None, progress: Callable[[int], object] = lambda _: None
) -> Scan:
    """Summarise the job's rows for some of the candidates, or all. `progress` hears the size of each batch."""
    names = list(study.candidates if candidates is None else candidates)
    schema = Schema()
    while True:  # A pass takes the rows to be in order and in the types of the first, and starts again if they are not.
        schema = schema.afresh()
        try:
            scan = _summarise(study, job, names, schema, progress)
        except OutOfOrder:
            job = replace(job, expect_order=False)
        else:
            if not schema.needs_another_pass:
                return scan


def _summarise(
    study: Study, job: Job, candidates: Sequence[str], schema: Schema, progress: Callable[[int], object]
) -> Scan:
    read_log, parts = ScanLog(schema=schema), [part.name for part in job.parts]
    needed = dict.fromkeys(filter(None, (*candidates, study.gate.incumbent)))  # All are set against the incumbent.
    policies = (Rankers if study.logs.ranked else Candidates)(study, needed, parts)
    production, names = policies.production, list(policies.policies)
    every = [*policies.policies.values(), *policies.all_canaries.values(), *filter(None, [production])]
    shared = log_columns(study) | (production.needs if production else {})
    own: dict[str | None, dict[str, Column]] = {
        name: policies.policies[name].needs | _model_column(study, name) for name in names
    }
    canaries = [policy.needs for policy in policies.all_canaries.values()]
    columns = {alias: column for needs in (shared, *own.values(), *canaries) for alias, column in needs.items()}
    if production and study.logs.propensity == Logs.propensity:  # A column of the default name is audited, if present.
        del shared[c.PROPENSITY]
    lacking = _Lacking(study, job.parts, {None: shared} | own)
    summariser = Summariser(study, names, parts, lacking, training_ends(study, names))

    def work(item: _Work) -> tuple[date | None, DaySummary, int]:
        day, scored = item[0], item[1]()
        return day, summariser(_with_predictions(scored)) + _beside_the_rows(scored), scored.frame.height

    batches = pull(study, job, columns, read_log, everything=any(policy.everything for policy in every))
    days: dict[date | None, DaySummary] = {}
    run = map if any(policy.takes_turns for policy in every) else on_all_cores
    if isinstance(policies, Rankers) and not study.models.declared:
        to_score = policies.work(batches, columns)
    else:
        to_score = _to_score(study, policies, batches, shared)
    told, done = monotonic(), 0
    for day, summary, rows in run(work, to_score):
        days[day] = _tidied(add(days.get(day), summary), policies, candidates)
        progress(rows)
        done += summary.logged.profile.counts.get(READ, 0)
        if monotonic() - told > _QUIET_SECONDS:
            told = monotonic()
            logging.getLogger("ope.progress").info("Evaluated %s so far.", counted(done, "row"))
    days = add(days, {day: DaySummary(logged) for day, logged in read_log.summaries(job.days).items()})
    days = {day: _tidied(summary, policies, candidates) for day, summary in days.items()}
    types = schema.named()
    return Scan(days, dict(read_log.part_days), read_log.unreadable, policies.broken, files_opened(study), types)


def _to_score(
    study: Study, policies: Candidates, batches: Iterable[DayBatch], needed: Iterable[str]
) -> Iterator[_Work]:
    targets = len(policies.policies) * (_COLUMNS_OF_CAPS if study.production else 1)
    batches = ((day, piece) for day, frame in batches for piece in _in_pieces(frame, targets, policies.most_decisions))
    if study.models.declared:
        from ope.tasks.models.cross_fitting import with_models  # scikit-learn is slow to import

        return with_models(study, policies, batches, part_offsets(policies.parts), needed)
    return ((day, partial(policies.score, frame)) for day, frame in batches)


def _in_pieces(frame: pl.DataFrame, added_columns: int, most: int) -> Iterable[pl.DataFrame]:
    """Lists of scores and large families make rows wide, so that fewer fit in a batch."""
    lists = sum(column.estimated_size() for column in frame if column.dtype.is_nested())
    pieces = int(_LIST_COST * lists + 8 * added_columns * frame.height) // _MOST_BYTES + 1
    rows = min(max(-(-frame.height // pieces), _FEWEST_ROWS), most)
    if sequences.FIRST in frame.columns and rows < frame.height:
        return sequences.split(frame, rows)
    return frame.iter_slices(rows)


def _with_predictions(scored: Scored) -> pl.DataFrame:
    columns = []
    for name, (q_logged, v_target) in scored.values.items():
        columns += [pl.Series(own_q_logged(name), q_logged), pl.Series(c.v_target(name), v_target)]
    return scored.frame.hstack(columns)


def _beside_the_rows(scored: Scored) -> DaySummary:
    logged = LogSummary(Profile(violations=scored.violations), fits=scored.fits, lookups=scored.lookups.get(None, {}))
    candidates = {
        name: CandidateSummary(action_shares=shares, lookups=scored.lookups.get(name, {}))
        for name, shares in scored.action_shares.items()
    }
    return DaySummary(logged, candidates)


def _tidied(summary: DaySummary, policies: Candidates, asked: Collection[str]) -> DaySummary:
    """Without the candidates that broke, and with no more actions than a summary may name."""
    kept = set() if policies.study.gate.incumbent in policies.broken else set(asked) - policies.broken.keys()
    sound = {name: each for name, each in summary.candidates.items() if name in kept}
    candidates = {name: replace(each, action_shares=bounded(each.action_shares)) for name, each in sound.items()}
    return replace(summary, candidates=candidates)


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
        listing = f"It has {', '.join(header[:20])}{', ...' if len(header) > 20 else ''}."
        return Profile(
            absent={
                name: Violation(
                    input_rows(batch), tuple(Example(p.name, 0, listing + nearest(name, header)) for p in parts)
                )
                for name in sorted(absent)
            }
        )
