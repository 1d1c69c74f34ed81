"""Tallies of episodes and slates: exact ones of each unit's totals, and per-step ones for the normalisers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ope._base import Additive, Floats
from ope.aggregates.sums import NO_WEIGHT, Tally
from ope.data.clusters import GROUPS
from ope.data.groups import Cells
from ope.weights.units import WeightedSequences

_STEP_CELLS = 1 << 17  # caps x steps x groups that a per-step tally aims to stay under
_FEWEST_GROUPS = 16
_EXTREME = 100  # the log of a weight whose square is still far from the limits of a float


@dataclass(frozen=True)
class Scaled:
    """Weights as `weight * exp(log_scale)`, with one scale per step."""

    weight: Floats  # [step, unit]
    log_scale: Floats  # [step]; 0 unless the step's largest weight is extreme


@dataclass(frozen=True)
class Capped(Additive):
    """Each unit's totals, at each cap and then uncapped."""

    by_cap: Tally
    clipped: Floats  # rows


@dataclass(frozen=True)
class Steps:
    """Sums per step. A unit's influence on a per-step ratio is known only at the end, so these are always grouped."""

    weighted: Tally  # [reportable cap, step]. The last cell is uncapped, and stands for all caps that clip nothing
    plain: Tally  # [1, 1]: the count and the model, in the same groups
    log_squares: Floats  # [step]: of the uncapped weights

    def __add__(self, other: Self) -> "Steps":
        short, long = sorted((self, other), key=lambda steps: len(steps.log_squares))
        groups = long.plain.values.shape[-1] - 1
        caps = list(range(max(len(self.weighted.values), len(other.weighted.values))))
        weighted, plain, log_squares = short.at(caps), short.plain, short.log_squares
        if len(log_squares) < len(long.log_squares):
            last = np.minimum(np.arange(len(long.log_squares)), len(log_squares) - 1)
            weighted, plain = _fold(weighted, groups), _fold(plain, groups)
            weighted = replace(weighted, values=weighted.values[:, last], log_scale=weighted.log_scale[:, last])
            weighted.values[:, len(log_squares) :, 1:] = 0  # ended sequences keep their weight and earn nothing
            log_squares = log_squares[last]
        return Steps(long.at(caps) + weighted, long.plain + plain, np.logaddexp(long.log_squares, log_squares))

    def at(self, caps: list[int]) -> Tally:
        """The cells of these caps, each given by its place among the reportable ones."""
        held = list(range(len(self.weighted.values)))
        return self.weighted if caps == held else self.weighted[[min(cap, held[-1]) for cap in caps]]


def _fold(tally: Tally, groups: int) -> Tally:
    total, pieces = tally.values[..., :1], tally.values[..., 1:]
    folded = pieces.reshape(*pieces.shape[:-1], groups, -1).sum(axis=-1)
    return replace(tally, values=np.concatenate([total, folded], axis=-1))


def scaled(units: WeightedSequences, ceiling: float = np.inf) -> Scaled:
    """A step with extreme weights is scaled by its largest, or by exp(ceiling) if that is smaller."""
    largest = units.log_weight.max(axis=1)
    log_scale = np.where(np.abs(largest) > _EXTREME, largest.clip(NO_WEIGHT, ceiling), 0)
    relative = units.log_weight - log_scale[:, None]
    weight = np.exp(relative.clip(max=700, out=relative), out=relative)
    return Scaled(weight if units.sign is None else weight * units.sign, log_scale)


def _capped(units: WeightedSequences, uncapped: Scaled, caps: Floats) -> Iterator[tuple[Scaled, int]]:
    """The weights at each cap and then uncapped, with the number of real rows clipped."""
    base = scaled(units, ceiling=0) if uncapped.log_scale.max() > 0 else uncapped
    for cap in caps:
        limit = np.exp(np.minimum(np.log(cap) - base.log_scale, 700))[:, None]
        clipped = np.count_nonzero((base.weight > limit * (1 + 1e-12)) & units.real)
        yield Scaled(np.minimum(base.weight, limit), base.log_scale), int(clipped)
    yield uncapped, 0


def _per_step(units: WeightedSequences, weights: Scaled) -> dict[str, Floats]:
    weight = weights.weight if units.mass is None else weights.weight * units.mass
    terms = {"weight": weight, "weighted_reward": weight * units.reward}
    return terms if units.residual is None else terms | {"weighted_residual": weight * units.residual}


def _plain(units: WeightedSequences) -> dict[str, Floats]:
    count = np.ones(len(units.group))
    mass = count if units.mass is None else units.mass
    terms = {"count": count, "mass": mass, "return": mass * units.reward.sum(axis=0)}
    return terms if units.model is None else terms | {"model": mass * units.model}


def _totals(
    units: WeightedSequences, plain: dict[str, Floats], per_step: dict[str, Floats], log_scale: Floats
) -> tuple[list[str], Floats, Floats]:
    """Each unit's terms: their names, `terms[term, unit]` and their log scales."""
    running, last = log_scale.max(), log_scale[-1]
    relative = np.exp(log_scale - running)
    final = per_step["weight"][-1]
    # Measured from the last weight, the sum of a unit's weights does not depend on how far it is padded.
    excess = (relative * units.discounts) @ per_step["weight"] - relative[-1] * units.discounts.sum() * final
    terms = {name: (term, 0.0) for name, term in plain.items()}
    terms |= {name: (relative @ term, running) for name, term in per_step.items() if name != "weight"}
    terms["excess_weight"] = excess, running
    terms["final_weight"] = final, last
    terms["final_return"] = final * plain["return"] / plain["mass"], last
    if units.user_group is not None:
        terms["weight_squared"] = final**2, 2 * last
    return list(terms), np.array([term for term, _ in terms.values()]), np.array([s for _, s in terms.values()])


def by_cell(units: WeightedSequences, cells: Cells) -> Tally:
    """The uncapped tally of each cell."""
    weights, group = scaled(units), units.user_group
    names, terms, log_scale = _totals(units, _plain(units), _per_step(units, weights), weights.log_scale)
    members = Cells.of(cells.index[units.first_row], len(cells)).members
    return Tally.stack(
        [Tally.of_units(names, terms[:, cell], log_scale, None if group is None else group[cell]) for cell in members]
    )


def by_cap(
    units: WeightedSequences, uncapped: Scaled, caps: tuple[float, ...], reportable: tuple[float, ...]
) -> tuple[Capped, Steps]:
    active = np.array(caps)[np.log(caps) < units.log_weight.max()]  # later caps clip nothing
    in_groups = _Grouper(units, len(reportable) + 1)
    plain, tallies, clipped, steps = _plain(units), [], [], []
    for cap, (weights, rows) in zip([*active, np.inf], _capped(units, uncapped, active), strict=True):
        per_step = _per_step(units, weights)
        tallies.append(Tally.of_units(*_totals(units, plain, per_step, weights.log_scale), units.user_group))
        clipped.append(rows)
        if cap in reportable or cap == np.inf:
            steps.append(in_groups(per_step, weights.log_scale))
    every = np.minimum(np.arange(len(caps) + 1), len(active))
    log_squares = np.log(np.vecdot(per_step["weight"], per_step["weight"])) + 2 * uncapped.log_scale
    return (
        Capped(Tally.stack(tallies)[every], np.array(clipped, np.float64)[every]),
        Steps(
            Tally.stack(steps),
            in_groups({name: term[None] for name, term in plain.items()}, np.zeros(1)),
            log_squares,
        ),
    )


class _Grouper:
    """Sums `[step, unit]` terms within groups. Long horizons get fewer groups, which bounds the summary's size."""

    def __init__(self, units: WeightedSequences, caps: int) -> None:
        room = max(_STEP_CELLS // (caps * len(units.discounts)), _FEWEST_GROUPS)
        self.groups = min(1 << (room.bit_length() - 1), GROUPS)
        self.present, self.starts = np.unique(units.group // (GROUPS // self.groups), return_index=True)

    def __call__(self, terms: dict[str, Floats], log_scale: Floats) -> Tally:
        values = np.zeros((1, len(log_scale), len(terms), 1 + self.groups))
        for index, term in enumerate(terms.values()):
            sums = np.add.reduceat(term, self.starts, axis=1)
            values[0, :, index, 0] = sums.sum(axis=1)
            values[0, :, index, 1 + self.present] = sums.T
        return Tally(tuple(terms), values, np.tile(log_scale[:, None], (1, 1, len(terms))), grouped=True)
