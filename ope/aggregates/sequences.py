"""Episodes and slates to the sums of each one's totals over its steps."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.sums import NO_WEIGHT, Product, Tally
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import Cells
from ope.weights.units import LARGEST_LOG, SequenceWeights, Units

EXTREME = 100  # the log of a weight whose square is still far from the limits of a float


@dataclass(frozen=True)
class Capped:
    by_cap: Tally  # a cell for each cap that clips a row, and a last one for no cap
    clipped: Floats  # rows, at every cap and then at none

    def __add__(self, other: Self) -> "Capped":
        caps = np.arange(max(len(self.by_cap), len(other.by_cap)))
        left, right = (sums[caps.clip(max=len(sums) - 1)] for sums in (self.by_cap, other.by_cap))
        return Capped(left + right, self.clipped + other.clipped)

    @property
    def uncapped(self) -> Tally:
        return self.by_cap[-1:]


def scale_for(log_largest: Floats, cap: float) -> Floats:
    """The log of the unit in which to hold weights: 0 unless the largest is extreme. Capped ones are never huge."""
    scale = np.where(np.abs(log_largest) > EXTREME, log_largest, 0)
    return scale.clip(NO_WEIGHT, 0 if cap < np.inf else np.inf)


def in_scale(cap: Floats | float, log_scale: Floats) -> Floats:
    return np.asarray(cap * np.exp((-log_scale).clip(-LARGEST_LOG, LARGEST_LOG)))


def stacked(columns: Collection[Floats]) -> Floats:
    """[column, row]. A lone column is not copied."""
    return read_only(np.stack(list(columns)) if len(columns) > 1 else next(iter(columns))[None])


class Totals:
    """Each sequence's terms, summed over its steps."""

    def __init__(self, units: Units[SequenceWeights]) -> None:
        self.units, self.weights, sequences = units, units.weights, units.weights.sequences
        self.plain = {name: sequences.total(column) for name, column in units.columns.items() if name != "residual"}
        if units.model is not None:
            self.plain["model"] = units.model
        self.columns = stacked(units.columns.values())
        # The last weights have a scale of their own, since they may be far smaller than those before them.
        running = self.weights.log_largest_by_step.max()
        last = self.weights.log_final.max() if self.weights.examination is None else running
        self.log_largest = np.array([running, last])
        self.uncapped, self.log_scale, _ = self._weighted(np.arange(len(sequences)), np.inf)

    def _weighted(self, chosen: Ints, cap: float) -> tuple[dict[str, Floats], Floats, int]:
        """The weighted totals of some sequences, the log scales of (the rest, the last weight), and the rows clipped.

        Measured from the last weight, the sum of a sequence's weights does not depend on how far it is padded.
        """
        weights = self.weights
        running, last = log_scale = scale_for(self.log_largest, cap)
        limit, last_limit = in_scale(cap, log_scale)
        emphasis = weights.discounts if weights.examination is None else weights.examination
        weight, totals = read_only(weights.scaled(running)), np.empty((2 + len(self.columns), len(chosen)))
        clipped = _total(weights.sequences.bounds, chosen, limit, weight, read_only(emphasis), self.columns, totals)
        final, excess = totals[:2]
        if weights.examination is not None:  # The examination-weighted mean stands in for the last weight.
            final += excess / weights.sequences.lengths.take(chosen)
            excess[:] = 0
        if last != running:
            final[:] = np.minimum(np.exp(weights.log_final.take(chosen) - last), last_limit)
        if weights.sample_weight is not None:
            totals *= weights.sample_weight.take(chosen)
        names = "final_weight", "excess_weight", *(f"weighted_{name}" for name in self.units.columns)
        return dict(zip(names, totals, strict=True)), log_scale, clipped

    def plain_terms(self, chosen: Ints | slice = slice(None)) -> dict[str, Product]:
        sample_weight = None if self.weights.sample_weight is None else self.weights.sample_weight[chosen]
        terms: dict[str, Product] = {} if sample_weight is None else {"sample_weight": (sample_weight, None)}
        return terms | {name: (total[chosen], sample_weight) for name, total in self.plain.items()}

    def _tally(
        self, chosen: Ints | slice, weighted: dict[str, Floats], log_scale: Floats, cells: Cells, groups: int = GROUPS
    ) -> Tally:
        (running, last), final, user_group = log_scale, weighted["final_weight"], self.weights.user_group
        plain = self.plain_terms(chosen)
        terms = plain | {name: (total, None) for name, total in weighted.items()}
        terms["final_reward"] = final, plain["reward"][0]
        if user_group is not None:
            terms["weight_squared"] = final, final
        tally = Tally.of(terms, cells, None if user_group is None else user_group[chosen], groups)
        for name in terms.keys() - plain.keys():
            tally.scale(name)[:] = 2 * last if name == "weight_squared" else last if "final" in name else running
        return tally

    def by_cell(self, cells: Cells, groups: int = GROUPS) -> Tally:
        """The uncapped sums of each cell."""
        return self._tally(slice(None), self.uncapped, self.log_scale, cells, groups)

    def by_cap(self, caps: tuple[float, ...]) -> Capped:
        """Most sequences are light. Each is worked out at the caps that clip it and at the first that does not, where
        it settles: its terms at all later caps are the same."""
        buckets, clipped, tallies = self.weights.buckets(caps), np.zeros(len(caps) + 1), []
        order, bounds = buckets.sorted
        for place, cap in enumerate(caps[: buckets.count - 1]):
            chosen = order[bounds[place] :].astype(np.intp)
            weighted, log_scale, clipped[place] = self._weighted(chosen, cap)
            is_clipped = np.ones(len(chosen), np.uint16)
            is_clipped[: bounds[place + 1] - bounds[place]] = 0
            tallies.append(self._tally(chosen, weighted, log_scale, Cells(is_clipped, 2)))
        uncapped = self.by_cell(Cells.single(len(order)))
        if not tallies:
            return Capped(uncapped, clipped)
        both = Tally.stack(tallies)
        return Capped(Tally.stack([both[::2].cumulative() + both[1::2], uncapped]), clipped)


@partial(compiled, reorder=True)
def _total(
    bounds: Ints, chosen: Ints, limit: float, weight: Floats, emphasis: Floats, columns: Floats, totals: Floats
) -> int:
    """Fill in the chosen sequences' totals, and count the rows that the limit clips."""
    clipped = 0
    for place in range(len(chosen)):
        start, end = np.uint64(bounds[chosen[place]]), np.uint64(bounds[chosen[place] + 1])
        final, excess = min(weight[end - np.uint64(1)], limit), 0.0
        for row in range(start, end):
            clipped += weight[row] > limit * (1 + 1e-12)  # A product of ratios may pass a cap by rounding alone.
            excess += (min(weight[row], limit) - final) * (emphasis[row] if len(emphasis) else 1.0)
        totals[0, place], totals[1, place] = final, excess
        for column in range(len(columns)):
            total = 0.0
            for row in range(start, end):
                total += min(weight[row], limit) * columns[column, row]
            totals[2 + column, place] = total
    return clipped
