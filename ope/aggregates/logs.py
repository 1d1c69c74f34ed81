"""What a batch says of the logging policy, whatever the candidates."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from ope._base import Additive, Floats, Ints, Span
from ope.aggregates.magnitudes import Magnitudes
from ope.aggregates.meanings import GLANCE, by_chance
from ope.aggregates.propensities import Audit, Places
from ope.aggregates.samples import Sample
from ope.aggregates.users import Users
from ope.aggregates.weight_tails import octaves
from ope.config.logs import Logs, Scale, is_density, is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.profile import READ, Profile

HALF_A_DECIMAL = 0.0005  # What rounding to three decimals can add to a probability.
PROPENSITY_BINS = 24  # bin i holds propensities in (2^-(i+1), 2^-i]; the end bins take everything beyond
_JUST_UNDER_1 = 1 - 2**-53  # moves a power of two to the octave below, which tells an even split from an uneven one
_BIN_STARTS = np.r_[0, 1024 - PROPENSITY_BINS : 1023]  # as the exponent bits of a float


@dataclass(frozen=True)
class Observed(Additive):
    """One reward, or a companion of it, under the logging policy."""

    units: float  # weighted for down-sampling
    total: float  # of the discounted returns
    squares: float
    span: Span  # of single rows
    magnitudes: Magnitudes = field(default_factory=Magnitudes)  # of single rows
    returns: Span | None = None  # of whole episodes, discounted
    companions: dict[str, "Observed"] = field(default_factory=dict)  # by key

    @property
    def columns(self) -> dict[str, "Observed"]:
        return {"reward": self} | self.companions

    @property
    def means(self) -> dict[str, float]:
        return {name: column.total / column.units for name, column in self.columns.items()}


@dataclass(frozen=True)
class LogSummary(Additive):
    """The part that does not depend on any candidate."""

    profile: Profile = field(default_factory=Profile)
    notes: dict[str, int] = field(default_factory=dict)  # counts of things other than rows, such as late events
    rewards: dict[str, Observed] = field(default_factory=dict)
    propensities: Floats | None = None  # a histogram
    certain: int = 0  # rows with propensity 1
    unrounded: int = 0  # batches in which some propensity has more than three decimals
    times: Span | None = None  # in seconds since the epoch
    openings: dict[str, int] = field(default_factory=dict)  # sequences by the number of their first step
    audit: Audit | None = None
    audit_within: dict[str, Audit] = field(default_factory=dict)  # by the alias of a column, while the actions are few
    by_chance: dict[str, dict[str, Floats]] = field(default_factory=dict)  # by column of actions: see `meanings`
    users: Users | None = None
    samples: dict[tuple[str, ...], Sample] = field(default_factory=dict)  # by what they are for, and their columns
    lookups: dict[str, Ints] = field(default_factory=dict)  # production's searches in each, and its misses
    fits: dict[str, Floats] = field(default_factory=dict)  # sums that measure fitted models

    @property
    def rows(self) -> int:
        """All that were read."""
        return self.profile.counts.get(READ, 0)

    @property
    def choices(self) -> float:
        """The mean of 1 / propensity, which is how many actions production chooses among; or up to twice that."""
        if self.propensities is None:
            return 1.0
        return float(np.average(2.0 ** np.arange(1, PROPENSITY_BINS + 1), weights=self.propensities))

    @property
    def rounding_error(self) -> float:
        """About how far a mean weight can lie from 1 because every propensity was rounded to three decimals."""
        return 0.0 if self.unrounded else HALF_A_DECIMAL * self.choices


def certain_rows(batch: Batch, scale: Scale) -> int:
    """The rows of the logs that have propensity 1. Where a row is a whole slate, all its positions must."""
    sure = {"probability": 1, "log": 0}.get(scale)
    if sure is None or c.PROPENSITY not in batch or batch.span(c.PROPENSITY).high < sure:
        return 0
    certain = batch[c.PROPENSITY] == sure
    return int(np.count_nonzero(np.logical_and.reduceat(certain, batch.starts) if c.SLATE_ROW in batch else certain))


def observe(batch: Batch, study: Study) -> LogSummary:
    logs, logarithms = study.logs, is_log(study.logs.scale)
    propensity = np.exp(batch[c.PROPENSITY]) if logarithms else batch[c.PROPENSITY]
    logged = LogSummary(
        rewards={
            name: replace(
                _observed(batch, logs, c.reward(name)),
                companions={key: _observed(batch, logs, c.companion(key, name)) for key in reward.companions},
            )
            for name, reward in study.rewards.items()
        },
        propensities=np.add.reduceat(octaves(propensity * _JUST_UNDER_1), _BIN_STARTS)[::-1].astype(np.float64),
        unrounded=int(not _is_rounded(propensity, batch.span(c.PROPENSITY))),
        users=Users.of(batch.users) if c.USER in batch else None,
    )
    if c.TIME in batch:
        seconds = batch.frame[c.TIME].to_physical().to_numpy()
        logged = replace(logged, times=Span(float(seconds.min() / 1e6), float(seconds.max() / 1e6)))
    if logs.sequence:
        from_one = int(batch[c.PLACE][batch.starts].sum())
        logged = replace(logged, openings={"0": len(batch.starts) - from_one, "1": from_one})
    if logs.embedding:  # The propensities are the categories', so those are what can be audited.
        batch = Batch(batch.frame.with_columns(pl.col(c.EMBEDDING).alias(c.ACTION)), batch.part_offsets)
    # A slate's draws are tested against a production that names its items, which shows more than this audit can.
    tested = (
        logs.ranked and study.production and study.knows_every_action(study.production) and not study.production.count
    )
    if (logs.action or logs.embedding) and not is_density(logs.scale) and c.JOINT not in batch and not tested:
        logged += _audited(batch, logs, propensity)
    return logged


def _is_rounded(propensity: Floats, span: Span) -> bool:
    """To three decimals, within what single precision adds. The first rows settle most logs."""
    glances = (propensity[:GLANCE], propensity) if span.low < span.high else (propensity[:1],)
    return all((abs(each - each.round(3)) < 1e-7).all() for each in glances)


def _audited(batch: Batch, logs: Logs, propensity: Floats) -> LogSummary:
    if c.EMPTY_SLATE in batch:  # Nothing was drawn for these.
        batch, propensity = batch.without(pl.col(c.EMPTY_SLATE)), propensity[~batch.frame[c.EMPTY_SLATE].to_numpy()]
        if not len(batch):
            return LogSummary()
    audit, within = Audit.by_split(batch, propensity, dict(_places(batch, logs)))
    if len(audit.actions) > 2:
        return LogSummary(audit=audit, audit_within=within)
    chances = by_chance(batch.frame[c.ACTION], propensity, batch.sample_weight)
    return LogSummary(audit=audit, audit_within=within, by_chance={str(logs.embedding or logs.action): chances})


def _places(batch: Batch, logs: Logs) -> Iterator[tuple[str, Places]]:
    """Each row's segments, logger and position. An item's share of exposure is right only over a whole slate."""
    columns = {c.key(column): column for column in logs.segments} | ({c.LOGGER: logs.logger} if logs.logger else {})
    for alias, column in columns.items():
        labels, cells = batch.cells(alias, column)
        yield alias, (labels, cells.index.repeat(batch.sequences.lengths) if logs.sequence else cells.index)
    if logs.ranked and c.EXAMINATION not in batch:
        labels = tuple(str(place + 1) for place in range(batch.sequences.horizon))
        yield c.PLACE, (labels, batch.sequences.steps.astype(np.uint16))


def _observed(batch: Batch, logs: Logs, alias: str) -> Observed:
    rewards = returns = batch[alias]
    sample_weight = batch.sample_weight
    if logs.sequence:
        returns = batch.returns(alias, logs.discount)
        sample_weight = None if sample_weight is None else sample_weight[batch.starts]
    weighted = returns if sample_weight is None else returns * sample_weight
    units = len(returns) if sample_weight is None else sample_weight.sum()
    sums = float(units), float(weighted.sum()), float(np.dot(weighted, returns))
    span_of_returns = Span(float(returns.min()), float(returns.max())) if logs.episode else None
    return Observed(*sums, batch.span(alias), Magnitudes.of(rewards), span_of_returns)
