"""Figures and their thresholds in words. A lift is given as a share of the value to beat, where that has a meaning."""

from math import isfinite

from ope.formatting import figure, percent
from ope.inference.analysis import RewardAnalysis
from ope.inference.requirements import Requirement


def amount(analysis: RewardAnalysis, lift: float, sign: str = "") -> str:
    share = analysis.relative(lift)
    return figure(lift, sign, 3) if share is None else percent(share, sign)


def level(analysis: RewardAnalysis, value: float) -> str:
    return percent(value) if analysis.is_rate else figure(value)


def against(analysis: RewardAnalysis) -> str:
    """Nothing need be said where lifts are against production."""
    return f" over {analysis.study.gate.incumbent}" if analysis.incumbent else ""


def _named(analysis: RewardAnalysis, key: str) -> Requirement:
    return next(requirement for requirement in analysis.requirements if requirement.key == key)


def _worded(analysis: RewardAnalysis, requirement: Requirement, number: float) -> str:
    return amount(analysis, number, "+") if requirement.is_on_lift else level(analysis, number)


def estimate(analysis: RewardAnalysis, key: str = "margin") -> str:
    requirement, outcome = _named(analysis, key), analysis.outcome
    return _worded(analysis, requirement, (outcome.lift if requirement.is_on_lift else outcome.value) or 0)


def extent(analysis: RewardAnalysis, key: str = "margin") -> str:
    requirement = _named(analysis, key)
    lower, upper = requirement.figure.bound(1), requirement.figure.bound(-1)
    if isfinite(lower) and isfinite(upper) and analysis.uncapped.independent[0] > 1:
        return f"lies between {_worded(analysis, requirement, lower)} and {_worded(analysis, requirement, upper)}"
    return "cannot be bounded from these logs"


def proven(analysis: RewardAnalysis, requirement: Requirement, side: int) -> str:
    """What the pessimistic (side 1) or hopeful (side -1) bound shows, such as "falls by at least 5%"."""
    side *= requirement.direction
    bound = requirement.figure.bound(side)
    if not requirement.is_on_lift:
        return f"is at {'least' if side == 1 else 'most'} {level(analysis, bound)}"
    compared = f" against {analysis.study.gate.incumbent}" if analysis.incumbent else ""
    if not bound:
        return f"does not {'fall' if side == 1 else 'rise'}{compared}"
    direction, extent = "rises" if bound > 0 else "falls", "least" if side * bound > 0 else "most"
    return f"{direction} by at {extent} {amount(analysis, abs(bound))}{compared}"


def needed(analysis: RewardAnalysis, requirement: Requirement) -> str:
    """Such as "a sure rise", "any fall to be under 2%" or "at most 1%"."""
    if not requirement.is_on_lift:
        return f"{requirement.key.replace('_', ' ')} {level(analysis, requirement.threshold)}"
    good, bad = ("rise", "fall") if requirement.direction == 1 else ("fall", "rise")
    return f"any {bad} to be under {amount(analysis, analysis.margin)}" if analysis.margin else f"a sure {good}"


def size(number: float) -> str:
    """Rounded down, so that a number under a threshold never reads as the threshold."""
    return f"{int(number):,}" if number >= 10 else f"{int(number * 10) / 10:g}"
