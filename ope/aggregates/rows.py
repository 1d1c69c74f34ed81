"""Single decisions to their sums. Clipping is a linear map of a weight bucket's terms, so every cap follows from one
pass over the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.sums import Product, Tally, add_by_group
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import Cells
from ope.data.pairs import PAIR_GROUPS
from ope.weights.units import RowWeights, Units

_UNWEIGHTED = {"weight": "sample_weight", "weight_squared": "sample_weight_squared"}


@dataclass(frozen=True)
class Buckets:
    """Cell i holds the rows whose weight exceeds exactly i of the caps. Empty cells at the end are left off."""

    sums: Tally
    caps: tuple[float, ...]

    def __add__(self, other: Self) -> "Buckets":
        count = max(len(self.sums), len(other.sums))
        left, right = (sums.spread(list(range(len(sums))), count) for sums in (self.sums, other.sums))
        return Buckets(left + right, self.caps)

    @property
    def clipped(self) -> Floats:
        """The number of rows clipped at each cap, and then at none."""
        rows = self.sums.term("count")[:, 0]
        return np.pad(rows.sum() - rows.cumsum(), (0, len(self.caps) + 1 - len(rows)))

    @property
    def uncapped(self) -> Tally:
        """The last cell of `by_cap`, without keeping the others, which would double the memory that days take."""
        return self.sums.merged()

    @cached_property
    def by_cap(self) -> Tally:
        """A cell for each cap that clips a row, and a last one for no cap."""
        below = self.sums.cumulative()
        if len(below) == 1:
            return below
        above = self.sums[:0:-1].cumulative()[::-1]
        caps, clipped = np.array(self.caps[: len(above)])[:, None], above.values.copy()
        for place, name in enumerate(above.names):
            if name.startswith("weight"):
                unweighted = _UNWEIGHTED.get(name, name.removeprefix("weighted_"))
                clipped[:, place] = above.term(unweighted) * (caps**2 if name == "weight_squared" else caps)
        return Tally.stack([below[:-1] + replace(above, values=clipped), below[-1:]])


def _terms(rows: Units[RowWeights]) -> dict[str, Product]:
    sample_weight = rows.weights.sample_weight
    weight = rows.weights.weight if sample_weight is None else rows.weights.weight * sample_weight
    terms: dict[str, Product] = {"weight": (weight, None)}
    terms |= {f"weighted_{name}": (weight, each) for name, each in rows.columns.items()}
    if sample_weight is not None:
        terms["sample_weight"] = sample_weight, None
    plain = rows.columns | {"model": rows.model}
    return terms | {name: (column, sample_weight) for name, column in plain.items() if column is not None}


def by_cell(rows: Units[RowWeights], cells: Cells, groups: int = GROUPS) -> Tally:
    """The uncapped sums of each cell."""
    terms, user_group = _terms(rows), rows.weights.user_group
    if user_group is not None:  # Group sums do not give the rows' squares, which the effective sample size needs.
        terms |= {
            f"{name}_squared": (terms[name][0], terms[name][0]) for name in ("weight", "sample_weight") if name in terms
        }
    return Tally.of(terms, cells, user_group, groups)


def by_bucket(rows: Units[RowWeights], caps: tuple[float, ...]) -> Buckets:
    return Buckets(by_cell(rows, rows.weights.buckets(caps)), caps)


def by_pair_group(rows: Units[RowWeights], groups: Ints | int) -> Tally:
    """One uncapped cell, in the groups of `ope.data.pairs`."""
    terms, size = _terms(rows), len(rows.reward)
    terms["count"] = terms.pop("sample_weight", (None, None))
    sums = np.zeros((1, len(terms), 1 + PAIR_GROUPS))
    for term, factors in enumerate(terms.values()):
        left, right = map(read_only, factors)
        if isinstance(groups, int):
            _add_in_cycles(left, right, size, groups, sums[0, term, 1:])
        else:
            add_by_group(left, right, np.zeros(size, np.uint16), read_only(groups), term, sums)
    sums[..., 0] = sums[..., 1:].sum(axis=-1)
    return Tally(tuple(terms), sums, np.zeros(sums.shape[:2]), grouped=True)


@compiled
def _add_in_cycles(left: Floats, right: Floats, rows: int, first_group: int, sums: Floats) -> None:
    """Of rows that go to one group after another. NumPy would hold the products first, which is slower."""
    for start in range(-first_group, rows, len(sums)):
        for group in range(np.uint64(max(-start, 0)), np.uint64(min(len(sums), rows - start))):
            row = np.uint64(start + np.int64(group))
            sums[group] += (left[row] if len(left) else 1.0) * (right[row] if len(right) else 1.0)
