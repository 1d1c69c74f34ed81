"""The result of an A/B test, and what it says of a prediction."""

from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class LiftInterval:
    lift: float | None = None
    lift_lower: float | None = None
    lift_upper: float | None = None


def lift_in_rate(treatment: tuple[int, int], control: tuple[int, int]) -> LiftInterval:
    """From each arm's successes and trials. The 95% interval is Newcombe's, which holds for rare successes too."""
    (first, first_low, first_high), (second, second_low, second_high) = _wilson(*treatment), _wilson(*control)
    lift = first - second
    below, above = hypot(first - first_low, second_high - second), hypot(first_high - first, second - second_low)
    return LiftInterval(lift, lift - below, lift + above)


def _wilson(successes: int, trials: int) -> tuple[float, float, float]:
    centre, half = successes + Z**2 / 2, Z * sqrt(successes * (1 - successes / trials) + Z**2 / 4)
    return successes / trials, (centre - half) / (trials + Z**2), (centre + half) / (trials + Z**2)


def judgement(predicted: LiftInterval, observed: LiftInterval) -> str:
    """Agreement with bounds that allow either sign is no success, and is not called one."""
    low, high, seen = predicted.lift_lower, predicted.lift_upper, observed.lift
    if low is None or high is None or seen is None:
        return "There was no prediction to test."
    least, most = observed.lift_lower, observed.lift_upper
    if low <= seen <= high:
        fit = "The observed lift is within the predicted bounds."
    elif least is None or most is None:
        fit = "The observed lift is outside the predicted bounds; without its interval, that may be noise."
    elif least <= high and low <= most:
        fit = "The observed lift is outside the predicted bounds, but its interval reaches them."
    else:
        return "The prediction missed: the test's whole interval is outside its bounds."
    if low <= 0 <= high:
        return f"{fit} The logs could not tell the direction."
    return f"{fit} The test could not tell the direction." if least and most and least < 0 < most else fit
