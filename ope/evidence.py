"""What a day of logs boils down to, and the one pass over a batch that produces it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ope import columns as c
from ope.additive import Additive, add
from ope.batch import Batch
from ope.errors import ConfigError
from ope.families.extras import Extras, gather
from ope.logged import Logged, observe
from ope.mean import Floats
from ope.pairs import pair_sums, part_offsets
from ope.profile import EVALUATED, READ, Profile, leave_out, screen
from ope.rules import Rule, candidate_rules, log_rules
from ope.settings.study import Study
from ope.summary import Summary, by_cell, summarise
from ope.tally import Labelled
from ope.units import Rows
from ope.weights import weigh


@dataclass(frozen=True)
class Evidence(Additive):
    """The part that depends on one candidate. Its counts start from the rows that the logs' own rules let through."""

    profile: Profile = field(default_factory=Profile)
    rewards: dict[str, Summary] = field(default_factory=dict)
    segments: dict[str, Labelled] = field(default_factory=dict)  # by column
    pairs: Floats | None = None  # see `ope.pairs`
    extras: Extras = field(default_factory=Extras)


@dataclass(frozen=True)
class Day(Additive):
    logged: Logged = field(default_factory=Logged)
    candidates: dict[str, Evidence] = field(default_factory=dict)


Days = Mapping[date | None, Day]  # None holds the rows of logs without time, and rows whose time is broken
Lacking = Callable[[Batch, str | None], Profile]  # names the columns that a batch lacks, for the logs or a candidate


class Summariser:
    """Validates and summarises batches of one day each. It is safe to call from several threads."""

    def __init__(self, study: Study, candidates: Sequence[str], parts: Sequence[str], lacking: Lacking) -> None:
        self.study, self.parts, self.lacking = study, parts, lacking
        self.rules, self.offsets = log_rules(study), part_offsets(parts)
        self.candidate_rules = {name: candidate_rules(study, name) for name in candidates}

    def __call__(self, frame: pl.DataFrame) -> Day:
        batch = Batch(frame, self.offsets)
        certain = {"probability": 1, "log": 0}.get(self.study.logs.scale)
        logged = Logged(certain=int(np.count_nonzero(batch[c.PROPENSITY] == certain)) if c.PROPENSITY in batch else 0)
        batch, profile = self._admit(batch, None, self.rules, pl.col(c.LEFT_OUT) if c.LEFT_OUT in batch else None)
        logged = replace(logged, profile=profile)
        if not len(batch):
            return Day(logged)
        with np.errstate(all="ignore"):
            return Day(
                logged + observe(batch, self.study),
                {name: self._evidence(batch, name) for name in self.candidate_rules},
            )

    def _admit(
        self, batch: Batch, candidate: str | None, rules: list[Rule], reason: pl.Expr | None
    ) -> tuple[Batch, Profile]:
        """The rows that may be evaluated, and an account of the rest."""
        profile = Profile({READ: len(batch)})
        if reason is not None:
            batch, left_out = leave_out(batch, reason)
            profile += left_out
        lacking = self.lacking(batch, candidate) if len(batch) else Profile()
        batch, screened = screen(batch, rules, self.parts)
        profile += screened
        if lacking.absent:  # the rows that remain cannot be evaluated
            profile += lacking + Profile({"column_absent": len(batch)})
            return batch.without(pl.col(c.ROW).is_not_null()), profile
        return batch, profile + Profile({EVALUATED: len(batch)})

    def _evidence(self, batch: Batch, name: str) -> Evidence:
        study = self.study
        batch, profile = self._admit(batch, name, self.candidate_rules[name], self._trained_on(batch, name))
        evidence = Evidence(profile)
        for reward in study.rewards if len(batch) else ():
            blocks = list(weigh(batch, study, name, reward))
            if reward == study.deciding:
                evidence = replace(evidence, extras=gather(batch, study, name, blocks))
            for units in blocks:
                part = Evidence(rewards={reward: summarise(units, study.sweep.tallied, study.sweep.reportable)})
                if reward == study.deciding:
                    plain = replace(units, model=None, residual=None)
                    cells = {column: batch.cells(c.key(column), column) for column in study.logs.segments}
                    segments = {column: Labelled(labels, by_cell(plain, at)) for column, (labels, at) in cells.items()}
                    part = replace(part, segments=segments)
                    if isinstance(units, Rows) and units.user_group is None:
                        part = replace(part, pairs=pair_sums(units, batch.pair_group))
                evidence = add(evidence, part)
        return evidence

    def _trained_on(self, batch: Batch, name: str) -> pl.Expr | None:
        until = self.study.candidates[name].trained_until
        if until is None:
            return None
        zone = ZoneInfo(self.study.window.timezone)
        moment = until if isinstance(until, datetime) else datetime.combine(until, time.max)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        if c.DAY not in batch:
            raise ConfigError(f"candidates.{name}: trained_until needs logs.time, or logs in date=YYYY-MM-DD folders.")
        if c.TIME in batch:
            return pl.when(pl.col(c.TIME) <= moment.astimezone(UTC)).then(pl.lit("trained_on"))
        return pl.when(pl.col(c.DAY) <= moment.astimezone(zone).date()).then(pl.lit("trained_on"))
