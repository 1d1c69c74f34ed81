"""What a day of logs boils down to, and the one pass over a batch that produces it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import reduce
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ope import weights
from ope._base import Additive, Floats, Ints, Span, add
from ope.aggregates.events import EventSums
from ope.aggregates.fixed_split import FixedSplit
from ope.aggregates.grouped import GroupedSums
from ope.aggregates.logs import LogSummary, certain_rows, observe
from ope.aggregates.meanings import flat_slates
from ope.aggregates.paired import PairedSums, joint_sums, paired_sums
from ope.aggregates.shared_draws import sums_by_cell
from ope.aggregates.summary import RewardSummary, candidate_sums
from ope.aggregates.sums import Tally
from ope.config.candidates import last_instant
from ope.config.logs import is_density
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch, period_of
from ope.data.pairs import part_offsets
from ope.data.profile import COLUMN_ABSENT, EVALUATED, READ, Profile, input_rows, leave_out, screen
from ope.data.rules import Rule
from ope.data.sequences import FIRST, NUMBER
from ope.diagnostics import Extras, gather
from ope.errors import ConfigError
from ope.weights.canary import is_running
from ope.weights.candidate_rules import candidate_rules

TRAINED_ON = "trained_on"  # how the counts name the rows that a candidate may have seen


@dataclass(frozen=True)
class CandidateSummary(Additive):
    """The part that depends on one candidate. Its counts start from the rows that the logs' own rules let through."""

    profile: Profile = field(default_factory=Profile)
    decisions: int = 0  # rows, steps or positions
    rewards: dict[str, RewardSummary] = field(default_factory=dict)
    paired: dict[str, PairedSums] = field(default_factory=dict)  # by reward, where support may be known
    joint: dict[str, PairedSums] = field(default_factory=dict)  # by reward, with the incumbent's terms beside
    segments: dict[str, GroupedSums] = field(default_factory=dict)  # by column
    pairs: Tally | None = None  # see `ope.data.pairs`
    action_shares: dict[str, float] = field(default_factory=dict)  # its probability of each action, summed over rows
    fixed_split: FixedSplit | None = None  # for a candidate that gives only the logged action's probability
    spans: dict[bool, Span] = field(default_factory=dict)  # the times of the rows with its values, and of the rest
    flat_slates: dict[str, int] = field(default_factory=dict)  # see `ope.aggregates.meanings`
    events: dict[str, EventSums] = field(default_factory=dict)  # by reward
    by_cell: dict[str, Floats] = field(default_factory=dict)  # see `ope.aggregates.shared_draws`
    lookups: dict[str, Ints] = field(default_factory=dict)  # each one's searches, and those that found no row
    extras: Extras = field(default_factory=Extras)


@dataclass(frozen=True)
class DaySummary(Additive):
    logged: LogSummary = field(default_factory=LogSummary)
    candidates: dict[str, CandidateSummary] = field(default_factory=dict)


Days = Mapping[date | None, DaySummary]  # None holds the rows of logs without time, and rows whose time is broken
Lacking = Callable[[Batch, str | None], Profile | None]  # the columns that a batch lacks, for the logs or a candidate


def own_q_logged(candidate: str) -> str:
    """The column of a fitted model's predictions, which differ between candidates."""
    return f"@own_q_logged:{candidate}"


class Summariser:
    """Validates and summarises batches of one day each. It is safe to call from several threads."""

    def __init__(
        self,
        study: Study,
        candidates: Sequence[str],
        parts: Sequence[str],
        lacking: Lacking,
        training_ends: Mapping[str, datetime],
    ) -> None:
        """`training_ends` has the default of `trained_until`, for the candidates whose registry gives one."""
        self.training_ends = training_ends
        self.study, self.parts, self.lacking = study, parts, lacking
        self.rules, self.offsets = weights.rules(study), part_offsets(parts)
        self.candidate_rules = {name: candidate_rules(study, name) for name in candidates}

    def __call__(self, frame: pl.DataFrame) -> DaySummary:
        batch = Batch(frame, self.offsets)
        certain = certain_rows(batch, self.study.logs.scale)
        batch, profile = self._admit(batch, [None], self.rules, pl.col(c.LEFT_OUT) if c.LEFT_OUT in batch else None)
        if not len(batch):
            return DaySummary(LogSummary(profile, certain=certain))
        with np.errstate(all="ignore"):
            logged = replace(observe(batch, self.study), profile=profile, certain=certain)
            return DaySummary(logged, {name: self._candidate(batch, name) for name in self.candidate_rules})

    def _admit(
        self, batch: Batch, whose: Sequence[str | None], rules: list[Rule], reason: pl.Expr | None
    ) -> tuple[Batch, Profile]:
        """The rows that may be evaluated, and an account of the rest. `whose` columns they need: None is the logs."""
        read = input_rows(batch)
        batch, left_out = (batch, None) if reason is None else leave_out(batch, reason)
        lacking = next(filter(None, (self.lacking(batch, each) for each in whose)), None) if len(batch) else None
        batch, set_aside = screen(batch, rules, self.parts)
        profile = Profile({READ: read, COLUMN_ABSENT if lacking else EVALUATED: input_rows(batch)})
        if lacking:
            batch = batch.without(pl.col(c.ROW).is_not_null())
        return batch, reduce(add, (left_out, set_aside, lacking), profile)

    def _candidate(self, batch: Batch, name: str) -> CandidateSummary:
        study = self.study
        if own_q_logged(name) in batch:
            q_logged = batch.frame[own_q_logged(name)].alias(c.q_logged(study.deciding))
            batch = Batch(batch.frame.with_columns(q_logged), self.offsets)
        # A comparison with the incumbent needs rows on which both can be judged.
        compared = [
            each for each in dict.fromkeys((name, study.gate.incumbent)) if each and each in self.candidate_rules
        ]
        aliases = [
            *map(c.target, compared),
            *(c.v_target(each) for each in compared if study.candidates[each].v_target),
        ]
        spans = _value_spans(batch, aliases) if c.DAY in batch else {}
        rules = [rule for each in compared for rule in self.candidate_rules[each]]
        reasons = [reason for each in compared if (reason := self._left_out(batch, each)) is not None]
        batch, profile = self._admit(batch, compared, rules, pl.coalesce(reasons) if reasons else None)
        if not len(batch):
            return CandidateSummary(profile, spans=spans)
        sums = candidate_sums(batch, study, name)
        fixed_split = FixedSplit.of(batch, name) if _may_be_fixed_split(study, name) else None
        return CandidateSummary(
            profile=profile,
            decisions=len(batch),
            flat_slates=flat_slates(batch, study, name),
            rewards=sums.rewards,
            paired=paired_sums(batch, study, name, sums.units.weights, _may_have_floor(study, name, fixed_split)),
            joint=joint_sums(batch, study, name, sums.units.weights),
            fixed_split=fixed_split,
            segments=sums.segments,
            pairs=sums.pairs,
            spans=spans,
            events={
                key: EventSums.of(batch, key, sums.units.weights) for key, each in study.rewards.items() if each.events
            },
            by_cell=sums_by_cell(batch, sums.units.weights),
            extras=gather(batch, study, name, sums.units),
        )

    def _left_out(self, batch: Batch, name: str) -> pl.Expr | None:
        """A candidate with a canary is judged on the time when it ran, since only then is its support full."""
        trained_on = self._trained_on(batch, name)
        if not self.study.candidates[name].canary:
            return trained_on
        outside = ~is_running(self.study, name, batch.frame.columns) & (
            pl.col(FIRST) if FIRST in batch else pl.col(c.ROW).is_not_null()
        )
        return pl.when(outside).then(pl.lit("outside_canary")).otherwise(trained_on)

    def _trained_on(self, batch: Batch, name: str) -> pl.Expr | None:
        given, zone = self.study.candidates[name].trained_until, self.study.window.timezone
        end = last_instant(given, zone) if given else self.training_ends.get(name)
        if end is None:
            return None
        if c.TIME in batch:
            may_have_seen = pl.col(c.TIME) <= end
        elif c.DAY in batch:
            may_have_seen = pl.col(c.DAY) <= end.astimezone(ZoneInfo(zone)).date()
        elif given:
            raise ConfigError(f"candidates.{name}: trained_until needs logs.time, or logs in date=YYYY-MM-DD folders.")
        else:  # Nothing shows that any row came after the model.
            may_have_seen = pl.col(c.ROW).is_not_null()
        return pl.when(may_have_seen).then(pl.lit(TRAINED_ON))


def _may_be_fixed_split(study: Study, name: str) -> bool:
    logs, candidate = study.logs, study.candidates[name]
    is_plain = study.target_scale(name) == "probability" and not (logs.embedding or study.smoothed(name))
    return bool(logs.action and is_plain and not study.knows_every_action(candidate))


def _may_have_floor(study: Study, name: str, fixed_split: FixedSplit | None) -> bool:
    """Whether a floor under production's probabilities is declared, or the window may yet prove one."""
    logs, candidate = study.logs, study.candidates[name]
    if logs.exploration_floor or candidate.canary:
        return True
    if not logs.action or is_density(logs.scale):
        return False
    return not candidate.target or bool(fixed_split and fixed_split.by_action)


def _value_spans(batch: Batch, aliases: list[str]) -> dict[bool, Span]:
    """The times of the units that have all these columns' values, and of the rest."""
    if all(alias in batch and not batch.frame[alias].has_nulls() for alias in aliases):
        return {True: batch.period} if batch.period else {}
    time = pl.col(c.TIME if c.TIME in batch else c.DAY)
    is_full = pl.all_horizontal(pl.col(alias).is_not_null() if alias in batch else False for alias in aliases)
    units = batch.frame.select(time, full=is_full)
    if NUMBER in batch:  # An episode without values may still be running when the first one with them starts.
        units = units.group_by(batch.frame[NUMBER]).agg(time.min(), pl.col("full").all())
    return {full: span for full in (True, False) if (span := period_of(units.filter(full=full)))}
