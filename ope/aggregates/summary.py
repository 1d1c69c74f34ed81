"""All that is kept of one candidate and one reward. It is small, and it adds up."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ope._base import Additive, Floats, add
from ope.aggregates import rows, sequences
from ope.aggregates.grouped import GroupedSums
from ope.aggregates.moments import Buckets
from ope.aggregates.positions import Positions
from ope.aggregates.sequences import Capped, Steps
from ope.aggregates.sums import Tally
from ope.aggregates.weight_tails import Tails
from ope.data.groups import Cells
from ope.weights.units import WeightedRows, WeightedSequences


@dataclass(frozen=True)
class RewardSummary(Additive):
    sums: Buckets | Capped
    tails: Tails
    steps: Steps | None = None
    positions: Positions | None = None  # at the reportable caps, if positions are weighted independently
    negative: int = 0  # units whose weight is below 0

    @property
    def tally(self) -> Tally:
        """A cell for each cap, and a last one for no cap."""
        return self.sums.by_cap

    @property
    def clipped(self) -> Floats:
        """Rows, in the same cells."""
        return self.sums.clipped

    @property
    def horizon(self) -> int:
        return len(self.steps.log_squares) if self.steps else 1


def summarise(
    units: WeightedRows | WeightedSequences, caps: tuple[float, ...] = (), reportable: tuple[float, ...] = ()
) -> RewardSummary:
    """`reportable` is the part of `caps` at which the per-step estimators are wanted too."""
    if isinstance(units, WeightedRows):
        earned = units.weighted_reward if units.reward_span.low >= 0 else np.abs(units.weighted_reward)
        tails = Tails.of(units.weight, earned, units.mass)
        return RewardSummary(rows.by_bucket(units, caps), tails)
    mass = 1 if units.mass is None else units.mass
    weights = sequences.scaled(units)
    capped, steps = sequences.by_cap(units, weights, caps, reportable)
    if units.independent:  # a slate counts with its heaviest position
        each = np.exp(units.log_weight)
        tails = Tails.of(each.max(axis=0), np.abs((each * units.reward).sum(axis=0) * mass), units.mass)
        return RewardSummary(capped, tails, steps, Positions.of(units, reportable))
    final = weights.weight[-1]
    tails = Tails.of(np.abs(final), np.abs(final * units.reward.sum(axis=0) * mass), units.mass, weights.log_scale[-1])
    return RewardSummary(capped, tails, steps, negative=int(np.count_nonzero(final < 0)))


def by_label(blocks: Iterable[WeightedRows | WeightedSequences], labels: tuple[str, ...], cells: Cells) -> GroupedSums:
    """The uncapped sums of each cell of a batch's rows. A sequence belongs where its first row does."""
    sums = (
        rows.by_cell(units, cells) if isinstance(units, WeightedRows) else sequences.by_cell(units, cells)
        for units in blocks
    )
    return GroupedSums(labels, reduce(add, sums))


def geometric_sum(discount: float, horizon: int) -> float:
    return float(np.sum(discount ** np.arange(horizon)))
