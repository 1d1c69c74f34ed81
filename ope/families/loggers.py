"""Logs from several policies: each one's own figures, and their variance-weighted mean (Agarwal et al., 2017)."""

from collections.abc import Iterator

import numpy as np

from ope.estimators import dr, pdis
from ope.measure import Measure
from ope.result import Logger, Variant
from ope.tally import Labelled
from ope.terms import Terms


def _terms(cells: Labelled, measure: Measure) -> tuple[list[str], Terms]:
    present = np.flatnonzero(cells.tally.term("count")[:, 0])
    terms = Terms(cells.tally[present], measure.reward_range, measure.uncapped.length)
    return [cells.labels[cell] for cell in present], terms


def figures(cells: Labelled, measure: Measure) -> list[Logger]:
    labels, terms = _terms(cells, measure)
    estimate = pdis(terms)
    return [
        Logger(
            logger=label,
            rows=round(terms.count[cell]),
            ess=terms.ess[cell],
            mean_weight=terms.final_weight.value[cell],
            logged_value=terms.logged.value[cell],
            value=estimate.value[cell],
            stderr=estimate.stderr[cell],
        )
        for cell, label in enumerate(labels)
    ]


def variance_weighted(cells: Labelled, measure: Measure) -> Iterator[Variant]:
    """Each logger's estimate, weighted by n / var. It does not exist if one logger's terms never vary."""
    _, terms = _terms(cells, measure)
    name = "pdis" if measure.study.logs.episode else "ips"
    for label, estimator in ({name: pdis} | ({"dr": dr} if terms.has_model else {})).items():
        each = estimator(terms)
        varies = each.stderr > 1e-7 * np.abs(each.value)
        precision = np.where(varies, terms.count / (terms.count - 1) / each.stderr**2, np.nan)
        share = precision / precision.sum()
        parts = each * share
        # One user's rows may come from several loggers, and then their errors go together.
        influence = parts.influence.sum(axis=0) if terms.tally.grouped else parts.influence
        yield Variant(
            estimator=f"weighted_{label}",
            value=parts.value.sum(),
            stderr=np.sqrt(np.sum(influence**2)),
            mean_weight=share @ terms.final_weight.value,
        )
