"""All that is kept of one candidate and one reward. It is small, and it adds up."""

from dataclasses import dataclass

import numpy as np

from ope import rows, sequences
from ope.additive import Additive
from ope.mean import Floats
from ope.rows import Cells
from ope.sequences import Steps
from ope.tails import Tails
from ope.tally import Tally
from ope.units import Rows, Sequences


@dataclass(frozen=True)
class Summary(Additive):
    tally: Tally  # a cell for each cap, and a last one for no cap
    clipped: Floats  # rows, in the same cells
    tails: Tails
    steps: Steps | None = None

    @property
    def horizon(self) -> int:
        return len(self.steps.log_squares) if self.steps else 1


def summarise(units: Rows | Sequences, caps: tuple[float, ...] = (), reportable: tuple[float, ...] = ()) -> Summary:
    """`reportable` is the part of `caps` at which the per-step estimators are wanted too."""
    mass = 1 if units.mass is None else units.mass
    if isinstance(units, Rows):
        reward = units.reward if units.mass is None else units.reward * mass
        return Summary(*rows.by_cap(units, caps), Tails.of(units.weight, reward))
    weights = sequences.scaled(units)
    tally, clipped, steps = sequences.by_cap(units, weights, caps, reportable)
    tails = Tails.of(weights.weight[-1], units.reward.sum(axis=0) * mass, weights.log_scale[-1])
    return Summary(tally, clipped, tails, steps)


def by_cell(units: Rows | Sequences, cells: Cells) -> Tally:
    """The uncapped tally of each cell of the batch's rows. A sequence belongs where its first row does."""
    if isinstance(units, Rows):
        return rows.by_cell(units, cells)
    return sequences.by_cell(units, Cells(cells.index[units.first_row], cells.count).members)


def geometric_sum(discount: float, horizon: int) -> float:
    return float(np.sum(discount ** np.arange(horizon)))
