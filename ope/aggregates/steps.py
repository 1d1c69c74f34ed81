"""Episodes and slates to their sums at each step, for the estimators that normalise step by step."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.sequences import EXTREME, Totals, in_scale, scale_for
from ope.aggregates.sums import Tally, groups_within
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import Cells
from ope.weights.units import LARGEST_LOG

_MOST_SUMS = 1 << 17  # caps x steps x groups; long horizons get fewer groups, which bounds the summary's size


@dataclass(frozen=True)
class Steps:
    """Sums per step. A unit's influence on a per-step ratio is known only at the end, so these are always grouped.

    Weights that have a known mean only over the whole slate are pooled into a single step, and only uncapped.
    """

    weighted: Tally  # [reportable cap, step]. The last cell is uncapped, and stands for all caps that clip nothing
    log_squares_by_cap: Floats  # in the same cells: of the weights
    plain: Tally  # [1, 1]: the terms that hold no weight, in the same groups
    reached: Floats  # [step]: the number of sequences that have it
    independent: bool  # whether each step's weight stands alone

    @classmethod
    def of(cls, totals: Totals, reportable: tuple[float, ...]) -> Self:
        weights = totals.weights
        sequences, everything = weights.sequences, Cells.single(len(weights.sequences))
        if weights.examination is None:
            groups = groups_within(_MOST_SUMS, (len(reportable) + 1) * sequences.horizon)
            weighted, log_squares = _at_every_cap(totals, reportable, groups)
        else:
            groups = GROUPS
            weighted, log_squares = _pooled(totals, everything)
        plain = _as_one_step(Tally.of(totals.plain_terms(), everything, weights.group, groups))
        reached = np.bincount(sequences.lengths)[:0:-1].cumsum(dtype=np.float64)[::-1]
        return cls(weighted, log_squares, plain, reached, weights.independent and weights.examination is None)

    @property
    def log_squares(self) -> Floats:
        """[step]: of the uncapped weights."""
        return np.asarray(self.log_squares_by_cap[-1])

    @property
    def ess(self) -> Floats:
        """[cap, step]"""
        log_total = np.log(np.abs(self.weighted.term("weight")[..., 0])) + self.weighted.scale("weight")
        return np.asarray(np.nan_to_num(np.exp(2 * log_total - self.log_squares_by_cap)))

    def at(self, caps: list[int]) -> Self:
        """The cells of these caps, each given by its place among the reportable ones."""
        held = list(range(len(self.weighted)))
        if caps == held:
            return self
        cells = [min(cap, held[-1]) for cap in caps]
        return replace(self, weighted=self.weighted[cells], log_squares_by_cap=self.log_squares_by_cap[cells])

    def __add__(self, other: Self) -> "Steps":
        caps = list(range(max(len(self.weighted), len(other.weighted))))
        short, long = sorted((self.at(caps), other.at(caps)), key=lambda steps: len(steps.reached))
        groups, held = long.plain.values.shape[-1] - 1, len(short.log_squares)
        weighted, steps = short.weighted.folded(groups), np.arange(len(long.log_squares)).clip(max=held - 1)
        if held < len(steps):
            weighted = replace(weighted, values=weighted.values[:, steps], log_scale=weighted.log_scale[:, steps])
            weighted.values[:, held:, 1:] = 0  # Ended sequences keep their weight and earn nothing.
        return Steps(
            long.weighted + weighted,
            np.logaddexp(long.log_squares_by_cap, short.log_squares_by_cap[:, steps]),
            long.plain + short.plain.folded(groups),
            long.reached + np.pad(short.reached, (0, len(long.reached) - len(short.reached))),
            self.independent,
        )


def _as_one_step(tally: Tally) -> Tally:
    return replace(tally, values=tally.values[:, None], log_scale=tally.log_scale[:, None])


def _pooled(totals: Totals, everything: Cells) -> tuple[Tally, Floats]:
    weight, log_scale = totals.uncapped["final_weight"], totals.log_scale[0]
    terms = {"weight": weight} | {name: total for name, total in totals.uncapped.items() if "weighted" in name}
    tally = Tally.of({name: (term, None) for name, term in terms.items()}, everything, totals.weights.group)
    tally = Tally(tuple(terms), tally.values[:, 1:], tally.log_scale[:, 1:] + log_scale, grouped=True)
    return _as_one_step(tally), np.log([[weight.dot(weight)]]) + 2 * log_scale


def _at_every_cap(totals: Totals, reportable: tuple[float, ...], groups: int) -> tuple[Tally, Floats]:
    log_largest = totals.weights.log_largest_by_step.max()
    clipping = [cap for cap in reportable if np.log(cap) < log_largest]
    if log_largest <= EXTREME or not clipping:
        return _at_caps(totals, [*clipping, np.inf], groups)
    # Huge weights need a scale in which the caps would vanish.
    capped, uncapped = _at_caps(totals, clipping, groups), _at_caps(totals, [np.inf], groups)
    return Tally.stack([capped[0], uncapped[0]]), np.concatenate([capped[1], uncapped[1]])


def _at_caps(totals: Totals, caps: list[float], groups: int) -> tuple[Tally, Floats]:
    """The sums of the sequences that are still running at each step, and of the weights of those that have ended."""
    weights, sequences = totals.weights, totals.weights.sequences
    names = ("weight", *(f"weighted_{name}" for name in totals.units.columns))
    group = weights.group // (GROUPS // groups)
    sample_weight = np.ones(len(sequences)) if weights.sample_weight is None else weights.sample_weight

    def tally(
        runs: tuple[Ints, ...], stands_for: Floats, weight: Floats, columns: Floats, log_scale: Floats
    ) -> tuple[Tally, Floats]:
        sums = np.zeros((1 + groups, len(log_scale), len(names), len(caps)))
        squares, limits = np.zeros((len(log_scale), len(caps))), in_scale(np.array(caps), log_scale[:, None])
        _add_steps(
            tuple(map(read_only, runs)), read_only(stands_for), read_only(weight), columns, limits, sums, squares
        )
        sums[0] = sums[1:].sum(axis=0)
        scales = np.tile(log_scale[:, None], (len(caps), 1, len(names)))
        return Tally(names, sums.transpose(3, 1, 2, 0), scales, grouped=True), np.log(squares.T) + 2 * log_scale

    log_scale = scale_for(weights.log_largest_by_step, caps[-1])
    weight = weights.scaled(log_scale[sequences.steps] if log_scale.any() else 0)
    runs = sequences.bounds, np.zeros(len(sequences), np.intp), group
    running, log_squares = tally(runs, sample_weight, weight, totals.columns, log_scale)
    early = np.flatnonzero(sequences.lengths < sequences.horizon)
    if not len(early):
        return running, log_squares

    # A sequence's last weight is entered once, at the step after its end, and is then carried from step to step.
    after, log_final, log_largest = sequences.lengths[early], weights.log_final[early], np.full(len(log_scale), -np.inf)
    np.maximum.at(log_largest, after, log_final)
    log_scale = scale_for(np.maximum.accumulate(log_largest), caps[-1])
    weight = np.exp(np.minimum(log_final - log_scale[after], LARGEST_LOG))
    if weights.sign is not None:
        weight *= weights.sign[sequences.last_rows[early]]
    runs = np.arange(len(early) + 1), after, group[early]
    ended, log_ended = tally(runs, sample_weight[early], weight, read_only(np.empty((0, 0))), log_scale)
    carried = ended.term("weight")
    for step, shrink in enumerate(np.exp(-np.diff(log_scale))):
        carried[:, step + 1] += shrink * carried[:, step]
    return running + ended, np.logaddexp(log_squares, np.logaddexp.accumulate(log_ended, axis=1))


@compiled
def _add_steps(
    runs: tuple[Ints, ...],
    sample_weight: Floats,
    weight: Floats,
    columns: Floats,
    limits: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    """Add runs of rows to `sums[1 + group, step, term, cap]` and `squares[step, cap]`."""
    bounds, first_step, group = runs
    for run in range(len(group)):
        own, stands_for = np.uint64(1 + group[run]), sample_weight[run]
        for place in range(bounds[run + 1] - bounds[run]):
            row, step = np.uint64(bounds[run] + place), np.uint64(first_step[run] + place)
            uncapped = weight[row]
            for cap in range(limits.shape[1]):
                capped = min(uncapped, limits[step, cap]) * stands_for
                squares[step, cap] += capped * capped
                sums[own, step, 0, cap] += capped
            for column in range(len(columns)):
                earned = columns[column, row] * stands_for
                for cap in range(limits.shape[1]):
                    sums[own, step, 1 + column, cap] += min(uncapped, limits[step, cap]) * earned
