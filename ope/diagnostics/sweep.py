"""Every estimator at every cap."""

import numpy as np

from ope.config.sweep import QUANTILE_GRID
from ope.diagnostics.selection import chosen
from ope.estimators import suite, wpdis
from ope.estimators.terms import UNCAPPED
from ope.inference.analysis import RewardAnalysis
from ope.result import Cap, Estimate, finite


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
    estimators = suite(analysis.study.logs, terms)
    if analysis.reward.per:  # A ratio of totals is self-normalised by its nature.
        estimators = dict.fromkeys(("pdis", "wpdis") if analysis.study.logs.episode else ("ips", "snips"), wpdis)
    estimates = []
    for name, estimator in estimators.items():
        mean = estimator(terms)
        values, errors = mean.value, mean.stderr
        rules = settings.choose if name != "dm" else ()
        marks = chosen(rules, values[::-1], errors[::-1], estimator, analysis)[::-1]  # a tie goes to the larger cap
        estimates += [
            Estimate(estimator=name, cap=finite(cap), value=value, stderr=error, chosen_by=mark)
            for cap, value, error, mark in zip(caps, values.tolist(), errors.tolist(), marks, strict=True)
        ]
    weight = terms.weight.value
    lost = np.where(weight == weight[-1], 0, 1 - weight / weight[-1])
    return estimates, [
        Cap(cap=finite(cap), quantile=asked, rows_clipped=clipped[cap], weight_lost=share, ess=ess)
        for cap, share, ess in zip(caps, lost, terms.ess, strict=True)
        for asked in quantiles.get(cap) or (None,)
    ]
