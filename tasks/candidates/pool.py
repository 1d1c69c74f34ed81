"""Probabilities from samplers' draws. docs/reference/samplers.md has the reasoning.

Dividing one simulated frequency by another is biased. So production's draws are pooled with the logged slate: given
the pool, the logged slate is a uniform choice among its members, and an item's frequency in it is an exact propensity.
A candidate's probability then only has to be right on average, and is estimated from draws outside the pool.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints, once
from ope.data.groups import Codes, factorised
from ope.tasks.candidates.action_sets import ActionSets, starts_of
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.sampler import Draws


@dataclass(frozen=True)
class Positions:
    """The logged positions, in runs over which an item's exposure adds up: whole slates, or each position alone."""

    starts: Ints  # of the runs, and then the end
    share: Floats  # [position]: of its run's examination

    @classmethod
    def alone(cls, count: int) -> "Positions":
        return cls(np.arange(count + 1), np.ones(count))

    @once
    def run(self) -> Ints:
        """[position]"""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def cells(self, draws: Draws) -> tuple[ActionSets, Codes]:
        """The items that each run ever shows, and the cell among those of each [position, draw]."""
        run, count = self.run, draws.codes.shape[1]
        cells, firsts = factorised(pl.Series((run[:, None] * len(draws.names) + draws.codes).ravel()))
        sizes = np.bincount(run[firsts // count], minlength=len(self.starts) - 1)
        return ActionSets(starts_of(sizes), draws.codes.ravel()[firsts], draws.names), cells.reshape(-1, count)

    def exposures(self, sets: ActionSets, cells: Codes, shares: Floats | None = None) -> Floats:
        """Each cell's mean share of its run's examination, over some draws."""
        shares = self.share.repeat(cells.shape[1]) if shares is None else shares.ravel()
        return np.asarray(np.bincount(cells.ravel(), shares, len(sets.codes)) / cells.shape[1])

    def distribution(self, sets: ActionSets, cells: Codes, known: Flags) -> Distribution:
        """`known` has a flag for each run."""
        return Distribution(sets, self.exposures(sets, cells) * sets.spread(known), known)

    def kept(self, old: Codes, new: Codes) -> Floats:
        """[position, draw]: as much of the old item's share as the new draw still gives that item, anywhere."""
        run, kept = self.run, np.zeros(old.shape)
        first, length = self.starts[run], np.diff(self.starts)[run]
        for place in range(length.max()):
            other = first + np.minimum(place, length - 1)
            np.copyto(kept, np.minimum(self.share, self.share[other])[:, None], where=old == new[other])
        return kept


def frequencies(draws: Draws, positions: Positions, known: Flags) -> Distribution:
    """Each item's mean exposure in the draws."""
    return positions.distribution(*positions.cells(draws), known)


@dataclass(frozen=True)
class Estimate:
    """Of a candidate's probabilities."""

    distribution: Distribution
    forgone: Floats  # [run]: what had to be added to keep its probabilities from falling below 0
    own: Distribution  # the part of its probabilities that does not follow the pool

    @classmethod
    def independent(cls, distribution: Distribution) -> "Estimate":
        """For probabilities that owe nothing to the pool."""
        return cls(distribution, np.zeros(len(distribution.sets)), distribution)


def paired(pool: Distribution, old: Draws, new: Draws, positions: Positions, known: Flags) -> Estimate:
    """From pairs of draws with the same random numbers: q + k (p - p'), for frequencies q and p' in the pairs.

    The pool's p and the pairs' p' estimate the same probability, so this has the candidate's as its mean for any k that
    is independent of both. k = 1 cancels the noise where the two policies act alike, and k = 0 is best where they do
    not. So k is the share of an item's exposure that the candidate keeps, and each half of the pairs takes it from the
    other half. For an item that a half never shows, k is 1 if all its pairs agree, as a copy of production's do.
    """
    sets, cells = positions.cells(old.beside(new))
    old_cells, new_cells = np.hsplit(cells, 2)
    halves = list(zip(*(np.array_split(each, 2, axis=1) for each in (old_cells, new_cells)), strict=True))
    exposures = [(positions.exposures(sets, before), positions.exposures(sets, after)) for before, after in halves]
    own, follows, by_default = np.zeros(len(sets.codes)), np.zeros(len(sets.codes)), np.zeros(len(sets))
    for (before, after), (shown, _), (p, q) in zip(halves, exposures, reversed(exposures), strict=True):
        agrees = np.logical_and.reduceat((before == after).all(axis=1), positions.starts[:-1]).astype(np.float64)
        kept = positions.exposures(sets, before, positions.kept(before, after))
        k = np.divide(kept, shown, out=sets.spread(agrees), where=shown > 0)
        own, follows, by_default = own + (q - k * p) / 2, follows + k / 2, by_default + agrees / 2
    _, follows, _ = sets.aligned(follows - sets.spread(by_default), pool.sets, pool.probabilities)
    united, own, pooled = sets.aligned(own, pool.sets, pool.probabilities)
    is_known = united.spread(known)
    estimate = (own + (follows + united.spread(by_default)) * pooled) * is_known
    return Estimate(
        Distribution(united, estimate.clip(min=0), known),
        -united.totals(estimate.clip(max=0)),
        Distribution(united, own.clip(min=0) * is_known, known),
    )
