"""The launch rule: bounds on a candidate's lift over production. docs/reference/statistics.md has the equations.

Every bound is on mean((w - 1)(r - b) - lost (b - price)): the lift if the probability that is clipped or unsupported
earned `price`. Where `lost` is unknown, its estimate 1 - w stands in, which leaves mean((w - 1)(r - price)).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ope.aggregates.delta_method import Mean
from ope.estimators.terms import Terms
from ope.formatting import NOISE
from ope.inference.bounds import Figure, Statistic
from ope.inference.exposure import Exposure
from ope.inference.known_support import KnownSupport
from ope.inference.ranges import Rewards

SINGLE_PRECISION = 1e-7  # A bound this near 0, as a share of the rewards' spread, is rounding error.
Test = Sequence[Statistic]  # It gives the least of their bounds, at the cap where that is greatest.


@dataclass(frozen=True, kw_only=True)
class Lift:
    """The lift of one candidate on one reward. A side is 1 for the lower bound, and -1 for the upper."""

    capped: Terms  # at each cap of the grid, and last uncapped
    uncapped: Terms
    rewards: Rewards
    exposure: Exposure
    known: KnownSupport | None
    favoured: Mapping[int, Figure]  # by side, with known support: the exposure to a unit that the candidate favours
    support_missing: bool
    tail: float  # the chance that a bound is wrong
    bias: float  # the most that smoothing, or an error that the audit has shown, can add
    has_margin: bool  # whether a launch may accept a small loss

    def bound(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        """With `growth`, the bound as it would be on so many times these logs."""
        bounds = (
            np.min([each.lower(tail or self.tail, growth) for each in test], axis=0) for test in self._tests[side]
        )
        bound = side * (max(float(each.max()) for each in bounds) - self.bias)
        return 0.0 if abs(bound) < SINGLE_PRECISION * self.rewards.spread else bound

    def width(self, tail: float) -> float:
        """As if this were its own tail, which also chooses among the tests."""
        lift = replace(self, tail=tail)
        return lift.bound(-1) - lift.bound(1)

    def unseen(self, side: int) -> Figure:
        """How far one missed unit could move the lift, with support taken for granted."""
        favoured = np.atleast_1d(self.favoured[side])[-1] if self.known else self.exposure.heaviest
        return self.exposure.unseen(self.rewards, side, self.rewards.mean, favoured)

    @property
    def gain_test(self) -> Statistic:
        """The statistic that has to show a gain."""
        return self._tests[self.rewards.sign][0][0]

    def detectable(self, power: float = 0.8) -> float:
        """The least gain that logs like these would launch so often, if support is not what stands in its way."""
        test = self.gain_test
        clipped = test.mean[-1] - test.mean
        return float(np.nanmin(test.reach(self.tail) + ndtri(power) * test.stderr + clipped.clip(0), initial=np.inf))

    @cached_property
    def estimate(self) -> float:
        """With lost probability earning production's mean."""
        if self.known:
            return float(self.known.lift(self.rewards.mean, None if self.modelled else self.rewards.mean).mean[-1])
        return float(paired(self.uncapped, self._step_mean).value[0])

    @cached_property
    def modelled(self) -> bool:
        """Whether the reward model is the baseline. It is chosen by its error, never by the lift that it gives.

        A model that has seen the rewards shrinks the lift towards 0, too little to be noticed at times. That cannot
        fake a gain, but could hide a loss, so a candidate that needs its margin is judged without the model.
        """
        if not (self.known and self.known.model_is_sound):
            return False
        sign = self.rewards.sign
        plain, modelled = (self._with_known_support(self.known, sign, choice) for choice in (False, True))
        needs_margin = self.has_margin and modelled.lower(self.tail).max() <= 0
        return bool(modelled.stderr[-1] < plain.stderr[-1] and not needs_margin)

    @cached_property
    def _tests(self) -> dict[int, list[Test]]:
        return {side: [self._narrowest(side), [self._at_worst_throughout(side)]] for side in (1, -1)}

    def _narrowest(self, side: int) -> Test:
        """Taking whichever test came out best would add their errors, so the choice goes by their reach."""
        if not self.known:
            return self._with_unknown_support(side)
        known = self._with_known_support(self.known, side, self.modelled)
        if self.known.is_complete:
            return [known]
        unknown = self._with_unknown_support(side)  # Known support is no help if it leaves room for huge weights.
        return [known] if known.reach(self.tail)[-1] <= unknown[0].reach(self.tail)[-1] else unknown

    def price(self, side: int) -> float:
        """What lost probability earns. Hope stops at the best reward seen, unless support is plainly missing."""
        rewards = self.rewards
        if self.support_missing or side == rewards.sign:
            return rewards.plausible(side)
        return side * max(side * rewards.plausible(side), side * rewards.extreme_seen(side))

    @property
    def _step_mean(self) -> float:
        return float(self.uncapped.logged.value[0]) / self.uncapped.length

    def _with_known_support(self, known: KnownSupport, side: int, modelled: bool) -> Statistic:
        mean = self.rewards.mean
        lift = known.lift(self.price(side), None if modelled else mean, self.rewards.plausible(-side))
        # Under a floor alone, `favoured` already allows for the heaviest unit that there can be.
        stderr = np.maximum(lift.stderr, known.null_stderr(modelled)) if known.sums.exact else lift.stderr
        return Statistic(
            mean=side * lift.mean,
            stderr=stderr,
            skewness=side * lift.skewness,
            last_cap_only=self.price(side) != self.rewards.extreme(side),
            units=self.uncapped.independent,
            unseen=self.exposure.unseen(self.rewards, side, mean, self.favoured[side]),
        )

    def _with_unknown_support(self, side: int) -> Test:
        """It must pass with production's mean as the price too, which cancels a uniform error in the propensities."""
        terms, mean = self.capped, self._step_mean
        chance = 0 if self.support_missing else self.uncapped.weight.value[0] - terms.length

        def at(price: float, favoured: float) -> Statistic:
            lift = paired(terms, price)
            return Statistic(
                mean=side * lift.value,
                stderr=lift.stderr,
                units=self.uncapped.independent,
                unseen=self.exposure.unseen(self.rewards, side, price, favoured),
                last_cap_only=self.price(side) != self.rewards.extreme(side),
                luck=side * (mean - price) * chance,
            )

        return [at(self.price(side), self.exposure.heaviest), at(mean, 0)]

    def _at_worst_throughout(self, side: int) -> Statistic:
        """No candidate can do worse than earn the extreme reward every time."""
        terms, rewards = self.uncapped, self.rewards
        lift = terms.logged * -1.0 + rewards.extreme_sustained(side) * terms.length
        unseen = (rewards.sustained.high - rewards.sustained.low) * terms.length / terms.independent
        return Statistic(mean=side * lift.value, stderr=lift.stderr, units=terms.independent, unseen=unseen)


def paired(terms: Terms, price: float) -> Mean:
    """mean((w - 1)(r - price)), summed over steps."""
    return terms.weighted_reward - terms.logged - price * (terms.weight - terms.length)


def self_normalised(terms: Terms) -> Mean:
    """Weighted reward over weight, less the logged value: snips, or for sequences its form pooled over steps."""
    weight = np.where(abs(terms.weight.value) > NOISE, terms.weight.value, np.nan)  # Rounding would swamp a lesser one.
    per_step = terms.weighted_reward.value / weight
    error = (terms.weighted_reward - per_step * terms.weight) * (terms.length / weight)
    return error + per_step * terms.length - terms.logged
