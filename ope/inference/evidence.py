"""What the logs show of one candidate on one reward: its sums, read as each question needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from ope._base import Floats, Span
from ope.aggregates.logs import Observed
from ope.aggregates.paired import PairedSums
from ope.aggregates.summary import RewardSummary, geometric_sum
from ope.config.candidates import MOST_DRAWS
from ope.config.rewards import Reward
from ope.config.study import Study
from ope.config.sweep import CAP_GRID, Sweep
from ope.estimators.linearised import LinearisedTerms, Tangent
from ope.estimators.terms import UNCAPPED, EpisodeTerms, Terms, whole_if_close
from ope.inference.exposure import Exposure
from ope.inference.incumbent import LiftOverIncumbent
from ope.inference.interval import Value
from ope.inference.known_support import KnownSupport
from ope.inference.lift import Lift
from ope.inference.ranges import Rewards, end_of, scaled
from ope.inference.support import FULL_SUPPORT, Misstatement, mean_weight_range
from ope.weights import layout_of

# An estimated examination widens the lift's bounds so many times; simulations needed up to 1.25.
_ESTIMATED_EXAMINATION = 1.3
_ROUNDING = 0.01  # Probabilities that were rounded to three decimals make weights differ from 1 by less than this.


@dataclass(frozen=True, kw_only=True)
class Evidence:
    study: Study
    reward_name: str
    summary: RewardSummary
    observed: Observed  # the reward under production
    paired: PairedSums | None = None
    decisions: int  # rows, steps or positions
    tail: float  # the gate's one-sided level
    floor: float | None = None  # under production's probability of the candidate's actions, declared or proven
    canary: float | None = None  # the candidate's share of the traffic, which is then its floor
    misstated: Misstatement = Misstatement()  # noqa: RUF009 (it is frozen)
    smoothing_bias: float = 0
    incumbent: "Evidence | None" = None  # with `joint`, the policy to beat if that is not production
    joint: PairedSums | None = None
    whole_episodes: bool = False  # whether each episode is read as one row, and not step by step

    by_states = False  # whether state weights give the bounds; see `markov.py`

    @property
    def reward(self) -> Reward:
        return self.study.rewards[self.reward_name]

    def at(self, *caps: float) -> Terms:
        terms = self.terms_of(self.summary, self.study.sweep, caps, self.reward_range)
        return EpisodeTerms.of(terms, self.return_range) if self.whole_episodes else terms

    def terms_of(self, summary: RewardSummary, sweep: Sweep, caps: Sequence[float], reward_range: Span) -> Terms:
        """Of any summary of this reward, at some caps of the sweep that it was made with."""
        kind = LinearisedTerms if self.reward.companions else Terms
        return replace(kind.at(caps, summary, sweep, reward_range, self.study.logs), metric=self.reward.metric)

    @cached_property
    def uncapped(self) -> Terms:
        return self.at(UNCAPPED)

    @cached_property
    def capped(self) -> Terms:
        return self.at(*CAP_GRID, UNCAPPED)

    @property
    def logged_value(self) -> float:
        return float(self.uncapped.logged.value[0])

    @cached_property
    def _units(self) -> float:
        return float(self.summary.at([-1]).term("count")[-1, 0])

    @cached_property
    def _declared(self) -> Span:
        seen = self.observed.span
        low = min(0.0, seen.low)
        return Span(*(self.reward.known_range or (low, seen.high if seen.high > low else low + 1)))

    @property
    def _horizon(self) -> int:
        return max(self.summary.horizon, self.study.logs.horizon or 1)

    def _of_one_decision(self, span: Span) -> Span:
        """A sequence that has ended earns 0, and an episode may end sooner than any that was logged."""
        horizon, spans = self.summary.horizon, {key: each.span for key, each in self.observed.companions.items()}
        spans["reward"] = span
        if self.decisions < horizon * self._units or (self.study.logs.episode and self._horizon > 1):
            spans = {name: each + Span(0, 0) for name, each in spans.items()}
        return self.terms_of(self.summary, self.study.sweep, (*CAP_GRID, UNCAPPED), span).range_of_row(spans)

    @cached_property
    def reward_range(self) -> Span:
        # One reward for a whole slate leaves zeros on its other positions, which may lie outside its range.
        return self._of_one_decision(self._declared + self.observed.span if self.study.logs.shown else self._declared)

    @property
    def has_returns(self) -> bool:
        """Whether a unit is an episode, and its reward a plain sum over steps."""
        return self.observed.returns is not None and not self.reward.companions

    @cached_property
    def return_range(self) -> Span:
        """The least and the most that a whole unit can earn."""
        if self.reward.return_range:
            return Span(*self.reward.return_range)
        return scaled(self.reward_range, geometric_sum(self.study.logs.discount, self._horizon))

    @cached_property
    def within_seen_returns(self) -> Self:
        """The same logs, if no episode could earn less or more than those that they show."""
        seen = self.observed.returns
        assert seen
        rewards = self.study.rewards | {self.reward_name: replace(self.reward, return_range=(seen.low, seen.high))}
        return replace(self, study=replace(self.study, rewards=rewards))

    def _step_has_limit(self, side: int) -> bool:
        """A reward that is never seen below 0 is taken to stop there. Upwards there is no such natural limit."""
        return self.reward.known_range is not None or (side == 1 and self.observed.span.low >= 0)

    @property
    def horizon_is_known(self) -> bool:
        """Episodes that all have the same length are taken to be cut off there."""
        return bool(self.study.logs.horizon) or self.has_one_length

    @property
    def has_one_length(self) -> bool:
        """Whether all the episodes or slates are equally long."""
        return self.decisions == self.summary.horizon * self._units

    def _steps_have_no_end(self, side: int) -> bool:
        """Whether each step can take the return further to that side, and nothing says how many there may be."""
        return self.has_returns and side * end_of(self.reward_range, side) < 0 and not self.horizon_is_known

    def lacks_range(self, side: int) -> bool:
        return not (self._step_has_limit(side) or self.reward.return_range)

    def lacks_horizon(self, side: int) -> bool:
        return self._steps_have_no_end(side) and not self.reward.return_range

    @property
    def _is_never_negative(self) -> bool:
        return self._declared.low >= 0 and self.reward.metric.keeps_sign

    def within_possible(self, value: float) -> float:
        """The nearest value that a policy could have. A ratio's tangent may reach below 0, where the ratio cannot."""
        ends = self.return_range
        return float(np.clip(value, max(ends.low, 0 if self._is_never_negative else -np.inf), ends.high))

    @cached_property
    def _steps(self) -> float:
        """The discounted number of decisions in a unit. How long a unit lasts may be up to the policy."""
        padded = layout_of(self.study.logs).open_ended or self.reward.companions
        return self.uncapped.length if padded else self.decisions / self._units

    @cached_property
    def slope(self) -> float:
        """How far the metric moves when each unit earns 1 more. For a ratio, 1 over a unit's mean denominator."""
        return Tangent.of(self.reward.metric, self.observed.means).slopes["reward"]

    @cached_property
    def rewards(self) -> Rewards:
        observed = self.observed
        variance = max(observed.squares / observed.units - (observed.total / observed.units) ** 2, 0)
        varies = observed.span.low < observed.span.high
        sustained, seen = self.reward_range, self._of_one_decision(observed.span)
        if self.has_returns and observed.returns:
            varies = observed.returns.low < observed.returns.high
            sustained, seen = (scaled(each, 1 / self._steps) for each in (self.return_range, observed.returns))
        return Rewards(
            possible=self.uncapped.reward_range,
            sustained=sustained,
            seen=seen if varies else sustained,
            mean=self.logged_value / self._steps,
            spread=float(np.sqrt(variance) * abs(self.slope) / self._steps) if varies else 0,
            sign=self.reward.sign,
            best_is_plausible=bool(self.reward.return_range),
        )

    @property
    def unit_spread(self) -> float:
        """The standard deviation of one unit's return, as if there were no users."""
        if self.uncapped.tally.grouped:
            return self.rewards.spread * self._steps
        return float(self.uncapped.logged.stderr[0] * np.sqrt(self.users))

    @cached_property
    def shares(self) -> Floats:
        """The share of all weight that each of the largest weights holds."""
        tally = self.uncapped.tally
        log_total = np.log(tally.term("final_weight")[0, 0]) + tally.scale("final_weight")[0]
        return np.asarray(np.exp(self.summary.tails.log_largest - log_total))

    @property
    def largest_share(self) -> float:
        return float(self.shares[0]) if len(self.shares) else float("nan")

    @cached_property
    def exposure(self) -> Exposure:
        # An episode that the logs missed may be the one that never ends. A slate is as long as the others.
        lasts = 1.0 if self.has_returns else min(self.decisions / self._units / self.uncapped.length, 1)
        return Exposure(summary=self.summary, capped=self.capped, uncapped=self.uncapped, lasts=lasts)

    @property
    def users(self) -> float:
        return self.exposure.users

    @cached_property
    def _possible_weight(self) -> float:
        """The largest that a floor leaves room for. A sequence leaves the weights that were seen in one step."""
        if not self.floor:
            return np.inf
        if self.summary.horizon == 1 or self.canary:
            return max(1 / self.floor, self.exposure.largest_weight)
        clipping = np.compress(self.summary.clipped[:-1] > 0, self.study.sweep.tallied)
        return float(max(self.exposure.largest_weight, clipping.max(initial=1)) / self.floor)

    @cached_property
    def known(self) -> KnownSupport | None:
        """Present if both policies are known or production has a floor, and the logs do not say otherwise."""
        sums = self.paired
        if not sums or sums.count != self._units or not (sums.exact or self.floor):
            return None
        known = KnownSupport(sums, self.uncapped, self._steps)
        return None if known.contradicted else known

    @cached_property
    def unsupported(self) -> float | None:
        """The candidate's probability on actions that production could not take, where that is known."""
        if self.paired and self.paired.exact and self.paired.count == self._units:
            return self.paired.unsupported / float(self.summary.at([-1]).term("sample_weight")[-1, 0])
        return 0.0 if self.known else None

    @cached_property
    def unsupported_by_draws(self) -> dict[int, float]:
        """If production is sampled, `unsupported` as it would be with its draws, twice those, and so on to the most."""
        pools, production = self.paired and self.paired.outside_pool, self.study.production
        if not (pools and production and self.unsupported is not None):
            return {}
        draws = self.study.draws(production)
        shares = pools.shares_left((MOST_DRAWS // draws).bit_length() - 1)
        return {draws << doublings: self.unsupported * float(share) for doublings, share in enumerate(shares)}

    @cached_property
    def support_missing(self) -> bool:
        """Known, or shown by a mean weight that is below 1 by more than chance explains."""
        if self.unsupported is not None:
            # What more draws would find is only rare, as a clipped weight is.
            return min(self.unsupported_by_draws.values(), default=self.unsupported) > 1 - FULL_SUPPORT
        heavy = (self._possible_weight - 1) / self.users if self.floor else 0
        return mean_weight_range(self.uncapped, heavy=heavy)[1] < FULL_SUPPORT

    @property
    def _may_get_stuck(self) -> bool:
        return self.has_returns and self._horizon > 1

    def _heaviest_missed(self, side: int) -> float:
        """With known support, the weight of the heaviest unit that the logs may have missed.

        Harm can hide on a path that only the candidate follows to its end. Weights grow step by step along it, so the
        first that the logs lack is at most one step's ratio above the largest that they show.
        """
        sums = self.known and self.known.sums
        if not (sums and sums.exact):
            return self._possible_weight
        may_hide_harm = self._may_get_stuck and side in self.reward.guarded_sides
        return sums.largest_weight * (max(sums.largest_ratio, 1) if may_hide_harm else 1)

    def _favoured(self, known: KnownSupport, side: int) -> Floats:
        typical = known.favoured(self.exposure.moved) * self.exposure.lasts
        # Complete support prices all unseen weight as lost, so no heavier unit need be allowed for.
        return np.maximum(typical, 0 if known.is_complete else self.exposure.at_weight(self._heaviest_missed(side)))

    @property
    def acts_as_production(self) -> bool:
        """Whether rounding in logged probabilities could explain all that the weights differ from 1."""
        return self.exposure.weight_spread < (1e-6 if self.known and self.known.sums.exact else _ROUNDING)

    @cached_property
    def _bias(self) -> float:
        """An error in the weights moves the lift by at most its size times the rewards' distance from their mean.

        Rounding takes no account of rewards, so the usual distance will do for it. Any other error gets the greatest.
        """
        if self.acts_as_production:
            return self.exposure.weight_spread * self.rewards.spread * self._steps
        if not self.misstated.size:
            return self.smoothing_bias
        low, high, mean = self.reward_range.low, self.reward_range.high, self.logged_value / self.uncapped.length
        distance = min(2 * (mean - low) * (high - mean) / (high - low), self.rewards.user_gap)
        if self.misstated.beyond_rounding:
            distance = max(high - mean, mean - low)
        return self.smoothing_bias + self.misstated.size * distance * self.uncapped.length

    @property
    def ess(self) -> float:
        return float(self.uncapped.ess[0])

    @property
    def mean_weight(self) -> float:
        return float(self.uncapped.final_weight.value[0])

    @cached_property
    def ess_by_step(self) -> list[float]:
        steps = self.summary.steps
        by_step = steps and len(steps.log_squares) == self.summary.horizon  # Positions that are pooled have none.
        return whole_if_close(steps.ess[-1]).tolist() if steps and by_step else []

    def step_that_runs_out(self, least: float) -> int | None:
        """The first step, counted from 1, at which an episode's sample falls from plenty to under `least`."""
        by_step = self.ess_by_step if self.study.logs.episode else []
        step = next((step for step, ess in enumerate(by_step, 1) if ess < least), None)
        return step if step and step > 2 else None

    @cached_property
    def _readings(self) -> list["Evidence"]:
        """Episodes can be read step by step, which suits dense rewards, or whole, which suits a reward at the end."""
        if not self._may_get_stuck:
            return [self]
        whole = replace(self, whole_episodes=True)
        sides = self.reward.guarded_sides
        steps_have_limits = all(self._step_has_limit(side) and not self._steps_have_no_end(side) for side in sides)
        return [self, whole] if steps_have_limits or not self.reward.return_range else [whole]

    @cached_property
    def _reading(self) -> "Evidence":
        """Taking whichever came out best would add their errors, so the choice goes by the width of the bounds."""
        first, *others = self._readings
        alpha = self.study.gate.alpha  # All of it, so that the choice does not depend on who else shares it.
        # The widths are often equal, and then rounding, which follows the order of the rows, must not choose.
        narrower = (other for other in others if other._lift.width(alpha) < first._lift.width(alpha) * (1 - 1e-9))
        return next(narrower, first)

    @property
    def lift(self) -> Lift:
        return self._reading._lift

    @property
    def value(self) -> Value:
        return self._reading._value

    @cached_property
    def estimate(self) -> float:
        """Of the candidate's value, with lost probability earning production's mean."""
        lift = self._reading._lift_over_production
        value = self.logged_value + lift.estimate if lift.known else self.value.estimate
        lower, upper = sorted(self.value.limit(side) for side in (1, -1))
        return self.within_possible(float(np.clip(value, lower, upper)))

    @cached_property
    def _lift(self) -> Lift:
        own = self._lift_over_production
        if not (self.incumbent and self.joint):
            return own
        incumbent = self.incumbent if not self.whole_episodes else replace(self.incumbent, whole_episodes=True)
        other = incumbent._lift_over_production
        shared: dict[str, Any] = {field.name: getattr(own, field.name) for field in fields(own)}
        shared["bias"] += other.bias
        return LiftOverIncumbent(**shared, incumbent=other, joint=self.joint, steps=self._steps)

    @property
    def acts_as_the_policy_to_beat(self) -> bool:
        return self.lift.distance < 1e-9 if isinstance(self.lift, LiftOverIncumbent) else self.acts_as_production

    @cached_property
    def _lift_over_production(self) -> Lift:
        estimated = layout_of(self.study.logs).examined and not self.study.logs.examination
        return Lift(
            capped=self.capped,
            uncapped=self.uncapped,
            rewards=self.rewards,
            exposure=self.exposure,
            known=self.known,
            favoured={side: self._favoured(self.known, side) for side in (1, -1)} if self.known else {},
            support_missing=self.support_missing,
            tail=float(ndtr(ndtri(self.tail) * _ESTIMATED_EXAMINATION)) if estimated else self.tail,
            bias=self._bias,
            has_margin=bool(self.reward.allowed_loss(self.logged_value)),
        )

    @cached_property
    def _value(self) -> Value:
        return Value(
            capped=self.capped,
            rewards=self.rewards,
            exposure=self.exposure,
            known=self.known,
            heaviest_missed={side: self._heaviest_missed(side) for side in (1, -1)},
            may_get_stuck=self._may_get_stuck,
        )
