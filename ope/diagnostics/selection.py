"""Rules that pick one cap, lambda or bandwidth. They mark the sweep, and never touch a verdict."""

from collections.abc import Sequence
from math import log, sqrt

import numpy as np
from scipy.special import stdtrit

from ope._base import Floats
from ope.estimators import Estimator
from ope.inference.analysis import RewardAnalysis

DELTA = 0.05
MEASURABLE = ("mse", "mse_bound")  # These measure bias against the estimate under the plain weights.


def slope(values: Floats, errors: Floats, units: float) -> int:
    """From the noisiest estimate on, the last that agrees with all before it (Su, Srinath and Krishnamurthy, 2020)."""
    order = np.argsort(-errors, kind="stable")
    values, widths = values[order], errors[order] * stdtrit(units - 1, 1 - DELTA)
    apart = np.abs(values[:, None] - values) > widths[:, None] + (sqrt(6) - 1) * widths
    disagrees = np.append(np.tril(apart).any(axis=1), True)
    return int(order[disagrees.argmax() - 1])


def least_mse(bias: Floats, errors: Floats, units: float) -> int:
    """The least variance + bias^2 (Su et al., 2020); the first of equals."""
    return int(np.argmin(errors**2 * (units - 1) / units + bias**2))


def _bias_error(analysis: RewardAnalysis) -> float:
    """Bernstein's bound on the error of a measured bias."""
    terms, rewards = analysis.uncapped, analysis.reward_range
    count, rarity = terms.count[0], log(2 / DELTA)
    square = terms.final_weight.value[0] ** 2 * count / terms.ess[0]
    largest = np.exp(analysis.summary.tails.log_max_weight)
    spread = (rewards.high - rewards.low) * terms.length
    return float(spread * (np.sqrt(2 * square * rarity / count) + 2 * largest * rarity / (3 * count)))


def chosen(
    rules: Sequence[str], values: Floats, errors: Floats, estimator: Estimator, analysis: RewardAnalysis
) -> list[list[str]]:
    """For each estimate, the rules that pick it. Estimates that do not exist are never picked."""
    marks: list[list[str]] = [[] for _ in values]
    usable = np.flatnonzero(np.isfinite(values + errors))
    if not len(usable):
        return marks
    for rule in dict.fromkeys(rules):
        units = float(analysis.uncapped.independent[0])
        if rule == "slope":
            marks[usable[slope(values[usable], errors[usable], units)]].append(rule)
            continue
        bias = np.abs(values - estimator(analysis.uncapped).value)
        if rule == "mse_bound":
            bias += _bias_error(analysis)
        if np.isfinite(bias[usable]).all():
            marks[usable[least_mse(bias[usable], errors[usable], units)]].append(rule)
    return marks
