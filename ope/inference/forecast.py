"""How the launch rule would fare on more logs, written as today's are or in another way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod, sqrt

import numpy as np
from scipy.special import ndtr

from ope._base import Floats
from ope.aggregates.paired import CAPS
from ope.config.gate import Gate
from ope.inference.analysis import RewardAnalysis
from ope.inference.bounds import Figure, Statistic
from ope.inference.lift import paired
from ope.weights import layout_of

POWER = 0.8
_MOST_UNITS = 1e13
_ERRORS_TO_LAUNCH = 2.5  # standard errors that a gain must span, for a bound at 5% to clear with that power
_PLENTY = 100  # effective units, with which today's weights and their errors can be taken at their word


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What one unit brings to the bound on one reward. An array holds a test at each cap, and the best one counts."""

    spread: Floats  # the standard error, times the root of the number of units
    unseen: Figure  # as in `Statistic`, times the number of units
    skewness: Figure | None = None  # of one unit
    handicap: Figure = 0.0  # what the bound loses however many units there are, by pricing lost weight at its worst
    fewest: Figure = 0.0  # units, for the logs to show the weights that a cap admits
    independent: float = 1.0  # these three are shares of the units
    ess: float
    reward_ess: float

    def power(self, gain: float, units: float, tail: float) -> float:
        """The chance that the bound clears its threshold, if the truth lies `gain` beyond that."""
        statistic = Statistic(
            mean=gain - self.handicap + np.zeros_like(self.spread),
            stderr=self.spread / sqrt(units),
            units=self.independent * units,
            unseen=self.unseen / units,
            skewness=None if self.skewness is None else self.skewness / sqrt(units),
        )
        chances = ndtr(statistic.lower(tail) / statistic.stderr)
        return float(np.max(np.nan_to_num(chances) * (units >= self.fewest)))

    def has_enough(self, gate: Gate, units: float) -> float:
        """The chance that the effective sizes reach the gate's. They vary about as counts do."""
        if self.ess < gate.min_ess_fraction:
            return 0.0
        wanted = ((self.ess * units, gate.min_ess), (self.reward_ess * units, gate.min_reward_ess))
        return prod(float(ndtr((size - least) / sqrt(size))) if size else 0.0 for size, least in wanted if least)


def fewest_units(chance: Callable[[float], float]) -> float:
    """At which a chance that grows with the units reaches `POWER`; infinite if it never does."""
    low, high = 2.0, _MOST_UNITS
    if not chance(high) >= POWER:
        return inf
    while high > 1.005 * low:
        middle = sqrt(low * high)
        low, high = (low, middle) if chance(middle) >= POWER else (middle, high)
    return high


def units_needed(forecasts: Sequence[Forecast], gains: Sequence[float], gate: Gate, tail: float) -> float:
    """For every reward to pass at once, with the deciding one first. Their errors are taken to be independent."""

    def chance(units: float) -> float:
        powers = (forecast.power(gain, units, tail) for forecast, gain in zip(forecasts, gains, strict=True))
        return forecasts[0].has_enough(gate, units) * prod(powers)

    return fewest_units(chance)


@dataclass(frozen=True)
class Forecaster:
    """Of one candidate on one reward. Actions that production never takes are expected to earn its mean."""

    analysis: RewardAnalysis

    @cached_property
    def units(self) -> float:
        return float(self.analysis.uncapped.count[0])

    @cached_property
    def _ess(self) -> float:
        return self.analysis.ess

    @cached_property
    def to_worst(self) -> float:
        """From one decision's mean reward."""
        rewards = self.analysis.rewards
        return abs(rewards.mean - rewards.extreme(rewards.sign))

    @cached_property
    def _steps(self) -> float:
        return min(self.analysis.decisions / self.units, self.analysis.uncapped.length)

    @cached_property
    def _squares(self) -> Floats:
        """mean((w - 1)^2) of whole units, at each cap of the grid and then uncapped."""
        weight, ess = self.analysis.capped.final_weight.value, self.analysis.capped.ess
        return np.asarray(np.nan_to_num(weight**2 * self.units / ess) - 2 * weight + 1)

    @cached_property
    def variance(self) -> float:
        """Of one unit's reward, as far as it reaches the lift. A reward model lowers it, and users may raise it."""
        analysis, terms = self.analysis, self.analysis.uncapped
        if self._ess >= 3 * _PLENTY and terms.length == 1 and self._squares[-1] > 1e-6 and not analysis.study.canaries:
            mean = analysis.rewards.mean
            lift = analysis.known.lift(mean, None) if analysis.known and analysis.lift.modelled else paired(terms, mean)
            return float(lift.stderr[-1] ** 2 * self.units / self._squares[-1])
        return analysis.unit_spread**2

    @property
    def has_whole_weights(self) -> bool:
        """Whether a unit's last weight is the ratio of the two policies' probabilities of all of it."""
        return layout_of(self.analysis.study.logs).conditional

    def without_the_range(self) -> Forecast:
        """Today's, if nothing had to be priced at the reward's far end."""
        today, centred = (
            self.today(),
            paired(self.analysis.uncapped, self.analysis.logged_value / self.analysis.uncapped.length),
        )
        spread = today.spread[-1:]
        if not self.analysis.by_states:
            spread = np.minimum(spread, centred.stderr * sqrt(self.units))
        return replace(today, spread=spread, unseen=0.0, skewness=None, handicap=0.0, fewest=0.0)

    def today(self) -> Forecast:
        analysis, units, known = self.analysis, self.units, self.analysis.known
        requirement = analysis.requirements[0]
        test = requirement.figure.gain_test
        forecast = Forecast(
            spread=test.stderr * sqrt(units),
            unseen=test.unseen * units,
            skewness=None if test.skewness is None else test.skewness * sqrt(units),
            independent=float(np.min(test.units)) / units,
            ess=self._ess / units,
            reward_ess=analysis.summary.tails.reward_ess / units,
        )
        priced_away = requirement.direction * requirement.figure.estimate - test.mean
        if analysis.by_states:
            # The charge for thin states fades as the error does, and a shortfall of weight may be noise alone.
            lasting = (priced_away + test.luck).clip(0) if known or analysis.support_missing else 0
            spread = forecast.spread - test.luck * sqrt(units) / _ERRORS_TO_LAUNCH
            return replace(forecast, spread=spread, handicap=lasting + analysis.lift.bias)
        if analysis.incumbent or not requirement.is_on_lift:
            return replace(forecast, handicap=priced_away.clip(0) + analysis.lift.bias)
        if known and test.skewness is not None:
            return self._beyond_the_witnessed(forecast)
        weight = analysis.capped.weight.value
        lost = (analysis.capped.length if analysis.support_missing else weight[-1]) - weight
        # A few heavy units may have drawn no rare event, which hides their error.
        least = np.sqrt(self.variance * self._squares) if self._ess < _PLENTY and analysis.uncapped.length == 1 else 0
        handicap = lost.clip(0) * self.to_worst + analysis.lift.bias
        return replace(forecast, spread=np.maximum(forecast.spread, least), handicap=handicap)

    def _beyond_the_witnessed(self, forecast: Forecast) -> Forecast:
        """Longer logs would show heavier weights, and so lose less. Both policies say how much lies at each cap."""
        known, seen = self.analysis.known, len(forecast.spread)
        assert known
        lost = replace(known.sums, largest_ratio=inf).sample(known.lost).mean.clip(0)
        caps, regained = np.array(CAPS[seen : len(lost)]), (lost[seen - 1 : -1] - lost[seen:]).clip(0) / self._steps

        def extended(figure: Figure) -> Floats:
            return np.pad(np.broadcast_to(figure, seen), (0, len(caps)), "edge")

        return replace(
            forecast,
            spread=np.sqrt(
                extended(forecast.spread) ** 2 + np.r_[np.zeros(seen), self.variance * (regained * caps).cumsum()]
            ),
            unseen=extended(forecast.unseen),
            skewness=extended(0.0 if forecast.skewness is None else forecast.skewness),
            handicap=lost * self.to_worst + self.analysis.lift.bias,
            fewest=np.r_[np.zeros(seen), caps / regained],
        )

    def with_draws(self, draws: int) -> Forecast:
        """Today's, if a sampled production drew so often. Each doubling finds items that are twice as heavy."""
        today, sums = self.today(), self.analysis.paired
        assert sums and sums.outside_pool
        unsupported = {count: share for count, share in self.analysis.unsupported_by_draws.items() if count <= draws}
        found = -np.diff(list(unsupported.values()))
        weights = np.array([sums.outside_pool.weight_when_found(count) for count in unsupported][1:])
        return replace(
            today,
            spread=np.sqrt(today.spread**2 + self.variance / self._steps * (found @ weights)),
            handicap=np.maximum(today.handicap - found.sum() * self._steps * self.to_worst, 0),
        )

    def variance_at(self, gain: float) -> float:
        """If the truth lies so far beyond the threshold. A rate's variance follows its mean."""
        analysis, rate = self.analysis, self.analysis.logged_value
        if not (analysis.outcome.rate and 0 < rate < 1):
            return self.variance
        lift = analysis.reward.sign * (gain - analysis.margin)
        return self.variance * max(1 + lift * (1 - 2 * rate) / (rate * (1 - rate)), 0.25)

    def with_canary(self, share: float, gain: float) -> Forecast:
        squares = self._squares_under_canary(share)
        ess = 1 / (1 + (1 - share) ** 2 * squares)
        return self.with_known_support(self.variance_at(gain) * squares, 1 / share - 1, ess)

    def with_known_support(self, variance: float, heaviest: float, ess: float) -> Forecast:
        """For logs that cover all that the candidate does, with weights that exceed 1 by `heaviest` or so."""
        analysis, rewards = self.analysis, self.analysis.rewards
        favoured = heaviest * self._steps / self.units
        mean = analysis.logged_value
        return Forecast(
            spread=np.sqrt([variance]),
            unseen=analysis.exposure.unseen(rewards, rewards.sign, rewards.mean, favoured) * self.units,
            independent=float(analysis.uncapped.independent[0]) / self.units,
            ess=ess,
            reward_ess=ess * mean**2 / (mean**2 + analysis.unit_spread**2 or 1),
        )

    def _squares_under_canary(self, share: float) -> float:
        """mean((w - 1)^2 / (1 - share + share w)) under production, plus what is unsupported over the share.

        The weights between two caps are taken at one value, which their first two moments give.
        """
        if not self.has_whole_weights:  # The two policies are then taken to share no slate.
            return 1 / share + 1 / (1 - share)
        weight, squares = self.analysis.capped.final_weight.value, self._squares
        masses, rises = np.diff(weight, prepend=1), np.diff(squares, prepend=0)
        # A unit of weight w adds w - 1 to the masses, and its square to the rises, in a piece for each cap below it.
        twice_excess = np.divide(rises, masses, out=np.zeros_like(rises), where=abs(masses) > 1e-12)
        slopes = (1 - 1 / (1 + share * twice_excess[1:] / 2) ** 2) / share
        below = squares[0] / (1 + share * max(twice_excess[0], -1))
        above, shown, moved = float(slopes @ masses[1:]), float(weight[-1] - weight[0]), float(1 - weight[0])
        # All that the candidate takes from some actions goes to others, whether or not the logs have shown them yet.
        if shown > max(moved, 0) or (shown > 0 and self._ess >= _PLENTY and not self.analysis.support_missing):
            return float(below + above * moved / shown)
        return float(below + above + (moved - shown) / share)
