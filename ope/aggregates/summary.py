"""All that is kept of one candidate and one reward. It is small, and it adds up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope._base import Additive, Floats, Ints
from ope.aggregates import rows
from ope.aggregates.grouped import GroupedSums, user_groups
from ope.aggregates.rows import Buckets
from ope.aggregates.sequences import Capped, Totals
from ope.aggregates.steps import Steps
from ope.aggregates.sums import Tally
from ope.aggregates.weight_tails import Tails
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.groups import Cells
from ope.weights.importance import units_of, weights_of
from ope.weights.units import RowWeights, SequenceWeights, Units


@dataclass(frozen=True)
class RewardSummary(Additive):
    sums: Buckets | Capped
    tails: Tails
    steps: Steps | None = None
    negative: int = 0  # units whose weight is below 0

    def at(self, caps: Ints | list[int]) -> Tally:
        """The cells of these caps, each given by its place among the tallied ones, or -1 for no cap."""
        held = self.sums.by_cap
        return held[np.minimum(caps, len(held) - 1)]

    @property
    def uncapped(self) -> Tally:
        return self.sums.uncapped

    @property
    def clipped(self) -> Floats:
        """The rows that each cap clips, and a last 0 for no cap."""
        return self.sums.clipped

    @property
    def horizon(self) -> int:
        return len(self.steps.reached) if self.steps else 1


@dataclass(frozen=True)
class CandidateSums:
    """Of one candidate on one batch. All but `rewards` are of the deciding reward."""

    rewards: dict[str, RewardSummary]
    segments: dict[str, GroupedSums]  # by column
    pairs: Tally | None  # absent for users and sequences, whose other sums are in groups already
    units: Units[Any]


def candidate_sums(batch: Batch, study: Study, candidate: str) -> CandidateSums:
    weights, sweep = weights_of(batch, study, candidate), study.sweep
    units = {reward: units_of(batch, study, candidate, reward, weights) for reward in study.rewards}
    deciding = units[study.deciding]
    unmodelled = deciding.without_model()
    is_paired = isinstance(weights, RowWeights) and weights.user_group is None
    return CandidateSums(
        {reward: summarise(each, sweep.tallied, sweep.reportable) for reward, each in units.items()},
        {column: by_label(unmodelled, *batch.cells(c.key(column), column)) for column in study.logs.segments},
        rows.by_pair_group(unmodelled, batch.pair_group) if is_paired else None,
        deciding,
    )


def summarise(units: Units[Any], caps: tuple[float, ...] = (), reportable: tuple[float, ...] = ()) -> RewardSummary:
    """`reportable` is the part of `caps` at which the per-step estimators are wanted too."""
    if isinstance(units.weights, SequenceWeights):
        return _of_sequences(units, caps, reportable)
    weight, sample_weight = units.weights.weight, units.weights.sample_weight
    reward = units.reward if sample_weight is None else units.reward * sample_weight
    return RewardSummary(rows.by_bucket(units, caps), Tails.of(weight, (weight, reward), sample_weight))


def _of_sequences(
    units: Units[SequenceWeights], caps: tuple[float, ...], reportable: tuple[float, ...]
) -> RewardSummary:
    weights, totals = units.weights, Totals(units)
    final, (running, last) = totals.uncapped["final_weight"], totals.log_scale
    if weights.independent:  # A slate counts with its heaviest position.
        heaviest, earned = weights.sequences.largest(weights.log_weight), totals.uncapped["weighted_reward"]
        tails = Tails.of_logs(heaviest, (earned, np.ones(len(earned))), weights.sample_weight, running)
    else:
        tails = Tails.of_logs(weights.log_final, (final, totals.plain["reward"]), weights.sample_weight, last)
    return RewardSummary(totals.by_cap(caps), tails, Steps.of(totals, reportable), int(np.count_nonzero(final < 0)))


def by_label(units: Units[Any], labels: tuple[str, ...], cells: Cells) -> GroupedSums:
    """The uncapped sums of each cell of a batch's units."""
    if isinstance(units.weights, SequenceWeights):
        return GroupedSums(labels, Totals(units).by_cell(cells, user_groups(labels)))
    return GroupedSums(labels, rows.by_cell(units, cells, user_groups(labels)))


def geometric_sum(discount: float, horizon: int) -> float:
    return float(horizon if discount == 1 or horizon == 1 else (1 - discount**horizon) / (1 - discount))
