"""How long one candidate would take to reach a verdict, by the error rate and the traffic of its window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from math import ceil, isfinite

import numpy as np

from ope.config.study import LONGEST_WINDOW, Study
from ope.gate.changes import as_it_is_now
from ope.gate.window import WindowAnalysis
from ope.inference.analysis import RewardAnalysis
from ope.inference.forecast import Forecast, Forecaster, fewest_units, units_needed


def delay_days(study: Study) -> float:
    """How long a decision waits for its rewards: the longest attribution window."""
    windows = (reward.events.window for reward in study.rewards.values() if reward.events)
    return max(windows, default=timedelta(0)) / timedelta(days=1)


@dataclass(frozen=True)
class Belief:
    """What the logs suggest that a candidate does to one reward. A gain is positive, even in a cost."""

    analysis: RewardAnalysis

    @cached_property
    def gain(self) -> float:
        return self.analysis.reward.sign * float(np.nan_to_num(self.analysis.lift.estimate))

    @cached_property
    def stderr(self) -> float:
        """A few heavy units may have drawn no rare event, so it is at least what their number suggests."""
        forecaster, ess = Forecaster(self.analysis), np.float64(self.analysis.ess)
        seen = forecaster.without_the_range().spread[-1] / np.sqrt(forecaster.units)
        return float(np.fmax(seen, np.sqrt(forecaster.variance * max(1 / ess - 1 / forecaster.units, 0))))

    def expected_gain(self, typical: float = 0) -> float:
        """The estimate, shrunk towards 0 as if true gains were of the `typical` size, so that luck counts little.

        A gain or loss that stands well clear of its error shows that they are larger, and is hardly shrunk.
        """
        variance = typical**2 + max(self.gain**2 - (2 * self.stderr) ** 2, 0)
        return float(np.nan_to_num(self.gain * variance / (variance + self.stderr**2))) if variance > 0 else 0.0

    @property
    def worst_loss(self) -> float:
        sign = self.analysis.reward.sign
        return max(-sign * self.analysis.lift.bound(sign), 0.0)

    @property
    def expected_lead(self) -> float:
        """How far the truth is taken to lie on the good side of the reward's margin, or else of its limit."""
        requirement = self.analysis.requirements[0]
        return self.analysis.margin + self.expected_gain() if requirement.is_on_lift else requirement.lead

    @property
    def looks_worse(self) -> bool:
        """Whether the estimate falls short of what a launch needs by more than its error."""
        return self.analysis.requirements[0].lead < -self.stderr


@dataclass(frozen=True)
class Outlook:
    window: WindowAnalysis
    name: str
    lift: float  # the gain in the deciding reward that the candidate is supposed to have

    @cached_property
    def beliefs(self) -> list[Belief]:
        """For each reward that has a say. If its lift changed within the window, only the days since then count."""
        return [Belief(as_it_is_now(self.window, self.name, analysis)) for analysis in self.window.judged(self.name)]

    @cached_property
    def gains(self) -> list[float]:
        """How far the truth is taken to lie beyond each reward's limit. Guardrails move only if the logs show it."""
        deciding, *guardrails = self.window.judged(self.name)
        return [self.lift + deciding.margin, *(Belief(each).expected_lead for each in guardrails)]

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
        """To log so many units at the present traffic, and to learn their rewards. None if the logs have no days."""
        if not (self.logged_days and isfinite(units)):
            return None
        return ceil(units / self.present_units * self.logged_days + delay_days(self.window.study))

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
            return units_at(self.window.tail(self.name, looks, min(self._days_of_logs(units), LONGEST_WINDOW)))
        return units

    def _days_of_logs(self, units: float) -> int:
        return ceil(units / self.present_units * self.logged_days) if isfinite(units) else 1

    @cached_property
    def today(self) -> list[Forecast]:
        return [each.today() for each in self.forecasters]

    def with_canary(self, share: float) -> float:
        """The units of both arms, from the canary's start."""
        rewards = zip(self.forecasters, self.gains, strict=True)
        return self.units([forecaster.with_canary(share, gain) for forecaster, gain in rewards])

    @property
    def may_have_canary(self) -> bool:
        """A running canary's logs do not say what another share would do, and a blend cannot be declared as one. The
        forecast is for a lift over production, so it does not serve against an incumbent."""
        study, candidate = self.window.study, self.window.study.candidates[self.name]
        is_sampled = candidate.sampler or (study.production and study.production.sampler)  # It would have an incumbent.
        is_barred = candidate.canary or is_sampled or study.barred_from_canary or study.gate.incumbent
        return not is_barred and candidate.blend in (None, 1)
