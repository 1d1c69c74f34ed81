"""The launch rule against an incumbent: the candidate's lift over production, less the incumbent's, on the same rows.

Each policy's term is that of `lift.py`, so production's own rewards cancel. What the logs cannot show counts against
the bound on both sides: the candidate's lost probability earns the worst reward, and the incumbent's the best.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ope._base import Floats
from ope.aggregates.paired import CANDIDATE, INCUMBENT, PairedSums, SampleMean
from ope.inference.bounds import Figure, Statistic
from ope.inference.known_support import KnownSupport
from ope.inference.lift import Lift, Test


@dataclass(frozen=True, kw_only=True)
class LiftOverIncumbent(Lift):
    """The fields of `Lift` are the candidate's own."""

    incumbent: Lift  # over production
    joint: PairedSums  # both policies' terms
    steps: float  # the discounted number of decisions in a unit

    @cached_property
    def _sides(self) -> tuple[KnownSupport, KnownSupport]:
        """The candidate's terms, and the incumbent's."""
        return (
            KnownSupport(self.joint.of(CANDIDATE), self.uncapped, self.steps, estimated=not self.known),
            KnownSupport(self.joint.of(INCUMBENT), self.uncapped, self.steps, estimated=not self.incumbent.known),
        )

    def _sample(self, price: float, incumbent_price: float) -> SampleMean:
        own, other = self._sides
        mean = self.rewards.mean
        return self.joint.sample(own.term(price, mean, incumbent_price) - other.term(incumbent_price, mean, price))

    @cached_property
    def at_the_mean(self) -> SampleMean:
        """With the lost probability of both earning production's mean."""
        return self._sample(self.rewards.mean, self.rewards.mean)

    @cached_property
    def estimate(self) -> float:
        return float(self.at_the_mean.mean[-1])

    @cached_property
    def incumbent_estimate(self) -> float:
        """The incumbent's lift over production, on the candidate's rows."""
        return float(self._sides[1].lift(self.rewards.mean, self.rewards.mean).mean[-1])

    @cached_property
    def modelled(self) -> bool:
        return False

    @cached_property
    def distance(self) -> float:
        """The mean of |w - the incumbent's w|, summed over steps. It is 0 if the two act alike."""
        return float(self._distances.mean[-1])

    @cached_property
    def _distances(self) -> SampleMean:
        term = self.joint.term
        return self.joint.sample(term("distance") + self.uncapped.length * term("final_distance"))

    @cached_property
    def _tests(self) -> dict[int, list[Test]]:
        """As over production, a bound with unknown support must hold too when what is lost earns the mean."""
        mean = self.rewards.mean
        tests: dict[int, list[Test]] = {}
        for side in (1, -1):
            best = side * max(side * each.rewards.extreme(-side) for each in (self, self.incumbent))
            test = [self._statistic(side, self.price(side), best)]
            if not (self.known and self.incumbent.known):
                test.append(replace(self._statistic(side, mean, mean), last_cap_only=test[0].last_cap_only))
            tests[side] = [test, [self._at_opposite_extremes(side)]]
        return tests

    def _statistic(self, side: int, price: float, incumbent_price: float) -> Statistic:
        lift, (own, other), mean = self._sample(price, incumbent_price), self._sides, self.rewards.mean
        both_known = self.known and self.incumbent.known
        # A floor says that nothing is lost, which is only so where no weight is clipped.
        has_floor = any(each.known and not each.known.sums.exact for each in (self, self.incumbent))
        unwitnessed = _unwitnessed(self, own) * abs(price - mean)
        unwitnessed += _unwitnessed(self.incumbent, other) * abs(incumbent_price - mean)
        return Statistic(
            mean=side * lift.mean - unwitnessed,
            stderr=np.maximum(lift.stderr, own.null_stderr(modelled=False, against=other)),
            skewness=side * lift.skewness if both_known else None,
            last_cap_only=has_floor or self.price(side) != self.rewards.extreme(side),
            units=self.uncapped.independent,
            unseen=self._missed(side, price, incumbent_price),
        )

    def _missed(self, side: int, price: float, incumbent_price: float) -> Figure:
        """The most that one missed unit could cost: it pays badly and the candidate favours it, or pays well and the
        incumbent does, or it is a user who dislikes the change."""
        rewards, (own, other) = self.rewards, self._sides
        gap = self.joint.sample(own.excess - other.excess)
        squares = gap.stderr**2 + gap.mean**2 / self.joint.count
        typical = np.divide(squares, self._distances.mean, np.zeros_like(squares), where=self._distances.mean > 1e-12)
        bad = rewards.extreme_sustained(side) if side == rewards.sign else rewards.extreme_seen(side)
        costs = [
            np.maximum(typical, _heaviest(self, side)) * max(side * (rewards.mean - bad), 0),
            np.maximum(typical, _heaviest(self.incumbent, -side)) * abs(rewards.extreme_seen(-side) - rewards.mean),
            np.full_like(typical, self.distance / 2 / self.exposure.users * rewards.user_gap),
        ]
        for each, its_side, its_price in ((self, side, price), (self.incumbent, -side, incumbent_price)):
            if not each.known:  # A unit with no weight then stands for lost probability.
                costs.append(np.full_like(typical, each.exposure.unseen(rewards, its_side, its_price)))
        return np.asarray(np.max(costs, axis=0))

    def _at_opposite_extremes(self, side: int) -> Statistic:
        """No two policies differ by more than the range."""
        span = np.array([(self.rewards.sustained.high - self.rewards.sustained.low) * self.uncapped.length])
        return Statistic(mean=-span, stderr=0 * span, units=np.inf, unseen=0.0, skewness=0.0)


def _heaviest(lift: Lift, side: int) -> float:
    """The exposure to a unit that the policy favours and that no lost probability accounts for."""
    if not lift.known:
        return lift.exposure.heaviest
    return 0.0 if lift.known.is_complete else float(np.max(lift.favoured[side]))


def _unwitnessed(lift: Lift, joint: KnownSupport) -> Floats:
    """One policy's heavy rows say nothing of the other's. Each loses at least what it would lose alone."""
    lost = joint.sums.sample(joint.lost).mean
    alone = lift.known.sums.sample(lift.known.lost).mean[-1] if lift.known else -np.inf
    return np.asarray(np.maximum(alone - lost, 0))
