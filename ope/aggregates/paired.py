"""Sums of each unit's difference between a candidate and production, kept where support may be known.

With w the weight at a cap and `lost` the candidate's probability that the cap or production's support cuts off,
w + lost has mean 1 exactly. That lets the launch rule price only the lost part at the worst reward.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import count, takewhile
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ope._base import Flags, Floats, Ints, add, once
from ope.aggregates.outside_pool import OutsidePool
from ope.aggregates.sums import Tally, aligned_ones, running_sums, same_length
from ope.config.logs import Logs
from ope.config.study import Study
from ope.config.sweep import CAP_GRID
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.compiled import compiled
from ope.data.groups import Cells, Order
from ope.data.sequences import Sequences
from ope.formatting import NOISE
from ope.weights import layout_of
from ope.weights.importance import ratio, weights_of
from ope.weights.units import RowWeights, SequenceWeights

CAPS = CAP_GRID[1:]  # A cap of 1 loses all that a candidate adds.
CANDIDATE, INCUMBENT = "candidate", "incumbent"  # the two policies of joint sums

Column = TypeVar("Column", Floats, Ints)


@dataclass(frozen=True)
class SampleMean:
    """The mean of one term at each cap."""

    mean: Floats
    stderr: Floats
    skewness: Floats  # of the mean
    variance: Floats  # of one unit, as if there were no users


@dataclass(frozen=True)
class PairedSums:
    """One cell for each of `CAPS` up to the last that changes anything. If not `exact`, the last cell clips nothing,
    and one policy's own sums have no other."""

    names: tuple[str, ...]  # of the terms; the first is 1 for each unit
    moments: Floats  # [cap, term, term, term]: sums of products, where the three places do not fall
    groups: Floats | None  # [cap, term, user group]: sums
    exact: bool  # whether `lost` comes from both policies, or is taken as 0
    unsupported: float  # summed over units
    largest_ratio: float  # of one decision
    largest_weight: float  # at any step of a sequence
    shift: float  # taken off the rewards, whose powers would lose digits far from zero
    outside_pool: OutsidePool | None = None  # if production is sampled, and `unsupported` is what its pools miss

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
            add(self.outside_pool, other.outside_pool),
        )

    def term(self, name: str) -> Floats:
        """The coefficients that pick out one term; zeros if it is not kept. `sample` takes any sum of these."""
        name = "count" if name == "sample_weight" and name not in self.names else name
        return np.array([name == each for each in self.names], np.float64)

    def of(self, policy: str) -> Self:
        """Joint sums with one policy's terms under their usual names. Coefficients mean the same for both."""
        return replace(self, names=tuple(name.removeprefix(f"{policy}:") for name in self.names))

    @property
    def count(self) -> float:
        return float(self.moments[0, 0, 0, 0])

    @cached_property
    def _witnessed(self) -> int:
        """How many of the caps to use. The logs say nothing of weights above their largest, so those count as lost.

        Beside a canary, a row with a large ratio stands for only a fraction of one of production's rows. So a higher
        cap is used too if the rows that it admits add up to as much weight as one whole row at the cap below.
        """
        added = np.diff(self.moments[:, 0, 0] @ self.term("final_excess" if "final_excess" in self.names else "excess"))
        together = np.flatnonzero(added >= CAPS[: len(added)]) + 1
        return int(together.max(initial=np.searchsorted(CAPS, self.largest_ratio * (1 - 1e-9)))) + 1

    @cached_property
    def _products(self) -> Floats:
        moments = self.moments[: self._witnessed]
        places = np.sort(np.indices(moments.shape[1:]), axis=0)
        return moments[:, *places]

    def sample(self, term: Floats) -> SampleMean:
        """The coefficients may have a row for each cap."""
        products, per = self._products, self.term("sample_weight")
        totals = products[:, 0, 0]
        whole, mean = totals @ per, np.vecdot(totals, term) / (totals @ per)
        centred = term - mean[:, None] * per
        squares = np.einsum("cij,ci,cj->c", products[:, 0], centred, centred).clip(0)
        # Terms that cancel, as those of two policies that act alike do, leave only rounding, which has no skewness.
        varies = squares > NOISE * np.einsum("cii,ci->c", products[:, 0], centred**2)
        variance, components = squares * self.count / whole**2, self.count
        if self.groups is None:
            cubes = np.einsum("cijk,ci,cj,ck->c", products, centred, centred, centred)
        else:
            sums = np.einsum("cig,ci->cg", self.groups[: self._witnessed], centred)
            squares, cubes = (sums**2).sum(axis=1), (sums**3).sum(axis=1)
            components = float(np.count_nonzero(self.groups[0, 0]))
        skewness = np.where(varies & (squares > 0), cubes / squares**1.5, 0).clip(
            -1, 1
        )  # Only rounding can take it further.
        return SampleMean(mean, np.sqrt(squares * components / np.float64(components - 1)) / whole, skewness, variance)


def paired_sums(
    batch: Batch, study: Study, candidate: str, weights: RowWeights | SequenceWeights, may_have_floor: bool
) -> dict[str, PairedSums]:
    """By reward. Empty unless both policies are known, or a floor under production is declared or may be proven."""
    decisions = _Decisions.of(batch, study, candidate, weights)
    exact = bool(decisions.lost)
    if not exact and not may_have_floor:
        return {}
    # A canary draws actions that production's own rows would not show, and makes them lighter.
    lightness = batch[c.TO_PRODUCTION] if study.canaries else 1
    return _sums(
        [decisions],
        CAPS if exact else (np.inf,),
        exact=exact,
        unsupported=_unsupported(batch, study.logs, candidate) if exact else 0.0,
        largest_ratio=float(np.max(decisions.ratios * lightness)),
        largest_weight=float(np.max(weights.weight * lightness)),
        outside_pool=OutsidePool.of(batch, candidate),
    )


def joint_sums(
    batch: Batch, study: Study, candidate: str, weights: RowWeights | SequenceWeights
) -> dict[str, PairedSums]:
    """The candidate's terms beside the incumbent's, so that the error of their difference follows."""
    incumbent = study.gate.incumbent
    if incumbent is None or incumbent == candidate or c.target(incumbent) not in batch:
        return {}
    both = [
        _Decisions.of(batch, study, candidate, weights),
        _Decisions.of(batch, study, incumbent, weights_of(batch, study, incumbent)),
    ]
    largest = max(float(each.ratios.max()) for each in both)
    exact = all(each.lost for each in both)
    # Under a floor nothing counts as lost, so nothing may be clipped. A canary's ratios can exceed every cap.
    caps = CAPS if exact else (*CAPS, np.inf)
    return _sums(both, caps, exact=exact, unsupported=0.0, largest_ratio=largest, largest_weight=largest)


def _sums(policies: list["_Decisions"], caps: tuple[float, ...], **facts: Any) -> dict[str, PairedSums]:
    """Most units are the same from a low cap on. They settle there, and only the rest are worked out at the next."""
    batch, study = policies[0].batch, policies[0].study
    by_cap: dict[str, list[_Moments]] = {name: [] for name in study.rewards}
    for place, cap in enumerate(caps):
        changing = reduce(np.logical_or, (each.changing_after(place, cap) for each in policies))
        cells, group = Cells(changing.astype(np.uint16), 2), policies[0].of_units(batch.user_group)
        for reward, *terms in zip(study.rewards, *(each.terms(place, cap) for each in policies), strict=True):
            merged = _side_by_side(*terms) if len(terms) > 1 else terms[0]
            by_cap[reward].append(_Moments.of(merged.plain | merged.weighted, cells, group))
        if not changing.any():
            break
        policies = [each.only(changing) for each in policies]
    return {
        reward: PairedSums(
            names=each[0].names,
            moments=_with_settled([moments.products for moments in each]),
            groups=None if c.USER not in batch else _with_settled([moments.groups for moments in each]),
            shift=_shift(study, reward),
            **facts,
        )
        for reward, each in by_cap.items()
    }


class _UnitTerms(NamedTuple):
    plain: dict[str, Floats]  # those that are the same for every policy
    weighted: dict[str, Floats]


def _side_by_side(own: _UnitTerms, other: _UnitTerms) -> _UnitTerms:
    weighted = {
        f"{policy}:{name}": term
        for policy, terms in ((CANDIDATE, own), (INCUMBENT, other))
        for name, term in terms.weighted.items()
        if not name.startswith("baseline")
    }
    prefix = "final_" if "final_excess" in own.weighted else ""
    weighted[f"{prefix}distance"] = np.abs(own.weighted[f"{prefix}excess"] - other.weighted[f"{prefix}excess"])
    return _UnitTerms(own.plain, weighted)


def _with_settled(by_cap: list[Floats]) -> Floats:
    """From each cap's (settling, changing) sums, the sums of all units at each cap."""
    settling, changing = np.stack(by_cap, axis=1)
    return np.asarray(running_sums(settling) + changing)


def _shift(study: Study, name: str) -> float:
    reward = study.rewards[name]
    return 0.0 if study.logs.sequence or reward.companions or not reward.range else float(np.clip(0, *reward.range))


def _unsupported(batch: Batch, logs: Logs, candidate: str) -> float:
    """Of a sequence, the mean over its decisions."""
    share = batch[c.unsupported(candidate)] * (1 if batch.sample_weight is None else batch.sample_weight)
    if logs.sequence:
        share = batch.sequences.total(share) / batch.sequences.lengths
    return float(share.sum())


@dataclass(frozen=True)
class _Moments:
    names: tuple[str, ...]
    products: Floats  # [cell, term, term, term]
    groups: Floats  # [cell, term, user group]; empty without users

    @classmethod
    def of(cls, terms: dict[str, Floats], cells: Cells, group: Ints | None) -> Self:
        size = 1 + len(terms)
        products, groups = np.zeros((cells.count, size, size, size)), np.empty(0)
        if group is not None:
            groups = Tally.of({name: (term, None) for name, term in terms.items()}, cells, group).values[..., 1:]
        firsts = size if group is None else 1  # The groups' sums give their own skewness.
        _add_products(same_length(terms.values()), *cells.sorted, firsts, aligned_ones(size + 1), products)
        return cls(("count", *terms), products, groups)


@partial(compiled, reorder=True)
def _add_products(
    terms: tuple[Floats, ...], order: Order, bounds: Ints, firsts: int, block: Floats, products: Floats
) -> None:
    """The block's first row stays at 1 for the count, and its last holds the product of two terms."""
    size, width = block.shape[0] - 1, block.shape[1]
    for cell in range(len(products)):
        for start in range(bounds[cell], bounds[cell + 1], width):
            units = order[start : min(start + width, bounds[cell + 1])]
            for place in range(1, size):
                term = terms[place - 1]
                for i in range(len(units)):
                    block[place, i] = term[units[i]]
            for first in range(firsts):
                for second in range(first, size):
                    for i in range(len(units)):
                        block[size, i] = block[first, i] * block[second, i]
                    for third in range(second, size):
                        total = 0.0
                        for i in range(len(units)):
                            total += block[size, i] * block[third, i]
                        products[cell, first, second, third] += total


@dataclass(frozen=True)
class _Decisions:
    """Some whole units of a batch."""

    batch: Batch
    study: Study
    candidate: str
    ratios: Floats  # [row of the batch]
    log_ratios: Floats | None  # the same, for sequences
    lost: list[Floats]  # the same, at each of `CAPS` until it stops changing
    rows: Ints | None = None  # all of them if None
    lengths: Ints | None = None  # of the sequences among those

    @classmethod
    def of(cls, batch: Batch, study: Study, candidate: str, weights: RowWeights | SequenceWeights) -> Self:
        lost = [batch[name] for name in takewhile(batch.__contains__, (c.lost(candidate, cap) for cap in count()))]
        if isinstance(weights, RowWeights):
            return cls(batch, study, candidate, weights.weight, None, lost)
        return cls(batch, study, candidate, ratio(batch, study, candidate), weights.log_ratio, lost)

    def of_rows(self, column: Column) -> Column:
        return column if self.rows is None else column.take(self.rows)

    def of_units(self, column: Column | None) -> Column | None:
        """From a column of the batch's rows."""
        if column is None:
            return None
        return self.of_rows(column)[self.sequences.bounds[:-1]] if self.sequences else self.of_rows(column)

    @once
    def sequences(self) -> Sequences | None:
        if not self.study.logs.sequence:
            return None
        return self.batch.sequences if self.lengths is None else Sequences(np.r_[0, self.lengths.cumsum()])

    @once
    def _ratios(self) -> Floats:
        return self.of_rows(self.ratios)

    def _lost_at(self, place: int) -> Floats | float:
        return self.of_rows(self.lost[min(place, len(self.lost) - 1)]) if self.lost else 0.0

    def changing_after(self, place: int, cap: float) -> Flags:
        """Which units differ at a higher cap."""
        changes = self._ratios > cap
        if place < len(self.lost) - 1:
            changes |= self._lost_at(place) > self._lost_at(len(CAPS))
        return self.sequences.largest(changes.astype(np.float64)) > 0 if self.sequences else changes

    def only(self, kept: Flags) -> Self:
        lengths = self.sequences.lengths if self.sequences else None
        rows = np.flatnonzero(kept if lengths is None else kept.repeat(lengths))
        rows = rows if self.rows is None else self.rows.take(rows)
        return replace(self, rows=rows, lengths=None if lengths is None else lengths[kept])

    @once
    def _discounts(self) -> Floats | None:
        return self.sequences.discounts(self.study.logs.discount) if self.sequences else None

    def _total(self, values: Floats) -> Floats:
        """Each unit's discounted sum."""
        if not self.sequences:
            return values
        return self.sequences.total(values if self._discounts is None else values * self._discounts)

    def _column(self, alias: str, shift: float = 0) -> Floats:
        column = self.of_rows(self.batch[alias])
        return column - shift if shift else column

    def _weights(self, place: int, cap: float) -> tuple[Floats, Floats]:
        """Each row's weight from ratios at a cap, and from those with the lost probability added."""
        cap = min(cap, CAPS[-1]) if self.lost else cap  # What lies beyond the last cap is in `lost` already.
        capped, lost = np.minimum(self._ratios, cap), self._lost_at(place)
        if self.log_ratios is None or not self.sequences:
            return capped, capped + lost
        log_capped, layout = np.minimum(self.of_rows(self.log_ratios), np.log(cap)), layout_of(self.study.logs)
        log_whole = np.log(capped + lost, out=log_capped.copy(), where=lost > 0)
        return layout.weights(log_capped, self.sequences), layout.weights(log_whole, self.sequences)

    def terms(self, place: int, cap: float) -> Iterator[_UnitTerms]:
        """For each reward, each unit's terms at a cap on single decisions' ratios."""
        batch, study, sequences = self.batch, self.study, self.sequences
        weight, whole = self._weights(place, cap)
        excess, shared, sample_weight = weight - 1, {}, self.of_units(batch.sample_weight)
        probabilities = {"excess": excess, "lost": whole - weight}
        if c.forgone(self.candidate) in batch:
            probabilities["forgone"] = self._column(c.forgone(self.candidate))
            whole = whole - probabilities["forgone"]
        for name, values in probabilities.items():
            if sequences and layout_of(study.logs).open_ended:
                # A sequence keeps its last weight up to the horizon, which only the whole window knows.
                shared[f"final_{name}"] = final = values[sequences.last_rows]
                values = values - final.repeat(sequences.lengths)
            shared[name] = self._total(values * self._column(c.EXAMINATION) if c.EXAMINATION in batch else values)
        for name, reward in study.rewards.items():
            shift, plain, terms = _shift(study, name), {}, dict(shared)
            aliases = {"reward": c.reward(name)} | {key: c.companion(key, name) for key in reward.companions}
            for key, alias in aliases.items():
                column = self._column(alias, shift)
                plain[key], terms[f"{key}_gain"] = self._total(column), self._total(excess * column)
            if study.logs.episode and not reward.companions:
                terms["return_gain"] = shared["final_excess"] * plain["reward"]
            if name == study.deciding and not reward.companions and c.v_target(self.candidate) in batch:
                terms |= self._baseline_terms(whole, self._column(c.v_target(self.candidate), shift))
            if sample_weight is not None:
                plain, terms = ({key: term * sample_weight for key, term in each.items()} for each in (plain, terms))
                plain["sample_weight"] = sample_weight
            yield _UnitTerms(plain, terms)

    def _baseline_terms(self, whole: Floats, baseline: Floats) -> dict[str, Floats]:
        """The model's value does not depend on the action, so each step's change in weight times it has mean 0."""
        if not (self.sequences and layout_of(self.study.logs).cumulative):
            return {"baseline": self._total(baseline), "baseline_gain": self._total((whole - 1) * baseline)}
        before, starts = np.roll(whole, 1), self.sequences.bounds[:-1]
        before[starts] = 1
        return {"baseline": baseline[starts], "baseline_gain": self._total((whole - before) * baseline)}
