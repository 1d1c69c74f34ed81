"""A policy's scores for each row's actions, and the probabilities that follow from them.

The loops count cells in unsigned numbers, which spares each a test for a negative index.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints, once
from ope.data.compiled import compiled
from ope.data.exponential import exp_in_place
from ope.data.groups import Codes
from ope.tasks.candidates.action_sets import ActionSets, places


@dataclass(frozen=True)
class Distribution:
    """A policy's probability of each action, on each row."""

    sets: ActionSets
    probabilities: Floats  # for each cell
    known: Flags  # for each row; one that is not known has probabilities of 0
    # A policy may give only the number of its actions. Each of them then has `floor` on top of what its cell says.
    count: Floats | None = None
    floor: Floats | None = None
    # Several decisions may share a row, as the positions of a slate share its exposures. This is each decision's row.
    row_of: Ints | None = None

    def of(self, taken: ActionSets) -> pl.Series:
        """The probability of each decision's one action, or null where its row is not known."""
        sets, rows = self.sets, np.arange(len(taken)) if self.row_of is None else self.row_of
        probability = _of_one(sets.starts, sets.codes, self.probabilities, rows, taken.codes_among(sets.names))
        column = pl.Series(probability if self.floor is None else probability + self.floor[rows])
        return column if self.known.all() else column.set(pl.Series(~self.known[rows]), None)

    def by_decision(self) -> "Distribution":
        """With a row of its own for each decision."""
        if (rows := self.row_of) is None:
            return self
        count, floor = (None if each is None else each[rows] for each in (self.count, self.floor))
        probabilities = self.sets.cells_of(rows, self.probabilities)
        return Distribution(self.sets.of_rows(rows), probabilities, self.known[rows], count, floor)

    def plus(self, sets: ActionSets, probabilities: Floats) -> "Distribution":
        """With more probability on these cells."""
        united, own, added = self.sets.aligned(self.probabilities, sets, probabilities)
        return replace(self, sets=united, probabilities=own + added)

    def with_floor(self, sets: ActionSets, probabilities: Floats) -> Floats:
        """These cells' whole probabilities."""
        return probabilities if self.floor is None else probabilities + sets.spread(self.floor)

    def action_totals(self) -> Floats:
        """For each of the sets' names, summed over the decisions. The floor is not in it."""
        sets, probabilities = self.sets, self.probabilities
        if self.row_of is not None:
            probabilities = probabilities * sets.spread(np.bincount(self.row_of, minlength=len(sets)))
        return _totals_by_code(sets.codes, probabilities, len(sets.names))

    def table(self, actions: pl.Series) -> Floats:
        """[row, action], with all the other actions taken as a last one."""
        rows, width = len(self.sets), len(actions) + 1
        cells = self.sets.spread(np.arange(rows) * width) + places(self.sets.names, actions)[self.sets.codes]
        table = np.bincount(cells, self.probabilities, rows * width).astype(np.float64).reshape(rows, width)
        if self.floor is not None:
            table += self.floor[:, None]
        table[:, -1] = 1 - table[:, :-1].sum(axis=1)
        return table


@dataclass(frozen=True)
class Scores:
    """What a policy makes of each row's actions, before any temperature or epsilon.

    Minus infinity marks an action that is not available, and NaN spoils its row. A choice scores 1 where the other
    actions score 0, and a uniform policy scores them all 0: ties are split evenly.
    """

    sets: ActionSets
    values: Floats  # for each cell
    are_probabilities: bool = False  # if so they are final, and 0 marks an action that is not available
    count: Floats | None = None  # of each row's actions, where the sets name only a choice among them, or none
    explored: Floats | None = None  # 1 on the cells that epsilon covers; by default, all that are available

    @once
    def _gaps(self) -> tuple[Floats, Flags]:
        return _behind_the_best(self.sets.starts, self.values)

    @property
    def has_best(self) -> Flags:
        """For each row, whether some action is available and no score is NaN."""
        return self._gaps[1]

    def only(self, rows: Flags) -> "Scores":
        """With every other row spoiled."""
        return self if rows.all() else replace(self, values=np.where(self.sets.spread(rows), self.values, np.nan))

    @np.errstate(all="ignore")
    def odds(self, temperature: Floats | float | None) -> Floats:
        """Of each action against its row's best. With no temperature, only those that tie with it have any."""
        gaps, _ = self._gaps
        temperatures = np.atleast_1d(0.0 if temperature is None else temperature)
        if not temperatures.any():
            return np.where(gaps == 0, 1.0, 0.0)
        sharpness = np.minimum(1 / temperatures, 1e300)
        exponents: Floats = gaps * (self.sets.spread(sharpness) if np.ptp(sharpness) else sharpness[0])
        return exp_in_place(exponents)

    @np.errstate(all="ignore")
    def distribution(self, temperature: Floats | float | None = None, epsilon: Floats | float = 0) -> Distribution:
        """Greedy, or a softmax, and then epsilon. Either may have a number for each row."""
        sets, epsilons = self.sets, np.full(len(self.sets), epsilon, np.float64)
        if self.are_probabilities:
            known = sets.totals(self.values) > 0
            return Distribution(
                sets, self.values if known.all() else np.where(sets.spread(known), self.values, 0), known
            )
        gaps, known = self._gaps
        probabilities = _scaled_to(sets.starts, self.odds(temperature), 1 - epsilons)
        if self.count is not None:
            has_choice = len(sets.codes) > 0
            known = (self.count >= 1) & (self.count % 1 == 0) & (known if has_choice else True)
            floor = np.where(known, (epsilons if has_choice else 1) / self.count, 0)
            return Distribution(sets, probabilities, known, self.count, floor)
        if epsilons.any():
            explored = np.where(gaps > -np.inf, 1.0 if self.explored is None else self.explored, 0.0)
            known = known & ((sets.totals(explored) > 0) | (epsilons == 0))
            probabilities += _scaled_to(sets.starts, explored, epsilons)
        return Distribution(sets, probabilities, known)


@compiled
def _behind_the_best(starts: Ints, scores: Floats) -> tuple[Floats, Flags]:
    """Each score less its row's best, and whether the row has a best. If not, its actions are all unavailable."""
    gaps, known = np.empty(len(scores)), np.empty(len(starts) - 1, np.bool_)
    for row in range(len(known)):
        best, spoiled = -np.inf, False
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            best = max(best, scores[cell])
            spoiled |= np.isnan(scores[cell])
        known[row] = sound = best > -np.inf and not spoiled
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            gap = 0.0 if scores[cell] == best else scores[cell] - best
            gaps[cell] = gap if sound else -np.inf
    return gaps, known


@partial(compiled, reorder=True)
def _scaled_to(starts: Ints, odds: Floats, shares: Floats) -> Floats:
    """In place, so that each row that has any odds sums to its share."""
    for row in range(len(starts) - 1):
        total = 0.0
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += odds[cell]
        scale = shares[row] / total if total else 0.0
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            odds[cell] *= scale
    return odds


@partial(compiled, reorder=True)
def _of_one(starts: Ints, codes: Codes, probabilities: Floats, rows: Ints, taken: Codes) -> Floats:
    chosen = np.empty(len(taken))
    for decision in range(len(taken)):
        row, action, total = rows[decision], taken[decision], 0.0
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += probabilities[cell] * np.float64(codes[cell] == action)
        chosen[decision] = total
    return chosen


@compiled
def _totals_by_code(codes: Codes, values: Floats, count: int) -> Floats:
    """`np.bincount` would widen the codes first, which costs a softmax over a tenth of its time."""
    totals = np.zeros(count)
    for cell in range(len(codes)):
        totals[np.uint32(codes[cell])] += values[cell]
    return totals
