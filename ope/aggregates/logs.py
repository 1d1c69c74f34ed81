"""What a batch says of the logging policy, whatever the candidates."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from ope._base import Additive, Floats, Span
from ope.aggregates.magnitudes import Magnitudes
from ope.aggregates.propensities import Audit
from ope.aggregates.samples import Sample
from ope.aggregates.users import Users
from ope.aggregates.weight_tails import octaves
from ope.config.logs import Logs, Scale, is_density, is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.profile import READ, Profile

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
    times: Span | None = None  # in seconds since the epoch
    openings: dict[str, int] = field(default_factory=dict)  # sequences by the number of their first step
    audit: Audit | None = None
    users: Users | None = None
    samples: dict[tuple[str, ...], Sample] = field(default_factory=dict)  # by what they are for, and their columns
    fits: dict[str, Floats] = field(default_factory=dict)  # sums that measure fitted models

    @property
    def rows(self) -> int:
        """All that were read."""
        return self.profile.counts.get(READ, 0)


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
        logged = replace(logged, audit=Audit.of(batch, propensity))
    return logged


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
