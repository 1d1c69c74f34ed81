"""All that is kept of one candidate and one reward. It is small, and it adds up."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ope import rows, sequences
from ope.additive import Additive, add
from ope.cells import Cells
from ope.families.positions import Positions
from ope.labelled import Labelled
from ope.mean import Floats
from ope.moments import Buckets
from ope.sequences import Capped, Steps
from ope.tails import Tails
from ope.tally import Tally
from ope.units import Rows, Sequences


@dataclass(frozen=True)
class Summary(Additive):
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


def summarise(units: Rows | Sequences, caps: tuple[float, ...] = (), reportable: tuple[float, ...] = ()) -> Summary:
    """`reportable` is the part of `caps` at which the per-step estimators are wanted too."""
    if isinstance(units, Rows):
        earned = units.weighted_reward if units.reward_span.low >= 0 else np.abs(units.weighted_reward)
        tails = Tails.of(units.weight, earned, units.mass)
        return Summary(rows.by_bucket(units, caps), tails)
    mass = 1 if units.mass is None else units.mass
    weights = sequences.scaled(units)
    capped, steps = sequences.by_cap(units, weights, caps, reportable)
    if units.independent:  # a slate counts with its heaviest position
        each = np.exp(units.log_weight)
        tails = Tails.of(each.max(axis=0), np.abs((each * units.reward).sum(axis=0) * mass), units.mass)
        return Summary(capped, tails, steps, Positions.of(units, reportable))
    final = weights.weight[-1]
    tails = Tails.of(np.abs(final), np.abs(final * units.reward.sum(axis=0) * mass), units.mass, weights.log_scale[-1])
    return Summary(capped, tails, steps, negative=int(np.count_nonzero(final < 0)))


def by_label(blocks: Iterable[Rows | Sequences], labels: tuple[str, ...], cells: Cells) -> Labelled:
    """The uncapped sums of each cell of a batch's rows. A sequence belongs where its first row does."""
    sums = (
        rows.by_cell(units, cells) if isinstance(units, Rows) else sequences.by_cell(units, cells) for units in blocks
    )
    return Labelled(labels, reduce(add, sums))


def geometric_sum(discount: float, horizon: int) -> float:
    return float(np.sum(discount ** np.arange(horizon)))
