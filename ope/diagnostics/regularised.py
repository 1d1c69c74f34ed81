"""The same estimators under other weights: regularised ones, other bandwidths, and the loggers' mixture."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ope._base import Floats
from ope.aggregates.summary import RewardSummary, summarise
from ope.config.logs import is_log
from ope.config.study import Study
from ope.config.sweep import Sweep
from ope.data import columns as c
from ope.data.batch import Batch
from ope.diagnostics.selection import MEASURABLE, chosen
from ope.estimators import suite
from ope.estimators.terms import UNCAPPED
from ope.inference.analysis import RewardAnalysis
from ope.result import Variant
from ope.weights.importance import units_of, weights_of
from ope.weights.units import Units


def switch(weight: Floats, reward: Floats, limit: float) -> Floats:
    """w if w <= lambda, or else 0, which leaves those rows to the model (Wang et al., 2017)."""
    return np.where(weight <= limit, weight, 0)


def shrinkage(weight: Floats, reward: Floats, strength: float) -> Floats:
    """lambda w / (w^2 + lambda) (Su et al., 2020)."""
    return strength * weight / (weight**2 + strength)


def sub_gaussian(weight: Floats, reward: Floats, strength: float) -> Floats:
    """w / (1 - lambda + lambda w) (Metelli et al., 2021)."""
    return np.where(weight > 0, weight / (1 - strength + strength * weight), 0)


def log_smoothing(weight: Floats, reward: Floats, strength: float) -> Floats:
    """The weight that turns w r into log(1 + lambda w r) / lambda (Sakhi et al., 2024); mirrored where r < 0."""
    size = strength * weight * np.abs(reward)
    return weight * np.where(size > 0, np.log1p(size) / size, 1)


REGULARISERS: dict[str, Callable[[Floats, Floats, float], Floats]] = {
    regulariser.__name__: regulariser for regulariser in (switch, shrinkage, sub_gaussian, log_smoothing)
}
ESTIMATORS = {
    "switch": ("dr",),
    "shrinkage": ("dr",),
    "sub_gaussian": ("ips", "dr"),
    "log_smoothing": ("ips",),
    "kernel": ("ips", "snips", "pdis", "wpdis", "dr", "sndr"),
    "balanced": ("ips", "snips", "dr"),
}


def _asked(study: Study, name: str) -> dict[str, list[float]]:
    """Each method's parameters, with the largest first."""
    parameters = study.sweep.regularisers
    if study.sweep.bandwidths and study.smoothed(name):
        parameters["kernel"] = (*study.sweep.bandwidths, study.logs.bandwidth or 1)
    if study.logs.mixture_propensity:
        parameters["balanced"] = (np.inf,)
    return {method: sorted({*map(float, values)}, reverse=True) for method, values in parameters.items()}


def gather(batch: Batch, study: Study, name: str, units: Units[Any]) -> dict[str, RewardSummary]:
    def reweighed(method: str, parameter: float) -> Units[Any]:
        if method == "kernel":
            other = replace(study, logs=replace(study.logs, bandwidth=parameter))
            return units_of(batch, other, name, study.deciding, weights_of(batch, other, name))
        weight = units.weights.weight  # The other methods are refused for sequences.
        if method == "balanced":
            own, mixed = batch[c.PROPENSITY], batch[c.MIXTURE]
            weight = weight * (np.exp(own - mixed) if is_log(study.logs.scale) else own / mixed)
        else:
            weight = REGULARISERS[method](weight, units.reward, parameter)
        return replace(units, weights=replace(units.weights, weight=weight))

    asked = _asked(study, name)
    return {f"{method}:{each}": summarise(reweighed(method, each)) for method in asked for each in asked[method]}


def report(summaries: dict[str, RewardSummary], analysis: RewardAnalysis, name: str) -> Iterator[Variant]:
    logs, choose = analysis.study.logs, analysis.study.sweep.choose
    for method, parameters in _asked(analysis.study, name).items():
        tallied = (summaries[f"{method}:{parameter}"] for parameter in parameters)
        each = [analysis.terms_of(one, Sweep(caps=()), [UNCAPPED], analysis.reward_range) for one in tallied]
        # No bandwidth is free of bias, so there is nothing to measure the others' bias against.
        rules = [rule for rule in choose if method != "balanced" and (method != "kernel" or rule not in MEASURABLE)]
        for label, estimator in suite(logs, each[0]).items():
            if label not in ESTIMATORS[method]:
                continue
            values, errors = np.array([(mean.value[0], mean.stderr[0]) for mean in map(estimator, each)]).T
            marks = chosen(rules, values, errors, estimator, analysis)
            for parameter, terms, value, error, mark in zip(parameters, each, values, errors, marks, strict=True):
                yield Variant(
                    estimator=f"{method}_{label}",
                    parameter=parameter,
                    value=value,
                    stderr=error,
                    ess=terms.ess[0],
                    mean_weight=terms.final_weight.value[0],
                    chosen_by=mark,
                )
