"""Every estimator at every cap on the weights (Ionides, 2008)."""

from collections.abc import Iterator, Sequence

import numpy as np

from ope.config.sweep import QUANTILE_GRID
from ope.diagnostics.selection import chosen
from ope.errors import Finding
from ope.estimators import suite
from ope.estimators.terms import UNCAPPED
from ope.formatting import figure, interval
from ope.inference.analysis import RewardAnalysis
from ope.result import Cap, Estimate


def sweep(analysis: RewardAnalysis) -> tuple[list[Estimate], list[Cap]]:
    settings = analysis.study.sweep
    clipped = dict(zip((*settings.tallied, UNCAPPED), analysis.summary.clipped / analysis.decisions, strict=True))
    quantiles: dict[float, list[float]] = {}
    for quantile in sorted({*settings.quantiles}):
        # The smallest cap of the grid that leaves at least this share of the rows alone.
        cap = next((cap for cap in QUANTILE_GRID if 1 - clipped[cap] >= quantile - 1e-12), UNCAPPED)
        quantiles.setdefault(cap, []).append(quantile)
    caps = sorted({*map(float, settings.caps), *quantiles, UNCAPPED})
    terms = analysis.at(*caps)
    estimates, ends = [], analysis.return_range
    slack = np.inf if analysis.reward.companions else 1e-9 * (ends.high - ends.low)
    for name, estimator in suite(analysis.study.logs, terms).items():
        mean = estimator(terms)
        values, errors = mean.value, mean.stderr
        outside = (values < ends.low - slack) | (values > ends.high + slack)
        rules = settings.choose if name != "dm" else ()
        marks = chosen(rules, values[::-1], errors[::-1], estimator, analysis)[::-1]  # A tie goes to the larger cap.
        estimates += [
            Estimate(estimator=name, cap=cap, value=value, stderr=error, chosen_by=mark, possible=not out)
            for cap, value, error, mark, out in zip(caps, values.tolist(), errors.tolist(), marks, outside, strict=True)
        ]
    weight = terms.weight.value
    lost = np.where(weight == weight[-1], 0, 1 - weight / weight[-1])
    return estimates, [
        Cap(cap=cap, quantile=asked, rows_clipped=clipped[cap], weight_lost=share, ess=ess)
        for cap, share, ess in zip(caps, lost, terms.ess, strict=True)
        for asked in quantiles.get(cap) or (None,)
    ]


def impossible_estimates(estimates: Sequence[Estimate], analysis: RewardAnalysis) -> Iterator[Finding]:
    """Why an uncapped estimate is absent, or is more or less than any policy could earn."""
    low, high = analysis.return_range.low, analysis.return_range.high
    weight = analysis.uncapped.final_weight.value[0]
    uncapped = [each for each in estimates if each.cap is None and not analysis.reward.companions]
    outside = [each for each in uncapped if each.value is not None and not each.possible]
    remedy = "Read `value` and its interval, which stay within what is possible."
    if not np.isfinite(weight):
        absent = ", ".join(each.estimator for each in uncapped if each.value is None)
        digits = analysis.summary.tails.log_max_weight / np.log(10)
        message = f"The largest weight is about 10^{digits:,.0f}, too large for a number, so there is no {absent}."
        yield Finding("overflow", message, remedy)
    elif outside:
        message = (
            f"{outside[0].estimator} is {figure(outside[0].value)}, outside the possible {interval(low, high)}. It is "
            f"not held to the range, and weights that should average 1 average {figure(weight)} here."
        )
        yield Finding("impossible_estimate", message, remedy)
