"""A lift and its threshold in words: as shares of production's value where that has a meaning."""

from math import isfinite

from ope.formatting import figure, percent
from ope.inference.analysis import RewardAnalysis


def amount(analysis: RewardAnalysis, lift: float, sign: str = "") -> str:
    share = analysis.relative(lift)
    return figure(lift, sign, 3) if share is None else percent(share, sign)


def proven(analysis: RewardAnalysis, side: int) -> str:
    """What the pessimistic (side 1) or hopeful (side -1) bound shows, such as "falls by at least 5%"."""
    side *= analysis.reward.sign
    bound = analysis.lift.bound(side)
    if not bound:
        return f"does not {'fall' if side == 1 else 'rise'}"
    direction, extent = "rises" if bound > 0 else "falls", "least" if side * bound > 0 else "most"
    return f"{direction} by at {extent} {amount(analysis, abs(bound))}"


def extent(analysis: RewardAnalysis) -> str:
    lower, upper = analysis.lift.bound(1), analysis.lift.bound(-1)
    if isfinite(lower) and isfinite(upper) and analysis.uncapped.independent[0] > 1:
        return f"lies between {amount(analysis, lower, '+')} and {amount(analysis, upper, '+')}"
    return "cannot be bounded from these logs"


def requirement(analysis: RewardAnalysis) -> str:
    """Such as "a rise", or "a fall of under 2%"."""
    good, bad = ("rise", "fall") if analysis.reward.goal == "maximize" else ("fall", "rise")
    return f"any {bad} to be under {amount(analysis, analysis.margin)}" if analysis.margin else f"a sure {good}"


def size(number: float) -> str:
    """Rounded down, so that a number under a threshold never reads as the threshold."""
    return f"{int(number):,}" if number >= 10 else f"{int(number * 10) / 10:g}"
