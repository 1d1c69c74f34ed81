"""Bounds from state weights, which take the place of the episodes' own weights when the state is declared Markov.

They have the same allowances as any other bound, for lost probability and for units that the logs missed, and one
more for states that were seldom seen. docs/reference/estimators.md has the equations.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.aggregates.transitions import Transitions, aliases_of
from ope.estimators.linearised import Tangent
from ope.estimators.state_weights import Jackknife, StateWeights
from ope.estimators.terms import whole_if_close
from ope.inference.analysis import RewardAnalysis
from ope.inference.bounds import Statistic
from ope.inference.interval import ALPHA
from ope.inference.known_support import KnownSupport
from ope.inference.lift import SINGLE_PRECISION
from ope.inference.ranges import end_of, scaled
from ope.inference.support import CONTRADICTION, FULL_SUPPORT, SUSPICION


@dataclass(frozen=True)
class Allowed:
    """A policy's value, or a difference of two, with what its lower (side 1) and upper (-1) bounds allow for."""

    estimate: Jackknife
    lost: Mapping[int, Jackknife] = field(default_factory=dict)  # by side: how far lost probability may move it
    unseen: Mapping[int, float] = field(default_factory=dict)  # by side: how far one missed episode may
    thin: float = 0  # how far states that were seldom seen may, either way

    def __sub__(self, other: "Allowed") -> "Allowed":
        nothing = self.estimate - self.estimate
        return Allowed(
            self.estimate - other.estimate,
            {side: self.lost.get(side, nothing) + other.lost.get(-side, nothing) for side in (1, -1)},
            {side: max(self.unseen.get(side, 0), other.unseen.get(-side, 0)) for side in (1, -1)},
            self.thin + other.thin,
        )

    @property
    def charge(self) -> float:
        """For the bias that comes from having few visits to a state."""
        return self.thin + abs(self.estimate.bias)

    def tests(self, side: int, users: float) -> list[Statistic]:
        """With lost probability priced, and without: where it is only estimated, it may come out below 0."""
        plain = Jackknife(side * self.estimate.figures)
        return [
            Statistic(
                mean=np.array([each.value - self.charge]),
                stderr=np.array([each.stderr]),
                units=min(each.groups, users),
                unseen=self.unseen[side],
                luck=-self.charge,  # More logs take it away.
            )
            for each in (plain - self.lost[side] if side in self.lost else plain, plain)
        ]

    def bound(self, side: int, users: float, tail: float, growth: float = 1) -> float:
        return side * min(float(test.lower(tail, growth)[0]) for test in self.tests(side, users))


@dataclass(frozen=True, kw_only=True)
class StateLift:
    """Answers what the gate asks of a `Lift`."""

    gap: Allowed
    at_worst: Mapping[int, Allowed]  # by side: the gap if the candidate earned the extreme return every time
    sign: int  # of the reward
    users: float
    tail: float
    bias: float  # the most that smoothing, or an error that has been shown, can add
    rounding: float

    modelled = False

    @property
    def estimate(self) -> float:
        return self.gap.estimate.value

    def bound(self, side: int, growth: float = 1, tail: float | None = None) -> float:
        gaps = (self.gap, self.at_worst[side])
        bound = max(side * gap.bound(side, self.users, tail or self.tail, growth) for gap in gaps) - self.bias
        return 0.0 if abs(bound) < self.rounding else side * bound

    @property
    def gain_test(self) -> Statistic:
        return self.gap.tests(self.sign, self.users)[0]

    def detectable(self, power: float = 0.8) -> float:
        test = self.gain_test
        return float((test.reach(self.tail) + ndtri(power) * test.stderr)[0] + self.gap.charge)


@dataclass(frozen=True)
class StateValue:
    """Answers what the gate and the result ask of a `Value`."""

    analysis: "MarkovAnalysis"

    @cached_property
    def _estimate(self) -> Jackknife:
        """The logged value plus the lift, so that the three figures agree."""
        figures = self.analysis.figures
        return figures.logged + figures.candidate - figures.production

    @property
    def estimate(self) -> float:
        return self._estimate.value

    def _allowed(self, cautious_side: int | None) -> Allowed:
        allowed = self.analysis.allowed(cautious_side, of_value=True)
        return replace(allowed, estimate=self._estimate, thin=allowed.thin + self.analysis.misfit)

    def limit(self, side: int) -> float:
        return self._allowed(self.analysis.reward.sign).bound(side, self.analysis.users, ALPHA / 2)

    def bound(self, side: int) -> float:
        """The limit that assumes nothing about support."""
        lost = {side: self.analysis.cost_of(self.analysis.states.shortfall, side)}
        return replace(self._allowed(side), lost=lost).bound(side, self.analysis.users, ALPHA / 2)

    def test(self, side: int, cautious: bool) -> Statistic:
        tests = self._allowed(side if cautious else None).tests(side, self.analysis.users)
        return min(tests, key=lambda test: float(test.lower(self.analysis.tail)[0]))

    def end(self, side: int) -> float:
        return end_of(self.analysis.return_range, side)


@dataclass(frozen=True)
class Figures:
    """One reward's metric."""

    candidate: Jackknife  # under the candidate's chain
    production: Jackknife  # under production's
    logged: Jackknife


@dataclass(frozen=True, kw_only=True)
class MarkovAnalysis(RewardAnalysis):
    """A candidate on one reward, judged by state weights. Whatever is not replaced here still concerns whole paths."""

    states: StateWeights
    by_paths: RewardAnalysis
    incumbent: "MarkovAnalysis | None" = None  # on the same rows

    by_states = True

    @classmethod
    def of(cls, by_paths: RewardAnalysis, states: StateWeights) -> "MarkovAnalysis":
        given = {each.name: getattr(by_paths, each.name) for each in fields(by_paths)}
        return cls(**given, states=states, by_paths=by_paths)

    # The estimates

    @cached_property
    def _aliases(self) -> Mapping[str, str]:
        return aliases_of(self.study, self.reward_name)

    def _figures_of(self, states: StateWeights) -> Figures:
        return Figures(
            *(
                Jackknife(self.reward.metric.value(**{key: total(alias) for key, alias in self._aliases.items()}))
                for total in (states.candidate.total, states.production.total, states.logged_total)
            )
        )

    @cached_property
    def figures(self) -> Figures:
        return self._figures_of(self.states)

    @cached_property
    def misfit(self) -> float:
        """How far production's chain is shown to be from what production earned, which the bounds then allow for.

        The lift is taken against that chain, which shares most of its noise with the candidate's. But a production
        that changed within the window, or that remembers the past, may earn something else.
        """
        gap = self.figures.production - self.figures.logged
        is_shown = abs(gap.value) > self._chance(gap, SUSPICION / 2)
        return abs(gap.value) if is_shown and not self.acts_as_production else 0.0

    def _chance(self, figure: Jackknife, level: float) -> float:
        """How far from 0 the figure may lie by chance."""
        quantile = -stdtrit(max(min(figure.groups, self.users) - 1, 1), level)
        return float(quantile * figure.stderr)

    @cached_property
    def _slopes(self) -> dict[str, float]:
        """By column: what turns a metric of several totals into one plain reward."""
        means = {key: float(self.states.candidate.total(alias)[0]) for key, alias in self._aliases.items()}
        return {self._aliases[key]: slope for key, slope in Tangent.of(self.reward.metric, means).slopes.items()}

    @cached_property
    def _state_values(self) -> Floats:
        """[state]: what the candidate earns of that plain reward from there on."""
        return np.asarray(sum(slope * self.states.candidate.values(alias) for alias, slope in self._slopes.items()))

    @cached_property
    def estimate(self) -> float:
        return self.within_possible(self.value.estimate)

    @cached_property
    def reference_value(self) -> float:
        return self.incumbent.estimate if self.incumbent else self.logged_value

    @property
    def ess(self) -> float:
        return float(whole_if_close(np.asarray(self.states.ess_fraction * self._units)))

    @property
    def mean_weight(self) -> float:
        return self.states.mean_weight

    def step_that_runs_out(self, least: float) -> None:
        return None

    # The assumption

    @cached_property
    def clues(self) -> dict[str, float]:
        """How well each clue from the past predicts what follows a state, as a multiple of what chance explains."""
        covariances = self.states.predicted_by_the_past(self._slopes, self._state_values)
        level = CONTRADICTION / 2 / len(covariances) / sum(map(self.study.has_a_say, self.study.rewards))
        rounding = SINGLE_PRECISION * (np.abs(self._state_values).max() + self.unit_spread)
        return {
            clue: float(np.nan_to_num(abs(each.value - each.bias) / (self._chance(each, level) + rounding)))
            for clue, each in covariances.items()
        }

    @property
    def looks_markov(self) -> bool:
        return max(self.clues.values()) <= 1

    # Support

    @property
    def _knows_lost(self) -> bool:
        return bool(self.paired and self.paired.exact and self.paired.count == self._units)

    @cached_property
    def _falls_short(self) -> bool:
        """Whether the ratios sum to less than known losses, rounding and chance can explain."""
        short = self.states.shortfall - self.states.lost * self._knows_lost - (1 - FULL_SUPPORT)
        total = Jackknife(np.vecdot(self.states.candidate.visits, short))
        level = CONTRADICTION if self._knows_lost or self.floor else SUSPICION
        return total.value - total.bias > self._chance(total, level)

    @cached_property
    def known(self) -> KnownSupport | None:
        """Whole paths' weights fall short for a distant candidate, so only single steps' can contradict it."""
        if not (self.paired and (self._knows_lost or self.floor)) or self._falls_short:
            return None
        return KnownSupport(self.paired, self.uncapped, self._steps)

    @cached_property
    def support_missing(self) -> bool:
        return self.by_paths.support_missing if self._knows_lost else self._falls_short

    def cost_of(self, lost: Floats, side: int) -> Jackknife:
        """If so much of each state's probability earned the least (side 1) or the most that an episode's rest can."""
        values, possible = self._state_values, self.return_range + Span(0, 0)
        if self.reward.companions:
            values, possible = values + self.figures.candidate.value, self.return_range
        at_stake = side * (values - end_of(possible, side))
        return Jackknife(np.vecdot(self.states.candidate.visits, lost * at_stake.clip(0)))

    # The bounds

    def _lost(self, side: int, cautious: bool) -> Jackknife:
        """With unknown support, a cautious bound counts a shortfall even where it may be noise."""
        if self.known:
            return self.cost_of(self.states.lost * self._knows_lost, side)
        return self.cost_of(self.states.shortfall * (cautious or self._falls_short), side)

    @cached_property
    def _excess(self) -> float:
        """How much more than other steps a missed one may count. Only both policies together rule out heavier ones."""
        heaviest = 1 / self.floor if self.floor else self.states.logs.largest_ratio
        return max(self.states.typical_excess, 0 if self._knows_lost or self.acts_as_production else heaviest - 1)

    def _unseen(self, side: int, cautious: bool, excess: float) -> float:
        """The missed episode is favoured and ends badly, or avoided and ends well, or is a user unlike the others."""
        seen = scaled(self.rewards.seen, self._steps)
        values = self.figures.candidate.value, self.logged_value
        bad, good = end_of(self.return_range if cautious else seen, side), end_of(seen, -side)
        favoured = excess * max(side * (value - bad) for value in values)
        avoided = min(excess, 1) * max(side * (good - value) for value in values)
        user = min(excess, 1) * self.rewards.user_gap * self._steps / self.users
        return max(favoured / self._units, avoided / self._units, user)

    def allowed(self, cautious_side: int | None, of_value: bool = False) -> Allowed:
        """The candidate's value. A missed episode moves a lift only as far as it is favoured, but a value always."""
        excess = max(self._excess, 1) if of_value else self._excess
        return Allowed(
            self.figures.candidate,
            {side: self._lost(side, side == cautious_side) for side in (1, -1)},
            {side: self._unseen(side, side == cautious_side, excess) for side in (1, -1)},
            self.states.thin_changes * self.unit_spread,
        )

    @cached_property
    def lift(self) -> StateLift:  # type: ignore[override]
        sign, incumbent = self.reward.sign, self.incumbent
        other = incumbent.allowed(-sign) if incumbent else Allowed(self.figures.production)
        extremes = {side: np.full_like(other.estimate.figures, end_of(self.return_range, side)) for side in (1, -1)}
        return StateLift(
            gap=self.allowed(sign) - other,
            at_worst={side: Allowed(Jackknife(extreme)) - other for side, extreme in extremes.items()},
            sign=sign,
            users=self.users,
            tail=self.tail,
            bias=self._bias + (incumbent._bias if incumbent else self.misfit),
            rounding=SINGLE_PRECISION * self.unit_spread,
        )

    @cached_property
    def value(self) -> StateValue:  # type: ignore[override]
        return StateValue(self)

    @property
    def acts_as_the_policy_to_beat(self) -> bool:
        return not self.lift.gap.estimate.figures.any() if self.incumbent else self.acts_as_production

    def less(self, other: "MarkovAnalysis", tail: float) -> tuple[float, float, float]:
        """Its value less another candidate's on the same rows, and bounds that each err with probability `tail`."""
        gap, widest = self.allowed(self.reward.sign) - other.allowed(-self.reward.sign), self.return_range
        bounds = np.array([gap.bound(side, self.users, tail) for side in (1, -1)])
        lower, upper = bounds.clip(widest.low - widest.high, widest.high - widest.low).tolist()
        return gap.estimate.value, lower, upper

    # Day by day

    def lift_by_day(self, days: Sequence[Transitions], incumbents_days: Sequence[Transitions]) -> Mean:
        def lift() -> Jackknife:
            own = self._figures_without_each(days)
            other = self.incumbent._figures_without_each(incumbents_days).candidate if self.incumbent else None
            return own.candidate - (other or own.production)

        return _by_day(self.lift.gap.estimate, lift, days)

    def value_by_day(self, days: Sequence[Transitions]) -> Mean:
        return _by_day(self.figures.candidate, lambda: self._figures_without_each(days).candidate, days)

    def _figures_without_each(self, days: Sequence[Transitions]) -> Figures:
        return self._figures_of(self.states.regrouped(days))


def _by_day(whole: Jackknife, without_each_day: Callable[[], Jackknife], days: Sequence[Transitions]) -> Mean:
    """A day is too thin for a chain of its own, so its figure is read from how the window's moves without the day."""
    episodes = np.array([day.by_state["starts"].sum() for day in days])
    times = episodes.sum() / episodes
    without = without_each_day().figures[1:] if len(days) > 1 else whole.value
    return Mean(whole.value + (times - 1) * (whole.value - without), whole.stderr * np.sqrt(times)[:, None])
