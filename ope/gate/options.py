"""The plan for one candidate: each way to log it, what stands in its way today, and which way to take.

`ope plan` shows all of it, and a hold quotes its next step, so the two cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf, isfinite, prod, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from ope.data.profile import EVALUATED
from ope.formatting import about, counted, figure, percent
from ope.gate.outlook import Belief, Outlook
from ope.gate.wording import amount
from ope.inference.analysis import RewardAnalysis
from ope.inference.forecast import Forecast, Forecaster, fewest_units
from ope.planning.plan import Cost, Kind, Obstacle, Option

CANARY_SHARES = (0.01, 0.05, 0.2, 0.5)
LONGEST_WAIT = 180  # days; nothing longer is advised
# The reasons to hold that a plan covers.
SHORTAGES = ("lift", "guardrail", "return_range", "min_ess", "min_ess_fraction", "min_reward_ess")

_THIN = 0.05  # With an effective size under this share, weight that is yet to be seen is taken as missing.
_RARE = 0.01  # of the units, as their effective number
_FEW_ACTIONS = 100  # More than this, and than production is seen to take on a row, are a catalogue.
_WORTH_DRAWING = 1.3  # times fewer rows, for which a sampler is worth running more often

Loss = tuple[float, float]  # on a unit that does not follow production: as expected, and at worst


@dataclass(frozen=True)
class Options:
    """Each option is worked out when it is first asked for, since a hold that a short wait settles needs only one."""

    outlook: Outlook
    windowed: bool  # whether a verdict sees only the window's days, and not all the logs
    canary_shares: Sequence[float] = CANARY_SHARES
    exploration_rates: Sequence[float] = ()  # those that may be proposed
    actions: int | None = None  # that exploration would choose among

    @property
    def constant_reward(self) -> str | None:
        """A reward that has never varied does not show how noisy it is, so nothing can be planned."""
        analyses = self.outlook.window.judged(self.outlook.name)
        return next((analysis.reward_name for analysis in analyses if not analysis.unit_spread > 0), None)

    @property
    def present_rows(self) -> int:
        return self.outlook.window.summary(self.outlook.name).profile.counts[EVALUATED]

    def rows(self, units: float) -> int | None:
        """As the logs count them: an episode has several."""
        return ceil(units * self.present_rows / self.outlook.present_units) if isfinite(units) else None

    @cached_property
    def today(self) -> Option:
        return self._option(
            "today", 0.0, self.outlook.units(self.outlook.today), [(0.0, 0.0)] * len(self.outlook.gains)
        )

    @cached_property
    def more_draws(self) -> Option | None:
        """The fewest draws of a sampled production that do nearly as well as any, if those are more than today's."""
        outlook = self.outlook
        units = {
            draws: outlook.units([each.with_draws(draws) for each in outlook.forecasters])
            for draws in outlook.analysis.unsupported_by_draws
        }
        # The estimate prices what the draws miss at the mean, which may flatter it, so the rows need room to spare.
        enough = max(_WORTH_DRAWING * min(units.values(), default=inf), outlook.present_units / 4)
        draws = next((draws for draws in units if units[draws] <= enough), None)
        if draws is None or draws == min(units):
            return None
        return self._option("draws", 0.0, units[draws], [(0.0, 0.0)] * len(outlook.gains), f"draws = {draws}")

    @property
    def _needs_draws(self) -> bool:
        """More draws move no traffic and end sooner than waiting does, so only a far quicker test beats them."""
        return self.more_draws is not None and self._best_of([self.more_draws, self.ab_test]) == self.more_draws

    @property
    def has_enough(self) -> bool:
        return (self.today.rows or inf) <= self.present_rows

    @property
    def more_days(self) -> int | None:
        """Under today's logging. No delay is added, since the decisions that await rewards are logged already."""
        return self._days_to_wait(self.today)

    def _days_to_wait(self, option: Option) -> int | None:
        if option.rows is None or not self.outlook.logged_days:
            return None
        return max(ceil(self.outlook.logged_days * (option.rows / self.present_rows - 1)), 1)

    @cached_property
    def canaries(self) -> list[Option]:
        return [self._canary(share) for share in self.canary_shares] if self.outlook.may_have_canary else []

    @cached_property
    def _smaller_canaries(self) -> list[Option]:
        """Up to the first that is quick, since no larger one would be proposed."""
        canaries = []
        for share in self.canary_shares if self.outlook.may_have_canary else ():
            canaries.append(self._canary(share))
            if self._is_quick(canaries[-1]):
                break
        return canaries

    def _canary(self, share: float) -> Option:
        config = f"canary = {share:g}"
        if self.outlook.window.study.candidates[self.outlook.name].family:
            config += " on a candidate with that one setting"
        if not self.outlook.forecasters[0].has_whole_weights:
            config += ' beside logs.weighting = "whole"'
        return self._option("canary", share, self.outlook.with_canary(share), self._candidates_losses, config)

    @cached_property
    def ab_test(self) -> Option:
        """Two equal arms, and one t-test on each reward. Users are split, so what they have in common counts."""
        outlook, level = self.outlook, -ndtri(self.outlook.analysis.study.gate.alpha)
        spreads = [2 * each.analysis.uncapped.logged.stderr[0] * sqrt(each.units) for each in outlook.forecasters]
        effects = [gain / spread for gain, spread in zip(outlook.gains, spreads, strict=True)]
        units = fewest_units(lambda units: prod(ndtr(effect * sqrt(units) - level) for effect in effects))
        return replace(self._option("ab_test", 0.5, units, self._candidates_losses), fits_window=None)

    def explore(self, rate: float) -> Option | None:
        """None unless it is known how many actions there are. The policy to beat is then production as it explores."""
        sums = self.outlook.window.summary(self.outlook.name).extras.by_propensity
        if not sums or self.outlook.analysis.incumbent or not (actions := self._actions(sums.supported_actions)):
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
            production = self.outlook.window.study.production
            config += " in production's sampler" if production and production.sampler else " under [production]"
        return self._option("explore", rate, units, [(loss, max(loss, 0) + new * abs(mean - worst))], config)

    @cached_property
    def _unsupported(self) -> float:
        analysis = self.outlook.analysis
        if analysis.unsupported is not None:
            return analysis.unsupported
        is_missing = analysis.support_missing or analysis.ess < _THIN * analysis.uncapped.count[0]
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
    def _candidates_losses(self) -> list[Loss]:
        """For each reward that has a say."""
        deciding, *guardrails = self.outlook.beliefs
        expected = [-deciding.expected_gain(self.outlook.lift), *(-each.expected_gain() for each in guardrails)]
        return [(loss, max(each.worst_loss, loss)) for each, loss in zip(self.outlook.beliefs, expected, strict=True)]

    def _option(self, kind: Kind, share: float, units: float, losses: Sequence[Loss], config: str = "") -> Option:
        """`losses` start with the deciding reward's. The guardrails' follow, where they are known."""
        days, costs = self.outlook.days(units), {}
        for forecaster, (expected, worst) in zip(self.outlook.forecasters, losses, strict=False):
            analysis, reference = forecaster.analysis, forecaster.analysis.reference_value
            moved = share * units / analysis.slope
            costs[analysis.reward_name] = Cost(
                cost=moved * expected + 0.0,
                worst_cost=moved * worst + 0.0,
                cost_share=share * expected / reference + 0.0 if reference > 0 else None,
            )
        return Option(
            kind=kind,
            share=share,
            rows=self.rows(units),
            days=days,
            fits_window=days <= self._window_days if days and self.windowed else None,
            **vars(costs.pop(self.outlook.analysis.reward_name)),
            guardrails=costs,
            config=config,
        )

    @property
    def _window_days(self) -> int:
        return self.outlook.window.study.window.days

    @cached_property
    def rows_at_one_look(self) -> int | None:
        return self.rows(self.outlook.units(self.outlook.today, looks=1))

    @cached_property
    def rows_by_reward(self) -> dict[str, int | None]:
        outlook = self.outlook
        return {
            forecaster.analysis.reward_name: self.rows(outlook.units_alone(forecast, gain))
            for forecaster, forecast, gain in zip(outlook.forecasters, outlook.today, outlook.gains, strict=True)
        }

    @cached_property
    def obstacle(self) -> tuple[Obstacle | None, str]:
        """The one thing that most stands in the way under today's logging, by name and in words."""
        outlook, gate = self.outlook, self.outlook.window.study.gate
        needed, present = self.today.rows or inf, self.present_rows
        if self.has_enough:
            return None, f"The present {counted(present, 'row')} are enough to show such a lift, if it has one."
        alone = [rows or inf for rows in self.rows_by_reward.values()]
        slowest = alone.index(max(alone))  # The deciding reward is the first, and the others are guardrails.
        forecaster, forecast, gain = outlook.forecasters[slowest], outlook.today[slowest], outlook.gains[slowest]
        reward = forecaster.analysis.reward_name
        if gain < 0:
            return "guardrail", f"The guardrail on {reward} is the obstacle: the logs put it beyond its limit."
        if not gain:
            what = "give it a margin above 0" if slowest else "ask for a lift above 0, or give it a margin"
            return "guardrail" if slowest else "rows", f"No logs can show that {reward} is exactly no worse; {what}."
        if step := forecaster.analysis.step_that_runs_out(gate.min_ess):
            why = f"weights multiply, and the sample runs out at step {step}"
            return "min_ess", f"The episodes' length is the obstacle: {why}."
        if (bias := forecaster.analysis.lift.bias) > gain / 3:
            cause = "the kernel's smoothing" if forecaster.analysis.smoothing_bias else "an error in the propensities"
            return "doubt", f"A possible bias is the obstacle: the bounds on {reward} allow {figure(bias)} for {cause}."
        if self._needs_draws:
            why = f"production's draws miss {percent(outlook.analysis.unsupported)} of what this candidate would show"
            return "draws", f"The number of draws is the obstacle: {why}, which is priced at the worst {reward}."
        if np.min(forecast.handicap) > gain / 3 or forecast.ess < _RARE:
            why = "production never, or almost never, takes some actions that this candidate prefers"
            return "support", f"Support is the obstacle: {why}, and they are priced at the worst {reward}."
        if not isfinite(needed) or (needed > 1.5 * max(alone) and forecast.ess * forecaster.units < gate.min_ess):
            why = f"it is {percent(forecast.ess)} of the rows, and a launch needs {figure(gate.min_ess)}"
            return "min_ess", f"The effective sample size is the obstacle: {why}."
        if (self.rows_at_one_look or inf) <= present:
            why = f"these rows would do for one look, but it is shared among {gate.looks}"
            return "looks", f"The error rate is the obstacle: {why}."
        if slowest:
            why = f"its limit takes {about(max(alone))} rows, and the lift {about(alone[0])}"
            return "guardrail", f"The guardrail on {reward} is the obstacle: {why}."
        if 3 * (self.rows(outlook.units_alone(forecaster.without_the_range(), gain)) or inf) < max(alone):
            why = "what the logs miss is priced at its far end"
            remedy = (
                "Narrow it if you can" if outlook.analysis.known else "Declare [production] and the candidate's scores"
            )
            return "range", f"The range of {reward} is the obstacle: {why}. {remedy}."
        if self.today.fits_window is False:
            return "window", f"The window is the obstacle: {counted(self._window_days, 'day')} never hold enough rows."
        return "rows", f"It only takes more rows: about {figure(needed / present, digits=2)} times the present ones."

    @cached_property
    def cheapest(self) -> Option | None:
        """The best way to go on logging, unless an A/B test is plainly better."""
        if self._needs_draws:
            return self.more_draws
        if self._is_quick(self.today):
            return self.today
        if self.obstacle[0] == "range":  # What the range costs is saved in the config, with no traffic moved.
            return self._best_of([self.today])
        explored = filter(None, map(self.explore, self.exploration_rates))
        best = self._best_of([self.today, *explored, *self._smaller_canaries])
        if best is None or best.kind == "today" or (best.days and not self._is_quick(best)):
            best = self._best_of([best or self.today, self.ab_test])
        return self.ab_test if best and best.kind == "canary" and _is_beaten(best, self.ab_test) else best

    def _best_of(self, options: Sequence[Option]) -> Option | None:
        """What moves least traffic, of the options that end within a window's length, or else nearly the soonest."""
        possible = [each for each in options if each.rows and self._days_from_now(each) <= LONGEST_WAIT]
        fewest = min(map(self._rows_from_now, possible), default=0)
        nearly_quickest = [each for each in possible if self._rows_from_now(each) <= 2 * fewest]
        return min(list(filter(self._is_quick, possible)) or nearly_quickest, key=_disturbance, default=None)

    def _rows_from_now(self, option: Option) -> float:
        return (option.rows or inf) - (self.present_rows if option.keeps_the_logs else 0)

    def _days_from_now(self, option: Option) -> int:
        return (self._days_to_wait(option) if option.keeps_the_logs else option.days) or 0

    def _is_quick(self, option: Option) -> bool:
        if option.days:
            return self._days_from_now(option) <= self._window_days
        return self._rows_from_now(option) <= 2 * self.present_rows

    @property
    def shortfall(self) -> Belief | None:
        """A reward on which the candidate looks worse than a launch allows. No traffic should be moved for it then."""
        return next((belief for belief in self.outlook.beliefs if belief.looks_worse), None)

    @property
    def next_step(self) -> str:
        return self._next_step + self._rarely_shown

    @property
    def _next_step(self) -> str:
        if worse := self.shortfall:
            lift = amount(worse.analysis, worse.analysis.lift.estimate, "+")
            return f"Give it no traffic as it stands: its lift in {worse.analysis.reward_name} is estimated at {lift}."
        option = self.cheapest
        if option is None:
            return "Waiting will not settle it, nor will a test. Look for a larger lift, or accept a tie with a margin."
        span, share = _span(option), percent(option.share)
        if option.kind == "ab_test":
            return f"Run an A/B test, 50/50, for about {span}. {self._why_an_ab_test}"
        longer = f" Set window.days to {option.days}." if option.fits_window is False else ""
        if option.kind == "today":
            return f"About {self._wait} should settle it.{longer}"
        if option.kind == "draws":
            is_enough = (option.rows or inf) <= self.present_rows
            then = "The present rows" if is_enough else f"Then about {self._wait_for(option)}"
            return f"It needs more draws: set {option.config} under [production]. {then} should settle it.{longer}"
        if option.kind == "explore":
            return f"Explore on {share} of traffic for about {span}, and declare {option.config}.{longer}"
        since = ", with canary_since" if option.days else ""
        waiting = f" Waiting would take {self._wait}." if self._best_of([self.today]) else ""
        return f"Send it {share} of traffic for about {span}, and declare {option.config}{since}.{longer}{waiting}"

    @property
    def _wait(self) -> str:
        return self._wait_for(self.today)

    def _wait_for(self, option: Option) -> str:
        if days := self._days_to_wait(option):
            return f"{counted(days, 'more day')} at this traffic"
        return times_as_many((option.rows or inf) / self.present_rows)

    @property
    def _rarely_shown(self) -> str:
        """Of a sampled production whose support is the obstacle."""
        analysis = self.outlook.analysis
        may_wait = self.cheapest and self.cheapest.keeps_the_logs
        if not analysis.unsupported_by_draws or self.obstacle[0] != "support" or may_wait:
            return ""
        return (
            f" For these logs to settle it, production needs more exploration: it hardly ever shows "
            f"{percent(analysis.unsupported)} of what this candidate would."
        )

    @property
    def _why_an_ab_test(self) -> str:
        waiting = f"Waiting would take {self._wait}" if self._best_of([self.today]) else "Waiting will not settle it"
        if not (canary := self._best_of(self._smaller_canaries)):
            return f"{waiting}."
        dearer = ", with more traffic to the candidate in all" if _is_beaten(canary, self.ab_test) else ""
        return f"{waiting}, and a canary of {percent(canary.share)} would take {_span(canary)}{dearer}."


def _span(option: Option) -> str:
    return counted(option.days, "day") if option.days else f"{about(option.rows or 0)} rows"


def times_as_many(growth: float) -> str:
    return f"{max(growth, 1.1):,.{1 if growth < 10 else 0}f} times as many rows"


def _is_beaten(canary: Option, ab_test: Option) -> bool:
    """Whether the A/B test is both quicker and cheaper. Each row that follows the candidate costs the same in both."""
    rows, test_rows = canary.rows or inf, ab_test.rows or inf
    return rows > test_rows and canary.share * rows > ab_test.share * test_rows


def _disturbance(option: Option) -> tuple[float, bool]:
    """At the same share a canary comes first, since it leaves the policy to beat as it is."""
    return option.share, option.kind == "explore"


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
