"""How often each action was logged, beside how often its propensities say. `ope.gate.audit` tests these sums.

If the propensities are right, the mean of 1[action = A] / propensity is the share of rows on which A could be taken,
so it cannot exceed 1. That holds in any place that was known before the draw: a day, a position or a segment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.aggregates.sums import groups_within
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import Codes, Index, factorised
from ope.data.rules import ROUNDING
from ope.thresholds import FEW_VALUES

MAX_ACTIONS = 100_000  # Beyond so many actions, or a quarter as many with users, the rarest go untested.
USER_GROUPS = 64  # The test of bias takes its errors from so many hash groups of users, or fewer.
EVERYWHERE = ""  # the one place of an audit that is not split

Places = tuple[tuple[str, ...], Index]  # some labels, and which of them each row has


@dataclass(frozen=True)
class Audit:
    """With s for a row's sample weight and p for its propensity. Without users there is one group."""

    places: tuple[str, ...]
    actions: pl.Series  # as text
    totals: Floats  # [place, action, group]: of s / p
    squares: Floats  # [place, action]: of (s / p)^2
    sizes: Floats  # [place, group]: of s
    weight_squares: Floats  # [place]: of s^2
    rows: Floats  # [action]
    least: Floats  # [action]: propensity
    most: Floats
    complete: bool = True  # whether every logged action is still there

    @classmethod
    def by_split(
        cls, batch: Batch, propensity: Floats, splits: Mapping[str, Places]
    ) -> tuple["Audit", dict[str, "Audit"]]:
        """The audit of all the rows; and while the actions are few, one for each split, by the same keys."""
        codes, first_rows = factorised(batch.frame[c.ACTION])
        actions, users = batch.frame[c.ACTION].gather(first_rows).cast(str), batch.user_group
        groups = 1 if users is None else _groups_for(len(actions))
        # With an examination the propensities are shares of exposure, and a row counts by its position's.
        exposure = batch[c.EXAMINATION] if c.EXAMINATION in batch.frame else None
        columns = read_only(propensity), read_only(batch.sample_weight), read_only(exposure)

        def audit(labels: tuple[str, ...], place: Index) -> Audit:
            totals, sizes = np.zeros((len(labels), len(actions), groups)), np.zeros((len(labels), groups, 2))
            by_action = np.tile([0, 0, np.inf, 0], (len(labels), len(actions), 1))
            keys = codes, read_only(place), read_only(np.empty(0, np.intp) if users is None else users)
            _add_rows(keys, columns, (GROUPS // groups).bit_length() - 1, totals, by_action, sizes)
            squares, rows, least, most = by_action.transpose(2, 0, 1)
            by_place = sizes[..., 0], sizes[..., 1].sum(axis=1)
            return cls(
                labels, actions, totals, squares, *by_place, rows.sum(axis=0), least.min(axis=0), most.max(axis=0)
            )

        if len(actions) > FEW_VALUES or not splits:
            return audit((EVERYWHERE,), np.empty(0, np.uint16))._trimmed(), {}
        within = {key: audit(*places) for key, places in splits.items()}
        return next(iter(within.values()))._pooled(), within

    @classmethod
    def side_by_side(cls, audits: Mapping[str, Self]) -> Self:
        """Audits that are not split, each as one place of a single audit."""
        return cls._merged([replace(audit, places=(place,)) for place, audit in audits.items()])

    def __add__(self, other: Self) -> Self:
        return self._merged([self, other])._trimmed()

    @classmethod
    def _merged(cls, audits: Sequence[Self]) -> Self:
        places = tuple(sorted({place for audit in audits for place in audit.places}))
        every = pl.concat([audit.actions for audit in audits])
        codes, first_rows = factorised(every)
        groups = min(_groups_for(len(first_rows)), *(audit.sizes.shape[1] for audit in audits))
        shape = len(places), len(first_rows)
        totals, squares, sizes = np.zeros((*shape, groups)), np.zeros(shape), np.zeros((len(places), groups))
        weight_squares, (rows, least, most) = np.zeros(len(places)), np.tile([[0], [np.inf], [0]], shape[1])
        for audit in audits:
            action, codes = codes[: len(audit.actions)], codes[len(audit.actions) :]
            place = np.array([places.index(each) for each in audit.places])
            totals[np.ix_(place, action)] += _folded(audit.totals, groups)
            squares[np.ix_(place, action)] += audit.squares
            sizes[place] += _folded(audit.sizes, groups)
            weight_squares[place] += audit.weight_squares
            rows[action] += audit.rows
            least[action], most[action] = np.minimum(least[action], audit.least), np.maximum(most[action], audit.most)
        complete = all(audit.complete for audit in audits)
        return cls(
            places, every.gather(first_rows), totals, squares, sizes, weight_squares, rows, least, most, complete
        )

    def _pooled(self) -> Self:
        names = ("totals", "squares", "sizes", "weight_squares")
        sums = {name: getattr(self, name).sum(axis=0, keepdims=True) for name in names}
        return replace(self, places=(EVERYWHERE,), **sums)

    def _trimmed(self) -> Self:
        room = MAX_ACTIONS if self.sizes.shape[1] == 1 else MAX_ACTIONS // 4
        if len(self.actions) <= room:
            return self
        kept = np.lexsort((self.totals.sum(axis=(0, 2)), self.rows))[-room:]
        by_action = {name: getattr(self, name)[kept] for name in ("actions", "rows", "least", "most")}
        return replace(self, totals=self.totals[:, kept], squares=self.squares[:, kept], complete=False, **by_action)

    @property
    def is_fixed_split(self) -> bool:
        """Whether the logs prove production's probability of each action, as in a test with all its arms present.

        They do when each action has one propensity wherever it is logged, and those sum to 1.
        """
        is_constant = np.allclose(self.least, self.most, rtol=1e-6, atol=0)
        return bool(self.complete and is_constant and abs(self.least.sum() - 1) <= ROUNDING)

    @property
    def proven_floor(self) -> float | None:
        return float(self.least.min()) if self.is_fixed_split else None


def _groups_for(actions: int) -> int:
    return min(groups_within(4 * MAX_ACTIONS, actions), USER_GROUPS)


def _folded(sums: Floats, groups: int) -> Floats:
    """With neighbouring groups merged, so that so many remain."""
    return sums if sums.shape[-1] == groups else sums.reshape(*sums.shape[:-1], groups, -1).sum(axis=-1)


@compiled
def _add_rows(
    keys: tuple[Codes, Index, Ints],
    columns: tuple[Floats, Floats, Floats],
    shift: int,
    totals: Floats,
    by_action: Floats,
    sizes: Floats,
) -> None:
    """An empty array stands for one place, one group, or weights of 1."""
    (actions, places, groups), (propensity, sample_weight, exposure) = keys, columns
    for row in range(len(actions)):
        action, place = np.uint32(actions[row]), np.uint32(places[row] if len(places) else 0)
        group, weight = np.uint32(groups[row] >> shift if len(groups) else 0), 1.0
        if len(sample_weight):
            weight = sample_weight[row]
        inverse = weight * (exposure[row] if len(exposure) else 1.0) / propensity[row]
        totals[place, action, group] += inverse
        by_action[place, action, 0] += inverse * inverse
        by_action[place, action, 1] += 1
        by_action[place, action, 2] = min(by_action[place, action, 2], propensity[row])
        by_action[place, action, 3] = max(by_action[place, action, 3], propensity[row])
        sizes[place, group, 0] += weight
        sizes[place, group, 1] += weight * weight
