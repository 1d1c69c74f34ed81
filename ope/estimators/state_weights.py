"""Weights on states in place of weights on whole paths, for a state that holds all that the past says of the future.

The logged moves, each weighted by its own step's ratio and pooled over steps, give the candidate's Markov chain. From
it come V, the value of each state, and nu, the candidate's visits to a state over production's. The estimate is

    mean(V(s_0) + sum_t nu(s_t) w_t (r_t + V(s_t+1) - V(s_t)))

which is doubly robust (Kallus and Uehara's double reinforcement learning). V and nu are fitted to the very moves that
the sum runs over, which makes that sum 0 in every state, and leaves the chain's own value. Its error and its bias come
from fitting the chain again without each group of episodes in turn: the jackknife.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.aggregates.paired import CAPS
from ope.aggregates.transitions import CLUES, Sums, Transitions, sums_by
from ope.estimators.chain import Chain

_FAINT = 1e-9  # production's part in the candidate's chain, which counts only where the candidate matches no action
_MOVES_AT_ONCE = 200_000  # Small chains are solved side by side, as one, which saves most of the time.


@dataclass(frozen=True)
class Jackknife:
    """A figure on all the logs, and then on the logs less each group in turn."""

    figures: Floats

    def __add__(self, other: Self) -> "Jackknife":
        return Jackknife(self.figures + other.figures)

    def __sub__(self, other: Self) -> "Jackknife":
        return Jackknife(self.figures - other.figures)

    @property
    def value(self) -> float:
        return float(self.figures[0])

    @property
    def groups(self) -> int:
        return len(self.figures) - 1

    @property
    def bias(self) -> float:
        """The part of it that shrinks as 1 / n."""
        return float((self.groups - 1) * (self.figures[1:].mean() - self.figures[0]))

    @property
    def mean(self) -> Mean:
        others = self.figures[1:]
        return Mean(self.figures[:1], (others.mean() - others)[None] * np.sqrt(1 - 1 / self.groups))

    @property
    def stderr(self) -> float:
        return float(self.mean.stderr[0]) if self.groups > 1 else np.nan


@dataclass(frozen=True)
class FittedChain:
    """One policy's chain. Arrays have a first axis of samples: all the logs, and then the logs less each group."""

    logs: Transitions
    by: str  # "weight" for the candidate, and "count" for production

    @cached_property
    def _samples(self) -> Floats:
        """[sample, group]: which groups each has."""
        present = self.logs.by_state["starts"].sum(axis=0) > 0
        return np.vstack([1.0 * present, 1.0 - np.eye(len(present))[present]])

    def sampled(self, sums: Floats) -> Floats:
        """From [..., group] to [sample, ...]."""
        return self._samples @ sums.T

    def _weighted(self, sums: Sums, suffix: str = "") -> Floats:
        return sums[self.by + suffix] + _FAINT * sums["count" + suffix]

    @cached_property
    def episodes(self) -> Floats:
        """[sample]"""
        return self.sampled(self.logs.by_state["starts"].sum(axis=0))

    def _chains(self, samples: Floats) -> Chain:
        """Those of some samples, side by side. A step that the horizon cut off says nothing of where it led."""
        logs, (leaves, reaches) = self.logs, self.logs.ends_of_moves
        leaving = samples @ (self._weighted(logs.by_state) - self._weighted(logs.cut_off)).T
        chances = _share(samples @ self._move_weights.T, leaving[:, leaves])
        offsets = np.arange(len(samples))[:, None] * len(logs.states)
        ends = (offsets + leaves).ravel(), (offsets + reaches).ravel()
        return Chain.of(*ends, chances.ravel(), leaving.size, logs.discount, logs.horizon)

    @cached_property
    def _move_weights(self) -> Floats:
        return self._weighted(self.logs.by_move)

    @cached_property
    def visits(self) -> Floats:
        """[sample, state]: discounted, for one episode."""
        starts = _share(self.sampled(self.logs.by_state["starts"]), self.episodes[:, None])
        together = max(_MOVES_AT_ONCE // max(len(self.logs.moves), 1), 1)
        parts = (slice(first, first + together) for first in range(0, len(starts), together))
        visits = [self._chains(self._samples[part]).visits(starts[part].ravel()) for part in parts]
        return np.concatenate(visits).reshape(starts.shape)

    def _rewards(self, alias: str) -> Floats:
        """[sample, state]: of one step."""
        by_state = self.logs.by_state
        return _share(self.sampled(self._weighted(by_state, f" x {alias}")), self.sampled(self._weighted(by_state)))

    def total(self, alias: str) -> Floats:
        """[sample]: an episode's expected return."""
        return np.asarray(np.vecdot(self.visits, self._rewards(alias)))

    def values(self, alias: str) -> Floats:
        """[state]: the return from each over a whole horizon, on all the logs."""
        return self._chains(self._samples[:1]).whole_values(self._rewards(alias)[0])


@dataclass(frozen=True)
class StateWeights:
    """One candidate's, which all rewards share."""

    logs: Transitions
    _by_day: list["StateWeights"] = field(default_factory=list)

    @cached_property
    def candidate(self) -> FittedChain:
        return FittedChain(self.logs, "weight")

    @cached_property
    def production(self) -> FittedChain:
        return FittedChain(self.logs, "count")

    def regrouped(self, days: Sequence[Transitions]) -> "StateWeights":
        """With the window's days as the groups. It is kept, since every reward asks for it."""
        if not self._by_day:
            self._by_day.append(StateWeights(self.logs.grouped_as(days)))
        return self._by_day[0]

    def logged_total(self, alias: str) -> Floats:
        """[sample]: the plain mean of the logged returns."""
        return self.production.sampled(self.logs.by_group[alias]) / self.production.episodes

    @cached_property
    def _counts(self) -> Floats:
        return np.asarray(self.logs.by_state["count"].sum(axis=1))

    @cached_property
    def shortfall(self) -> Floats:
        """[sample, state]: what the mean ratio lacks of 1. It is noise, unless support is missing."""
        counts, weights = (self.candidate.sampled(self.logs.by_state[name]) for name in ("count", "weight"))
        return _share(counts - weights, counts)

    @cached_property
    def lost(self) -> Floats:
        """[state]: where both policies are known, the candidate's probability beyond the largest logged ratio."""
        cap = min(int(np.searchsorted(CAPS, self.logs.largest_ratio * (1 - 1e-9))), len(CAPS) - 1)
        return np.asarray(self.logs.lost[:, cap] / self._counts)

    @cached_property
    def _changes(self) -> tuple[Floats, Floats]:
        """[state]: the means of |w - 1| and of (w - 1)^2."""
        size, square = self.logs.ratios.T / self._counts
        return size, square

    @cached_property
    def _mean_squares(self) -> Floats:
        """[state]: of w."""
        return np.asarray(self._changes[1] + 1 - 2 * self.shortfall[0]).clip(0)

    @cached_property
    def ess_fraction(self) -> float:
        """mean(nu w)^2 / mean((nu w)^2) over the logged steps, with w normalised in each state."""
        mean_ratio, logged = 1 - self.shortfall[0], self.production.visits[0]
        visits = self.candidate.visits[0] * (mean_ratio > 0)
        squares = _share(visits**2 * self._mean_squares, logged * mean_ratio**2).sum()
        return float(visits.sum() ** 2 / squares / logged.sum()) if squares else 0.0

    @cached_property
    def mean_weight(self) -> float:
        """The mean ratio over the steps that the candidate would take."""
        return float(np.average(1 - self.shortfall[0], weights=self.candidate.visits[0]))

    @cached_property
    def typical_excess(self) -> float:
        """The size of e = nu w - 1 on a typical step that the candidate moves: mean(e^2) / mean(|e|)."""
        logged, (size, square) = self.production.visits[0], self._changes
        nu = _share(self.candidate.visits[0], logged)
        moved = logged @ np.maximum(np.abs(nu - 1), np.minimum(nu, 1) * size)
        return float(logged @ ((nu - 1) ** 2 + nu**2 * square) / moved) if moved else 0.0

    @cached_property
    def thinness(self) -> Floats:
        """[state]: 1 where the logs are too few to tell the candidate's moves from production's, falling towards 0.

        A state with n visits misses about mean(w^2) / n of what the candidate changes there, or more if its ratios
        visibly fall short. The jackknife measures that first-order part, which leaves about its square.
        """
        heaviness = max(float(self._mean_squares.mean()), 1)
        return np.asarray(np.maximum(heaviness / self._counts, self.shortfall[0]).clip(max=1) ** 2)

    @property
    def thin_share(self) -> float:
        """Of the candidate's steps."""
        return float(np.average(self.thinness, weights=self.candidate.visits[0]))

    @cached_property
    def thin_changes(self) -> float:
        """How many of an episode's decisions the candidate changes in thin states."""
        visits = self.candidate.visits[0] * self.thinness
        return float(visits.sum() * min(np.sqrt(np.average(self._changes[1], weights=visits)), 1))

    def predicted_by_the_past(self, slopes: dict[str, float], values: Floats) -> dict[str, Jackknife]:
        """For each clue, its covariance within states with r + V(s'), which the assumption makes 0.

        r is the sum of the columns times their `slopes`, and V is `values`. Any V would do, except that a thin
        state's is made of the very episodes that are tested, so it is drawn towards the mean.
        """

        def of_reward(sums: Sums, factor: str) -> Floats:
            return np.asarray(sum(slope * sums[f"{factor} x {alias}"] for alias, slope in slopes.items()))

        values = values + np.sqrt(self.thinness) * (np.average(values, weights=self._counts) - values)
        logs, sampled, (leaves, reaches) = self.logs, self.candidate.sampled, self.logs.ends_of_moves
        by_state, weight = logs.by_state, sampled(logs.by_state["weight"])
        reached = logs.by_move["weight"] * values[reaches, None]
        onward = np.column_stack([sums_by(leaves, group, len(values)) for group in reached.T])
        next_value = _share(sampled(onward), sampled(by_state["weight"] - logs.cut_off["weight"]))
        reward = _share(sampled(of_reward(by_state, "weight")), weight)
        covariances = {}
        for clue in CLUES:
            surprise = sampled(of_reward(logs.by_group, clue)) - np.vecdot(sampled(by_state[clue]), reward)
            onward_surprise = sampled(by_state[f"{clue} arriving"]) @ values
            onward_surprise -= np.vecdot(sampled(by_state[clue] - logs.cut_off[clue]), next_value)
            covariances[clue] = Jackknife((surprise + logs.discount * onward_surprise) / self.candidate.episodes)
        return covariances


def _share(part: Floats, whole: Floats) -> Floats:
    """0 where the whole is."""
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
