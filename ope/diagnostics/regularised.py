"""The same estimators under other weights: tamed ones, other bandwidths, and the loggers' mixture."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ope._base import Floats, add
from ope.aggregates.summary import RewardSummary, summarise
from ope.config.study import Study
from ope.config.sweep import Sweep
from ope.data import columns as c
from ope.data.batch import Batch
from ope.diagnostics.selection import MEASURABLE, chosen
from ope.estimators import suite
from ope.estimators.terms import UNCAPPED, Terms
from ope.inference.analysis import RewardAnalysis
from ope.result import Variant, finite
from ope.weights.importance import weigh
from ope.weights.units import WeightedRows, WeightedSequences


def switch(rows: WeightedRows, limit: float) -> Floats:
    """w if w <= lambda, or else 0, which leaves those rows to the model (Wang et al., 2017)."""
    return np.where(rows.weight <= limit, rows.weight, 0)


def shrinkage(rows: WeightedRows, strength: float) -> Floats:
    """lambda w / (w^2 + lambda) (Su et al., 2020)."""
    return strength * rows.weight / (rows.weight**2 + strength)


def sub_gaussian(rows: WeightedRows, strength: float) -> Floats:
    """w / (1 - lambda + lambda w) (Metelli et al., 2021)."""
    return np.where(rows.weight > 0, rows.weight / (1 - strength + strength * rows.weight), 0)


def log_smoothing(rows: WeightedRows, strength: float) -> Floats:
    """The weight that turns w r into log(1 + lambda w r) / lambda (Sakhi et al., 2024); mirrored where r < 0."""
    size = strength * rows.weight * np.abs(rows.reward)
    return rows.weight * np.where(size > 0, np.log1p(size) / size, 1)


REGULARISERS: dict[str, Callable[[WeightedRows, float], Floats]] = {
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


@dataclass(frozen=True)
class _Weighting:
    method: str
    parameter: float = np.inf

    @property
    def key(self) -> str:
        return f"{self.method}:{self.parameter}"


def _asked(study: Study, name: str) -> dict[str, list[_Weighting]]:
    """By method, with the largest parameter first."""
    parameters = study.sweep.regularisers
    if study.sweep.bandwidths and study.smoothed(name):
        parameters["kernel"] = (*study.sweep.bandwidths, study.logs.bandwidth or 1)
    if study.logs.mixture_propensity:
        parameters["balanced"] = (np.inf,)
    return {
        method: [_Weighting(method, value) for value in sorted({*map(float, values)}, reverse=True)]
        for method, values in parameters.items()
    }


def _reweighed(
    batch: Batch, study: Study, name: str, blocks: list[WeightedRows | WeightedSequences], way: _Weighting
) -> Iterable[WeightedRows | WeightedSequences]:
    if way.method == "kernel":
        return weigh(batch, replace(study, logs=replace(study.logs, bandwidth=way.parameter)), name, study.deciding)
    (rows,) = (units for units in blocks if isinstance(units, WeightedRows))  # the rest are refused for sequences
    if way.method == "balanced":
        own, mixed = batch[c.PROPENSITY], batch[c.MIXTURE]
        change = np.exp(own - mixed) if study.logs.scale.startswith("log") else own / mixed
        return [replace(rows, weight=rows.weight * change)]
    return [replace(rows, weight=REGULARISERS[way.method](rows, way.parameter))]


def gather(
    batch: Batch, study: Study, name: str, blocks: list[WeightedRows | WeightedSequences]
) -> dict[str, RewardSummary]:
    return {
        way.key: reduce(add, map(summarise, _reweighed(batch, study, name, blocks, way)))
        for ways in _asked(study, name).values()
        for way in ways
    }


def report(summaries: dict[str, RewardSummary], measure: RewardAnalysis, name: str) -> Iterator[Variant]:
    study = measure.study
    for method, ways in _asked(study, name).items():
        each = [
            Terms.at([UNCAPPED], summaries[way.key], Sweep(caps=()), measure.reward_range, study.logs.discount)
            for way in ways
        ]
        for label, estimator in suite(study.logs.unit, each[0]).items():
            if label not in ESTIMATORS[method]:
                continue
            means = [estimator(terms) for terms in each]
            values, errors = np.array([(mean.value[0], mean.stderr[0]) for mean in means]).T
            # No bandwidth is free of bias, so there is nothing to measure the others' bias against.
            rules = [rule for rule in study.sweep.choose if method != "kernel" or rule not in MEASURABLE]
            marks = chosen(rules if method != "balanced" else (), values, errors, estimator, measure)
            for way, terms, value, error, mark in zip(ways, each, values, errors, marks, strict=True):
                yield Variant(
                    estimator=f"{method}_{label}",
                    parameter=finite(way.parameter),
                    value=value,
                    stderr=error,
                    ess=terms.ess[0],
                    mean_weight=terms.final_weight.value[0],
                    chosen_by=mark,
                )
