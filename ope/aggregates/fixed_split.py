"""Whether production and a candidate both ignore the context, as the arms of a test do.

A candidate that gives only its probability of the logged action says nothing of the actions that were not taken. But if
each action has the same probability wherever it is logged, and those sum to 1, the candidate takes no other action.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.groups import factorised

MOST_ACTIONS = 10_000  # that a summary names
_GLANCE = 64  # rows, which are enough to rule out most logs
_ROUNDING = 1e-9


@dataclass(frozen=True)
class FixedSplit:
    """Any two rows can refute a fixed split, but only the whole window can prove one."""

    by_action: dict[str, tuple[float, float]] | None  # production's probability and the candidate's; None if refuted

    @classmethod
    def of(cls, batch: Batch, candidate: str) -> Self:
        actions, columns = batch.frame[c.ACTION], (batch[c.PROPENSITY], batch[c.target(candidate)])
        for rows in (_GLANCE, len(batch)):
            codes, first_rows = factorised(actions.head(rows))
            varies = any((abs(column[first_rows][codes] - column[:rows]) > _ROUNDING).any() for column in columns)
            if varies or len(first_rows) > MOST_ACTIONS:
                return cls(None)
        old, new = (column[first_rows].tolist() for column in columns)
        return cls(dict(zip(actions.gather(first_rows).cast(str), zip(old, new, strict=True), strict=True)))

    def __add__(self, other: Self) -> Self:
        ones, others = self.by_action, other.by_action
        if ones is None or others is None or len(ones | others) > MOST_ACTIONS:
            return type(self)(None)
        gaps = [np.subtract(ones[action], others[action]) for action in ones.keys() & others.keys()]
        return type(self)(None if np.any(np.abs(gaps) > _ROUNDING) else ones | others)

    @property
    def proven(self) -> dict[str, float]:
        """The candidate's probability of each action, if those account for all of it. Otherwise it is empty."""
        probabilities = {action: new for action, (_, new) in (self.by_action or {}).items()}
        whole = sum(probabilities.values())
        return {action: new / whole for action, new in probabilities.items()} if abs(whole - 1) <= 1e-6 else {}
