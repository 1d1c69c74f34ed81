"""Whether the reward events that miss their decisions do so more under one policy than under the other.

Events that are early, late or orphaned leave rewards out. That is harmless if they follow the actions as the matched
events do (a share of all events is slow), if they do not follow the actions at all (users would have bought anyway),
or anything between. So the candidate's lift in missed events should lie between zero and its lift in matched events.
Anything beyond that range has moved into or out of the reward because of what was chosen, and biases the lift.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope._base import Additive, Floats
from ope.aggregates.sums import Tally
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.groups import Cells
from ope.weights.units import RowWeights, SequenceWeights

EVENT_COUNTS = "@events:"  # how the name of each such column starts


def event_counts(fate: str, reward: str) -> str:
    """The column of how many events each row "matched" or "missed", or of its share of the "orphaned" ones."""
    return f"{EVENT_COUNTS}{fate}:{reward}"


@dataclass(frozen=True)
class Imbalance:
    excess: float  # the candidate's missed events beyond the harmless range, as a share of the matched events
    errors: float  # how many standard errors that is
    missed_share: float  # of the candidate's events
    logged_missed_share: float


@dataclass(frozen=True)
class EventSums(Additive):
    """Of one candidate and one reward. Each total is plain, and then weighted."""

    rows: Floats
    reward: Floats
    events: Tally  # of the units that have any, which keeps it quick
    orphan_variance: float  # Orphans are shared out among decisions, which hides their own chance from the tally.

    @classmethod
    def of(cls, batch: Batch, reward: str, weights: RowWeights | SequenceWeights) -> Self:
        plain = np.ones(len(batch)) if batch.sample_weight is None else batch.sample_weight
        weighted = weights.weight if batch.sample_weight is None else plain * weights.weight
        matched, missed = batch[event_counts("matched", reward)], batch[event_counts("missed", reward)]
        orphan_variance = 0.0
        if event_counts("orphaned", reward) in batch:
            orphaned = batch[event_counts("orphaned", reward)]
            missed, orphan_variance = missed + orphaned, float((weighted - plain) ** 2 @ orphaned)

        rows = np.flatnonzero((matched > 0) | (missed > 0))
        terms = {
            f"{prefix}{name}": weight[rows] * events[rows]
            for name, events in (("matched", matched), ("missed", missed))
            for prefix, weight in (("", plain), ("weighted_", weighted))
        }
        units = rows
        if isinstance(weights, SequenceWeights):
            units, unit_of_row = np.unique(np.searchsorted(batch.starts, rows, "right") - 1, return_inverse=True)
            terms = {name: np.bincount(unit_of_row, term, len(units)).astype(float) for name, term in terms.items()}
        users = None if weights.user_group is None else weights.user_group[units]
        return cls(
            rows=np.array([plain.sum(), weighted.sum()]),
            reward=np.array([plain @ batch[c.reward(reward)], weighted @ batch[c.reward(reward)]]),
            events=Tally.of({name: (term, None) for name, term in terms.items()}, Cells.single(len(units)), users),
            orphan_variance=orphan_variance,
        )

    @property
    def relative_lift(self) -> float:
        logged, value = self.reward / self.rows
        return float(value / logged - 1) if logged else 0.0

    def imbalance(self) -> Imbalance | None:
        """None if the lift in missed events is within the harmless range, or cannot be measured."""
        # Each of these is a total, followed by its independent components.
        matched, missed = self.events.term("matched")[0], self.events.term("missed")[0]
        if not (matched[0] and missed[0] and 0 < self.rows[1] < np.inf):
            return None
        own_matched, own_missed = (
            self.events.term(f"weighted_{name}")[0] * self.rows[0] / self.rows[1] for name in ("matched", "missed")
        )
        beyond_zero = own_missed - missed
        beyond_proportion = beyond_zero - (own_matched - matched) * missed[0] / matched[0]
        if not beyond_zero[0] * beyond_proportion[0] > 0:
            return None
        ends = beyond_zero, beyond_proportion
        return Imbalance(
            excess=min((end[0] for end in ends), key=abs) / matched[0],
            errors=min(abs(end[0]) / np.sqrt(end[1:] @ end[1:] + self.orphan_variance) for end in ends),
            missed_share=own_missed[0] / (own_missed[0] + own_matched[0] or 1),
            logged_missed_share=missed[0] / (missed[0] + matched[0]),
        )
