"""Terms for a candidate whose lost probability is known, so that only that part need be priced at an extreme."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ope._base import Floats
from ope.aggregates.paired import CAPS, PairedSums, SampleMean
from ope.estimators.linearised import LinearisedTerms, Tangent
from ope.estimators.terms import EpisodeTerms, Terms
from ope.inference.support import CONTRADICTION, SUSPICION

_TOO_GOOD = 0.02  # A model that leaves less than this share of the variance has probably seen the reward.


@dataclass(frozen=True)
class KnownSupport:
    """Each term is a row of coefficients on the sums' own. Prices and baselines are rewards for one decision."""

    sums: PairedSums
    uncapped: Terms
    steps: float  # the discounted number of decisions in a unit
    estimated: bool = False  # whether support is unknown after all, so that 1 - w stands in for `lost`

    @property
    def is_complete(self) -> bool:
        """Whether every weight that the logs have not shown is counted as lost. Products of ratios are not."""
        return self.sums.exact and (self.uncapped.horizon == 1 or self.uncapped.marginal)

    @property
    def _whole_episodes(self) -> bool:
        return isinstance(self.uncapped, EpisodeTerms)

    def _over_steps(self, name: str) -> Floats:
        """An episode's sum over steps is kept as its last step's value, and the other steps' differences from that."""
        last = self.uncapped.length * self.sums.term(f"final_{name}")
        return last if self._whole_episodes else last + self.sums.term(name)

    @cached_property
    def excess(self) -> Floats:
        """w - 1"""
        return self._over_steps("excess")

    @cached_property
    def lost(self) -> Floats:
        return -self.excess if self.estimated else self._over_steps("lost")

    @cached_property
    def _forgone(self) -> Floats:
        return self._over_steps("forgone") * (not self.estimated)

    @cached_property
    def _balance(self) -> Floats:
        """w + lost - forgone - 1, whose mean is 0."""
        return self.excess + self.lost - self._forgone

    def _weighted(self, name: str) -> Floats:
        return self.sums.term(name) + self.sums.term(f"{name}_gain")

    @cached_property
    def _weight(self) -> Floats:
        return self.sums.term("sample_weight") + self.excess / self.steps

    @cached_property
    def _tangents(self) -> list[Tangent]:
        """At each cap's own means, so that a heavy row does not reach the caps that clip it. They are scaled to the
        weight that the logs show, or to 1 if that is less."""
        metric, sample = self.uncapped.metric, self.sums.sample
        weight = sample(self._weight).mean
        scale = min(weight[-1], 1) / weight
        means = {name: sample(self._weighted(name)).mean * scale for name in ("reward", *metric.companions)}
        return [Tangent.of(metric, {name: means[name][cap] for name in means}) for cap in range(len(weight))]

    @cached_property
    def _returns(self) -> tuple[Floats, Floats]:
        """r and (w - 1) r. Those of several totals are of the plain reward that has the same values and errors."""
        term = self.sums.term
        if not isinstance(self.uncapped, LinearisedTerms):
            return term("reward"), term("return_gain" if self._whole_episodes else "reward_gain")

        def line(tangent: Tangent, weight: Floats, column: Callable[[str], Floats]) -> Floats:
            return tangent.value * weight + sum(slope * column(name) for name, slope in tangent.slopes.items())

        plain = line(self.uncapped.logged_tangent, term("sample_weight"), term)
        return plain, np.array([line(tangent, self._weight, self._weighted) for tangent in self._tangents]) - plain

    def lift(self, price: float, baseline: float | None, forgone_price: float | None = None) -> SampleMean:
        """(w - 1)(r - b) - lost (b - price), whose mean does not depend on b. With no baseline, b is the model's."""
        return self.sums.sample(self.term(price, baseline, forgone_price))

    def value(self, price: float, baseline: float, forgone_price: float | None = None) -> SampleMean:
        logged = self._returns[0] + self.sums.shift * self.sums.term("sample_weight")
        return self.sums.sample(self.term(price, baseline, forgone_price) + logged)

    def term(self, price: float, baseline: float | None, forgone_price: float | None) -> Floats:
        """The coefficients of the lift."""
        shift = self.sums.shift
        forgone_price = price if forgone_price is None else forgone_price
        unseen = (price - shift) * self.lost - (forgone_price - shift) * self._forgone
        return self._returns[1] + unseen - self._control(baseline)

    def _control(self, baseline: float | None) -> Floats:
        """b (w + lost - 1), whose mean is 0."""
        if baseline is None:
            return self.sums.term("baseline_gain")
        return (baseline - self.sums.shift) * self._balance

    def null_stderr(self, modelled: bool, against: "KnownSupport | None" = None) -> Floats:
        """The lift's error if weights and rewards were unrelated. It stays right when heavy rows drew no rare event.

        With users, it is their sums of weights that vary as a whole if actions are drawn afresh, and their sums of
        rewards if each keeps one action. The other pairing would count their dependence twice.
        """
        scale = np.ones(1)
        if isinstance(self.uncapped, LinearisedTerms):  # A larger denominator shrinks each unit's share of a ratio.
            slopes = [tangent.slopes["reward"] for tangent in self._tangents]
            scale = np.divide(slopes, self.uncapped.logged_tangent.slopes["reward"])
        gap, undrawn = self.excess, self._undrawn
        if against:
            gap, undrawn = gap - against.excess, undrawn + against._undrawn
        excess = self.sums.sample(scale[:, None] * gap / self.steps)
        residual = self.sums.sample(self._returns[0] - (self.sums.term("baseline") if modelled else 0))
        error = np.minimum(excess.stderr * np.sqrt(residual.variance), residual.stderr * np.sqrt(excess.variance))
        return np.asarray(np.sqrt(error**2 + undrawn * residual.variance / self.sums.count))

    @cached_property
    def _undrawn(self) -> Floats:
        """What mean((w - 1)^2) lacks because heavy rows happened to be few: the weight that is short, times theirs."""
        short = np.maximum(-self.sums.sample(self._balance).mean, 0) / self.steps
        caps = CAPS[: len(short)]
        return short * np.minimum(caps, max([self.sums.largest_ratio, *caps[:-1]])) if self.is_complete else 0 * short

    def favoured(self, moved: float) -> Floats:
        """The exposure to a typical unit that the candidate moves: mean((w - 1)^2) / mean(|w - 1|), over the units."""
        excess = self.sums.sample(self.excess)
        size = 2 * moved + excess.mean
        return np.where(size > 1e-12, (excess.stderr**2 + excess.mean**2 / self.sums.count) / size, 0)

    @cached_property
    def contradicted(self) -> bool:
        """Whether the weights fall short of what they should sum to, as when heavy ones have yet to be drawn."""
        balance = self.sums.sample(self._balance)
        level = CONTRADICTION if self.is_complete else SUSPICION
        missed = -np.log(level) * self.steps / self.sums.count
        return not balance.mean[-1] - ndtri(level) * balance.stderr[-1] + missed >= 0

    @cached_property
    def model_is_sound(self) -> bool:
        """Whether a model's values behave as if they were fixed before the action was drawn and the reward seen."""
        if "baseline" not in self.sums.names or self._whole_episodes:
            return False
        mean = self.uncapped.logged.value[0] / self.steps
        change = self.sums.sample(self._control(None) - self._control(mean))
        plain, residual = (self.sums.sample(self._returns[0] - k * self.sums.term("baseline")) for k in (0, 1))
        unbiased = abs(change.mean[-1]) <= -ndtri(CONTRADICTION) * change.stderr[-1]
        return bool(unbiased and residual.variance[-1] >= _TOO_GOOD * plain.variance[-1])
