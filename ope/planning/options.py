"""Each way to log one candidate, with the rows that it would take and the reward that it would cost."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isfinite, prod, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from ope.data.profile import EVALUATED
from ope.gate.outlook import Outlook
from ope.inference.analysis import RewardAnalysis
from ope.inference.forecast import Forecast, Forecaster, fewest_units
from ope.planning.plan import Kind, Option

_THIN = 0.05  # With an effective size under this share, weight that is yet to be seen is taken as missing.
_FEW_ACTIONS = 100  # More than this, and than production is seen to take on a row, are a catalogue.


@dataclass(frozen=True)
class Options:
    outlook: Outlook
    lift: float  # worth finding, as a gain
    window_days: int | None
    actions: int | None = None  # that exploration would choose among

    def rows(self, units: float) -> int | None:
        """As the logs count them: an episode has several."""
        evaluated = self.outlook.window.summary(self.outlook.name).profile.counts[EVALUATED]
        return ceil(units * evaluated / self.outlook.present_units) if isfinite(units) else None

    def today(self) -> Option:
        return self._option("today", 0.0, self.outlook.units(self.outlook.today), (0.0, 0.0))

    def canary(self, share: float) -> Option:
        config = f"canary = {share:g}"
        if self.outlook.window.study.candidates[self.outlook.name].family:
            config += " on a candidate with that one setting"
        if not self.outlook.forecasters[0].has_whole_weights:
            config += ' beside logs.weighting = "whole"'
        return self._option("canary", share, self.outlook.with_canary(share), self._candidates_loss, config)

    def ab_test(self) -> Option:
        """Two equal arms, and one t-test on each reward. Users are split, so what they have in common counts."""
        outlook, level = self.outlook, -ndtri(self.outlook.analysis.study.gate.alpha)
        spreads = [2 * each.analysis.uncapped.logged.stderr[0] * sqrt(each.units) for each in outlook.forecasters]
        effects = [gain / spread for gain, spread in zip(outlook.gains, spreads, strict=True)]
        units = fewest_units(lambda units: prod(ndtr(effect * sqrt(units) - level) for effect in effects))
        return replace(self._option("ab_test", 0.5, units, self._candidates_loss), fits_window=None)

    def explore(self, rate: float) -> Option | None:
        """None unless it is known how many actions there are. The policy to beat is then production as it explores."""
        sums = self.outlook.window.summary(self.outlook.name).extras.by_propensity
        if not sums or not (actions := self._actions(sums.supported_actions)):
            return None
        analysis, floor = self.outlook.analysis, rate / actions
        squares = sums.squares_under(rate, actions, self._unsupported)
        rewards = zip(self.outlook.forecasters, self.outlook.gains, strict=True)
        units = self.outlook.units([_explored(each, gain, squares, floor) for each, gain in rewards])
        new = max(1 - sums.supported_actions / actions, 0) if self._unsupported else 0
        mean, worst = analysis.logged_value, analysis.rewards.extreme(analysis.reward.sign)
        loss = (1 - new) * analysis.reward.sign * (mean - sums.uniform_value * analysis.slope)
        config = f"exploration_floor = {floor:.4g}"
        if _is_exact(analysis):
            config = f"its probabilities of all {actions:.0f} actions" if new else f"epsilon = {rate:g}"
            config += " under [production]"
        return self._option("explore", rate, units, (loss, max(loss, 0) + new * abs(mean - worst)), config)

    @cached_property
    def _unsupported(self) -> float:
        analysis = self.outlook.analysis
        if analysis.unsupported is not None:
            return analysis.unsupported
        is_missing = analysis.support_missing or analysis.uncapped.ess[0] < _THIN * analysis.uncapped.count[0]
        return max(1 - float(analysis.uncapped.weight.value[0]), 0) if is_missing else 0.0

    def _actions(self, taken: float) -> int | None:
        """How many exploration would choose among, where production is seen to take so many on a row."""
        audit = self.outlook.window.whole.logged.audit
        if self.actions:
            return self.actions
        if audit and len(audit.actions) <= max(_FEW_ACTIONS, 2 * taken):
            return max(len(audit.actions), round(taken) if self._unsupported else 0)
        return None if self.outlook.analysis.support_missing else round(taken)

    @cached_property
    def _candidates_loss(self) -> tuple[float, float]:
        """On a unit that follows it: as expected, and at worst.

        The estimate is shrunk as if true lifts were about as large as the one worth finding, so luck counts little.
        """
        analysis = self.outlook.analysis
        sign, noise = analysis.reward.sign, self.outlook.today[0].spread[-1] ** 2 / self.outlook.present_units
        trust = self.lift**2 / (self.lift**2 + noise) if self.lift else 0.0
        expected = -sign * float(np.nan_to_num(analysis.lift.estimate)) * trust
        return expected, max(-sign * analysis.lift.bound(sign), expected, 0.0)

    def _option(self, kind: Kind, share: float, units: float, loss: tuple[float, float], config: str = "") -> Option:
        """`loss` is that of a unit which does not follow production: as expected, and at worst."""
        days, logged = self.outlook.days(units), self.outlook.analysis.logged_value
        cost, worst = (each * share * units / self.outlook.analysis.slope + 0.0 for each in loss)
        return Option(
            kind=kind,
            share=share,
            rows=self.rows(units),
            days=days,
            fits_window=days <= self.window_days if days and self.window_days else None,
            cost=cost,
            worst_cost=worst,
            cost_share=share * loss[0] / logged + 0.0 if logged > 0 else None,
            config=config,
        )


def _is_exact(analysis: RewardAnalysis) -> bool:
    return bool(analysis.paired and analysis.paired.exact)


def _explored(forecaster: Forecaster, gain: float, squares: float, floor: float) -> Forecast:
    """With a floor alone, the rule allows for the heaviest weight that it admits, or else prices as it does without."""
    analysis, variance, ess = forecaster.analysis, forecaster.variance_at(gain), 1 / (1 + squares)
    typical = min(squares / max(2 * (1 - float(analysis.capped.weight.value[0])), 1e-12), 1 / floor)
    forecast = forecaster.with_known_support(variance * squares, typical, ess)
    if _is_exact(analysis):
        return forecast
    floored = forecaster.with_known_support(variance * squares, 1 / floor - 1, ess)
    anchored = (variance + forecaster.to_worst**2) * squares
    return replace(forecast, spread=np.sqrt([variance * squares, anchored]), unseen=np.hstack([floored.unseen, 0]))
