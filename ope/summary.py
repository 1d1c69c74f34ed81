"""All that is kept of one candidate and one reward. It is small, and it adds up."""

from dataclasses import dataclass

import numpy as np

from ope import rows, sequences
from ope.additive import Additive
from ope.families.positions import Positions
from ope.mean import Floats
from ope.moments import Moments
from ope.rows import Cells
from ope.sequences import Capped, Steps
from ope.tails import Tails
from ope.tally import Tally
from ope.units import Rows, Sequences


@dataclass(frozen=True)
class Summary(Additive):
    sums: Moments | Capped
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
    mass = 1 if units.mass is None else units.mass
    if isinstance(units, Rows):
        reward = units.reward if units.mass is None else units.reward * mass
        return Summary(rows.by_bucket(units, caps), Tails.of(units.weight, reward))
    weights = sequences.scaled(units)
    capped, steps = sequences.by_cap(units, weights, caps, reportable)
    if units.independent:  # a slate counts with its heaviest position
        each = np.exp(units.log_weight)
        heaviest = each.max(axis=0)
        tails = Tails.of(heaviest, (each * units.reward).sum(axis=0) * mass / np.where(heaviest > 0, heaviest, 1))
        return Summary(capped, tails, steps, Positions.of(units, reportable))
    final = weights.weight[-1]
    tails = Tails.of(np.abs(final), units.reward.sum(axis=0) * mass, weights.log_scale[-1])
    return Summary(capped, tails, steps, negative=int(np.count_nonzero(final < 0)))


def by_cell(units: Rows | Sequences, cells: Cells) -> Tally:
    """The uncapped tally of each cell of the batch's rows. A sequence belongs where its first row does."""
    if isinstance(units, Rows):
        return rows.by_cell(units, cells)
    return sequences.by_cell(units, Cells(cells.index[units.first_row], cells.count).members)


def geometric_sum(discount: float, horizon: int) -> float:
    return float(np.sum(discount ** np.arange(horizon)))
