"""The same estimators under other weights: tamed ones, other bandwidths, and the loggers' mixture."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ope import columns as c
from ope.additive import add
from ope.batch import Batch
from ope.estimators import suite
from ope.families import kernels
from ope.families.choice import MEASURABLE, chosen
from ope.mean import Floats
from ope.measure import Measure
from ope.result import Variant, finite
from ope.settings.study import Study
from ope.settings.sweep import Sweep
from ope.summary import Summary, summarise
from ope.terms import UNCAPPED, Terms
from ope.units import Rows, Sequences
from ope.weights import weigh


def switch(rows: Rows, limit: float) -> Floats:
    """w if w <= lambda, or else 0, which leaves those rows to the model (Wang et al., 2017)."""
    return np.where(rows.weight <= limit, rows.weight, 0)


def shrinkage(rows: Rows, strength: float) -> Floats:
    """lambda w / (w^2 + lambda) (Su et al., 2020)."""
    return strength * rows.weight / (rows.weight**2 + strength)


def sub_gaussian(rows: Rows, strength: float) -> Floats:
    """w / (1 - lambda + lambda w) (Metelli et al., 2021)."""
    return np.where(rows.weight > 0, rows.weight / (1 - strength + strength * rows.weight), 0)


def log_smoothing(rows: Rows, strength: float) -> Floats:
    """The weight that turns w r into log(1 + lambda w r) / lambda (Sakhi et al., 2024); mirrored where r < 0."""
    size = strength * rows.weight * np.abs(rows.reward)
    return rows.weight * np.where(size > 0, np.log1p(size) / size, 1)


TAMINGS: dict[str, Callable[[Rows, float], Floats]] = {
    taming.__name__: taming for taming in (switch, shrinkage, sub_gaussian, log_smoothing)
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
    parameters = study.sweep.tamings
    if study.sweep.bandwidths and kernels.smoothed(study, name):
        parameters["kernel"] = (*study.sweep.bandwidths, study.logs.bandwidth or 1)
    if study.logs.mixture_propensity:
        parameters["balanced"] = (np.inf,)
    return {
        method: [_Weighting(method, value) for value in sorted({*map(float, values)}, reverse=True)]
        for method, values in parameters.items()
    }


def _reweighed(
    batch: Batch, study: Study, name: str, blocks: list[Rows | Sequences], way: _Weighting
) -> Iterable[Rows | Sequences]:
    if way.method == "kernel":
        return weigh(batch, replace(study, logs=replace(study.logs, bandwidth=way.parameter)), name, study.deciding)
    (rows,) = (units for units in blocks if isinstance(units, Rows))  # the rest are refused for sequences
    if way.method == "balanced":
        own, mixed = batch[c.PROPENSITY], batch[c.MIXTURE]
        change = np.exp(own - mixed) if study.logs.scale.startswith("log") else own / mixed
        return [replace(rows, weight=rows.weight * change)]
    return [replace(rows, weight=TAMINGS[way.method](rows, way.parameter))]


def gather(batch: Batch, study: Study, name: str, blocks: list[Rows | Sequences]) -> dict[str, Summary]:
    return {
        way.key: reduce(add, map(summarise, _reweighed(batch, study, name, blocks, way)))
        for ways in _asked(study, name).values()
        for way in ways
    }


def report(summaries: dict[str, Summary], measure: Measure, name: str) -> Iterator[Variant]:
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
