"""How long one candidate would take to reach a verdict, by the error rate and the traffic of its window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, isfinite

from ope.config.study import LONGEST_WINDOW
from ope.gate.window import WindowAnalysis
from ope.inference.analysis import RewardAnalysis
from ope.inference.forecast import Forecast, Forecaster, fewest_units, units_needed

CANARY_SHARES = (0.01, 0.05, 0.2, 0.5)
LONGEST_WAIT = 180  # days; nothing longer is advised


@dataclass(frozen=True)
class Outlook:
    window: WindowAnalysis
    name: str
    gains: Sequence[float]  # for each reward that has a say: how far the truth is taken to lie beyond its threshold

    @cached_property
    def forecasters(self) -> list[Forecaster]:
        return [Forecaster(each) for each in self.window.judged(self.name)]

    @property
    def analysis(self) -> RewardAnalysis:
        """On the deciding reward."""
        return self.forecasters[0].analysis

    @property
    def present_units(self) -> float:
        return self.forecasters[0].units

    @cached_property
    def logged_days(self) -> int:
        return len(self.window.dated(self.name))

    def days(self, units: float) -> int | None:
        """At the present traffic, if the logs have days."""
        if not (self.logged_days and isfinite(units)):
            return None
        return ceil(units / self.present_units * self.logged_days)

    def units(self, forecasts: Sequence[Forecast], looks: int | None = None) -> float:
        """For a launch: every reward must pass, and the effective sizes must reach the gate's."""
        return self._at_its_level(partial(units_needed, forecasts, self.gains, self.window.study.gate), looks)

    def units_alone(self, forecast: Forecast, gain: float) -> float:
        """For one reward's bound, and nothing else that the gate asks."""
        return self._at_its_level(lambda tail: fewest_units(partial(forecast.power, gain, tail=tail)))

    def _at_its_level(self, units_at: Callable[[float], float], looks: int | None = None) -> float:
        """The longer a window, the more its nights have in common, and the less their looks cost."""
        units = units_at(self.window.tail(self.name, looks))
        if self.logged_days and (looks or self.window.study.gate.looks or 1) > 1:
            return units_at(self.window.tail(self.name, looks, min(self.days(units) or 1, LONGEST_WINDOW)))
        return units

    @cached_property
    def today(self) -> list[Forecast]:
        return [each.today() for each in self.forecasters]

    def with_canary(self, share: float) -> float:
        """The units of both arms, from the canary's start."""
        rewards = zip(self.forecasters, self.gains, strict=True)
        return self.units([forecaster.with_canary(share, gain) for forecaster, gain in rewards])

    @property
    def may_have_canary(self) -> bool:
        """A running canary's logs do not say what another share would do, and a blend cannot be declared as one."""
        study, candidate = self.window.study, self.window.study.candidates[self.name]
        return not (candidate.canary or study.barred_from_canary) and candidate.blend in (None, 1)
