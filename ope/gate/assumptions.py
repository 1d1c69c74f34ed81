"""Weights that rest on an assumption may launch or reject only when the config declares it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ope.config.logs import Assumption
from ope.config.study import Study
from ope.errors import Finding
from ope.gate.verdict import Decision, with_a_say
from ope.inference.analysis import RewardAnalysis
from ope.result import Comparison, Outcome
from ope.weights import continuous

Bounded = TypeVar("Bounded", Outcome, Comparison)

MEANINGS: dict[Assumption, str] = {
    "top_down": "a position's reward does not depend on the items below it",
    "independent_positions": "a position's reward depends only on its own item, and the probabilities are marginal",
    "additive_rewards": "a slate's reward is a sum of one effect for each position's item",
    "independent_draws": "the logger fills each position independently of the others",
    "no_direct_effect": "actions of one category earn the same",
    "mixed_baseline": "the policy to beat is the mixture of all the loggers, not the best or the latest",
}
_OF_WEIGHTING: dict[str, tuple[Assumption, ...]] = {
    "cascade": ("top_down",),
    "independent": ("independent_positions",),
    "pseudo_inverse": ("additive_rewards", "independent_draws"),
}


def has_unknown_bias(study: Study, name: str) -> bool:
    return study.smoothed(name) and study.logs.max_slope is None


def _undeclared(measure: RewardAnalysis, name: str, loggers: int) -> Iterator[Finding]:
    logs = measure.study.logs
    needed = [*_OF_WEIGHTING.get(logs.weighting, ())] if measure.summary.horizon > 1 else []
    needed += ["no_direct_effect"] if logs.embedding else []
    needed += ["mixed_baseline"] if loggers > 1 or (logs.mixture_propensity and not logs.logger) else []
    for assumption in needed:
        if assumption not in logs.assume:
            message = f"A verdict would assume that {MEANINGS[assumption]}, and the config does not declare it."
            yield Finding("assumption", message, f'If that is true, add "{assumption}" to the list logs.assume.')
    if has_unknown_bias(measure.study, name):
        message = "The figures are for the candidate with the kernel's noise added; without it, its value may differ."
        remedy = "Declare logs.max_slope, the most that the mean reward changes per unit of action."
        if logs.episode:
            remedy = 'To decide, give the density of a candidate that adds such noise, with scale = "density".'
        yield Finding("assumption", message, remedy)


def _within_bias(verdict: str, measures: Sequence[RewardAnalysis], bias: float) -> Iterator[Finding]:
    """A launch needs every judged reward to clear the smoothing bias, and a reject needs one to."""
    judged = with_a_say(measures)
    side = 1 if verdict == "launch" else -1
    unclear = []
    for measure in judged:
        reward, outcome = measure.reward, measure.outcome
        bound = outcome.lift_lower if side * reward.sign == 1 else outcome.lift_upper
        if bound is None or not side * (reward.sign * bound + (reward.margin or 0)) > bias:
            unclear.append(measure.reward_name)
    for name in unclear if side == 1 or len(unclear) == len(judged) else ():
        message = f"Smoothing may move {name} by up to {bias:.3g}, which could account for its lift."
        yield Finding("smoothing_bias", message, "Use a smaller bandwidth.")


def qualified(decision: Decision, measures: Sequence[RewardAnalysis], name: str, loggers: int) -> Decision:
    """The gate's decision, or a hold if it leans on more than was declared."""
    doubts, bias = list(_undeclared(measures[0], name, loggers)), continuous.smoothing_bias(measures[0].study, name)
    if bias and decision.verdict != "hold":
        doubts += _within_bias(decision.verdict, measures, bias)
    if doubts:
        return Decision("hold", doubts + (decision.reasons if decision.verdict == "hold" else []))
    if bias:
        message = f"These reasons leave out the smoothing bias, at most {bias:.3g}; a verdict has to clear that too."
        return replace(decision, reasons=[*decision.reasons, Finding("smoothing_bias", message)], more_days=None)
    return decision


def widened(figures: Bounded, study: Study, *names: str) -> Bounded:
    """The figures, with their bounds moved out by the smoothing bias of these candidates."""
    bias = sum(continuous.smoothing_bias(study, name) for name in names)
    moved = {
        key: bound + (bias if key.endswith("upper") else -bias)
        for key, bound in vars(figures).items()
        if bias and key.endswith(("lower", "upper")) and bound is not None
    }
    return replace(figures, **moved)
