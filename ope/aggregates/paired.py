"""Sums of each unit's difference between a candidate and production, kept where support may be known.

With w the weight at a cap and `lost` the candidate's probability that the cap or production's support cuts off,
w + lost has mean 1 exactly. That lets the launch rule price only the lost part at the worst reward.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Self

import numpy as np

from ope._base import Floats, Ints, add
from ope.config.logs import Logs
from ope.config.study import Study
from ope.config.sweep import CAP_GRID
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS
from ope.data.sequences import Sequences
from ope.weights import layout_of
from ope.weights.importance import ratio

CAPS = CAP_GRID[1:]  # A cap of 1 loses all that a candidate adds.
_BLOCK = 16_384  # Units whose products are formed at once, so that they stay in the processor's cache.


@dataclass(frozen=True)
class Sample:
    """The mean of one term at each cap."""

    mean: Floats
    stderr: Floats
    skewness: Floats  # of the mean
    variance: Floats  # of one unit, as if there were no users


@dataclass(frozen=True)
class PairedSums:
    """One cell for each of `CAPS` up to the last that changes anything; or one uncapped cell, if not `exact`."""

    names: tuple[str, ...]  # of the terms; the first is 1 for each unit
    moments: Floats  # [cap, term, term, term]: sums of products, where the three places do not fall
    groups: Floats | None  # [cap, term, user group]: sums
    exact: bool  # whether `lost` comes from both policies, or is taken as 0
    unsupported: float  # summed over units
    largest_ratio: float  # of one decision
    largest_weight: float  # at any step of a sequence
    shift: float  # taken off the rewards, whose powers would lose digits far from zero

    def __add__(self, other: Self) -> "PairedSums":
        caps = np.arange(max(len(self.moments), len(other.moments)))

        def at_caps(sums: Floats | None) -> Floats | None:
            return None if sums is None else sums.take(caps, axis=0, mode="clip")

        return PairedSums(
            self.names,
            add(at_caps(self.moments), at_caps(other.moments)),
            add(at_caps(self.groups), at_caps(other.groups)),
            self.exact,
            self.unsupported + other.unsupported,
            max(self.largest_ratio, other.largest_ratio),
            max(self.largest_weight, other.largest_weight),
            self.shift,
        )

    def term(self, name: str) -> Floats:
        """The coefficients that pick out one term; zeros if it is not kept. `sample` takes any sum of these."""
        name = "count" if name == "mass" and name not in self.names else name
        return np.array([name == each for each in self.names], np.float64)

    @property
    def count(self) -> float:
        return float(self.moments[0, 0, 0, 0])

    @cached_property
    def _witnessed(self) -> int:
        """How many caps the logs can speak for. Weights beyond the largest that they show count as lost."""
        return int(np.searchsorted(CAPS, self.largest_ratio * (1 - 1e-9))) + 1

    @cached_property
    def _products(self) -> Floats:
        moments = self.moments[: self._witnessed]
        places = np.sort(np.indices(moments.shape[1:]), axis=0)
        return moments[:, *places]

    def sample(self, term: Floats) -> Sample:
        products, mass = self._products, self.term("mass")
        totals = products[:, 0, 0]
        whole, mean = totals @ mass, totals @ term / (totals @ mass)
        centred = term - mean[:, None] * mass
        squares = np.einsum("cij,ci,cj->c", products[:, 0], centred, centred).clip(0)
        variance, pieces = squares * self.count / whole**2, self.count
        if self.groups is None:
            cubes = np.einsum("cijk,ci,cj,ck->c", products, centred, centred, centred)
        else:
            sums = np.einsum("cig,ci->cg", self.groups[: self._witnessed], centred)
            squares, cubes, pieces = (sums**2).sum(axis=1), (sums**3).sum(axis=1), np.count_nonzero(self.groups[0, 0])
        skewness = np.where(squares > 0, cubes / squares**1.5, 0).clip(-1, 1)  # Only rounding can take it further.
        return Sample(mean, np.sqrt(squares * pieces / np.float64(pieces - 1)) / whole, skewness, variance)


def paired_sums(batch: Batch, study: Study, candidate: str) -> dict[str, PairedSums]:
    """By reward. Empty unless both policies are known, or a floor under production is declared or may be proven."""
    lost = [batch[name] for name in takewhile(batch.__contains__, (c.lost(candidate, cap) for cap in count()))]
    if not lost and not _may_have_floor(batch, study, candidate):
        return {}
    decisions = _Decisions.of(batch, study, candidate, lost)
    cells: dict[str, list[_Moments]] = {name: [] for name in study.rewards}
    settled: dict[str, _Moments | None] = dict.fromkeys(study.rewards)
    ratios = decisions.rows["ratio"]
    weights = layout_of(study.logs).weights(ratios, batch.sequences) if study.logs.sequence else ratios
    # Most units are the same from a low cap on, so only the rest are worked out again at the next.
    for place, cap in enumerate(CAPS if lost else (np.inf,), 1):
        changing = decisions.changing_after(place, cap)
        for reward, terms in decisions.terms(study, place, cap):
            group, table = decisions.units.get("group"), np.array([*terms.values()])
            cells[reward].append(cell := add(settled[reward], _Moments.of(tuple(terms), table, group)))
            if changing.any():
                later = _Moments.of(cell.names, table[:, changing], None if group is None else group[changing])
                settled[reward] = cell - later
        if not changing.any():
            break
        decisions = decisions.only(changing)
    unsupported = _unsupported(batch, study.logs, candidate) if lost else 0.0
    return {
        reward: PairedSums(
            each[0].names,
            np.array([cell.products for cell in each]),
            None if each[0].groups is None else np.array([cell.groups for cell in each]),
            bool(lost),
            unsupported,
            float(ratios.max()),
            float(weights.max()),
            _shift(study, reward),
        )
        for reward, each in cells.items()
    }


def _may_have_floor(batch: Batch, study: Study, candidate: str) -> bool:
    if study.logs.exploration_floor:
        return True
    if not study.logs.action or "density" in study.logs.scale:
        return False
    propensities = batch.span(c.PROPENSITY)
    return not study.candidates[candidate].target or propensities.low == propensities.high


def _shift(study: Study, name: str) -> float:
    reward = study.rewards[name]
    return 0.0 if study.logs.sequence or reward.per or not reward.range else float(np.clip(0, *reward.range))


def _unsupported(batch: Batch, logs: Logs, candidate: str) -> float:
    """Of a sequence, the mean over its decisions."""
    share = batch[c.unsupported(candidate)] * (1 if batch.mass is None else batch.mass)
    if logs.sequence:
        share = np.add.reduceat(share, batch.starts) / np.diff(batch.starts, append=len(batch))
    return float(share.sum())


@dataclass(frozen=True)
class _Moments:
    names: tuple[str, ...]
    products: Floats
    groups: Floats | None

    @classmethod
    def of(cls, names: tuple[str, ...], terms: Floats, group: Ints | None) -> Self:
        products = np.zeros((len(names),) * 3)
        for start in range(0, terms.shape[1], _BLOCK):
            block = terms[:, start : start + _BLOCK]
            products[0] += block.dot(block.T)
            for first in range(1, len(names) if group is None else 1):  # The groups' sums give their own skewness.
                products[first, first:, first:] += (block[first:] * block[first]).dot(block[first:].T)
        return cls(names, products, None if group is None else np.array([np.bincount(group, x, GROUPS) for x in terms]))

    def __add__(self, other: Self) -> "_Moments":
        return _Moments(self.names, self.products + other.products, add(self.groups, other.groups))

    def __sub__(self, other: Self) -> "_Moments":
        return self + _Moments(other.names, -other.products, None if other.groups is None else -other.groups)


@dataclass(frozen=True)
class _Decisions:
    """Some units of a batch, as flat columns."""

    rows: dict[str, Floats]
    units: dict[str, Floats | Ints]
    lost: list[Floats]  # at each cap of the grid, until it stops changing
    lengths: Ints | None  # None for single decisions

    @classmethod
    def of(cls, batch: Batch, study: Study, candidate: str, lost: list[Floats]) -> Self:
        aliases = [c.EXAMINATION, *map(c.reward, study.rewards), *map(c.per, study.rewards)]
        rows = {alias: batch[alias] for alias in aliases if alias in batch} | {"ratio": ratio(batch, study, candidate)}
        if c.v_target(candidate) in batch:
            rows["baseline"] = batch[c.v_target(candidate)]
        first, lengths = slice(None), None
        if study.logs.sequence:
            first, lengths = batch.starts, np.diff(batch.starts, append=len(batch))
            if study.logs.discount < 1:
                rows["discount"] = study.logs.discount ** (np.arange(len(batch)) - batch.starts.repeat(lengths))
        units = {"mass": batch.mass, "group": batch.user_group}
        return cls(rows, {name: each[first] for name, each in units.items() if each is not None}, lost, lengths)

    @cached_property
    def starts(self) -> Ints:
        assert self.lengths is not None
        return self.lengths.cumsum() - self.lengths

    def _lost_at(self, place: int) -> Floats | float:
        return self.lost[min(place, len(self.lost) - 1)] if self.lost else 0.0

    def changing_after(self, place: int, cap: float) -> np.ndarray:
        """Which units differ at a higher cap."""
        changes = (self.rows["ratio"] > cap) | (self._lost_at(place) > self._lost_at(len(CAP_GRID)))
        return changes if self.lengths is None else np.logical_or.reduceat(changes, self.starts)

    def only(self, kept: np.ndarray) -> "_Decisions":
        rows = np.flatnonzero(kept if self.lengths is None else kept.repeat(self.lengths))
        return _Decisions(
            {name: column[rows] for name, column in self.rows.items()},
            {name: column[kept] for name, column in self.units.items()},
            [column[rows] for column in self.lost],
            None if self.lengths is None else self.lengths[kept],
        )

    def _total(self, values: Floats) -> Floats:
        """Each unit's discounted sum."""
        if self.lengths is None:
            return values
        return np.add.reduceat(values * self.rows["discount"] if "discount" in self.rows else values, self.starts)

    def terms(self, study: Study, place: int, cap: float) -> Iterator[tuple[str, dict[str, Floats]]]:
        """For each reward, each unit's terms at a cap on single decisions' ratios."""
        logs, weight = study.logs, np.minimum(self.rows["ratio"], cap)
        whole = weight + self._lost_at(place)
        if self.lengths is not None:
            weight, whole = (
                layout_of(logs).weights(ratios, Sequences(np.r_[0, self.lengths.cumsum()]))
                for ratios in (weight, whole)
            )
        excess, shared = weight - 1, {}
        for name, values in (("excess", excess), ("lost", whole - weight)):
            if logs.episode:
                # An episode keeps its last weight up to the horizon, which only the whole window knows.
                assert self.lengths is not None
                shared[f"final_{name}"] = final = values[self.starts + self.lengths - 1]
                values = values - final.repeat(self.lengths)
            shared[name] = self._total(values * self.rows[c.EXAMINATION] if c.EXAMINATION in self.rows else values)
        for name in study.rewards:
            reward = self.rows[c.reward(name)] - _shift(study, name)
            terms = shared | {"return": self._total(reward), "gain": self._total(excess * reward)}
            if (denominator := self.rows.get(c.per(name))) is not None:
                terms |= {
                    "denominator": self._total(denominator),
                    "denominator_gain": self._total(excess * denominator),
                }
            elif name == study.deciding and "baseline" in self.rows:
                terms |= self._baseline_terms(logs, whole, self.rows["baseline"] - _shift(study, name))
            if (mass := self.units.get("mass")) is not None:
                terms = {"mass": mass} | {key: term * mass for key, term in terms.items()}
            yield name, {"count": np.ones(len(terms["gain"]))} | terms

    def _baseline_terms(self, logs: Logs, whole: Floats, baseline: Floats) -> dict[str, Floats]:
        """The model's value does not depend on the action, so each step's change in weight times it has mean 0."""
        if not layout_of(logs).cumulative:
            return {"baseline": self._total(baseline), "baseline_gain": self._total((whole - 1) * baseline)}
        before = np.roll(whole, 1)
        before[self.starts] = 1
        return {"baseline": baseline[self.starts], "baseline_gain": self._total((whole - before) * baseline)}
