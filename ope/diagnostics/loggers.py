"""Logs from several policies: each one's own figures, and their variance-weighted mean (Agarwal et al., 2017)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ope.aggregates.grouped import GroupedSums
from ope.config.logs import Logs
from ope.estimators import dr, pdis, suite
from ope.estimators.terms import Terms
from ope.inference.analysis import RewardAnalysis
from ope.result import Logger, Variant


def by_logger(cells: GroupedSums, analysis: RewardAnalysis) -> tuple[list[str], Terms]:
    present = np.flatnonzero(cells.tally.term("count")[:, 0])
    terms = replace(analysis.uncapped, tally=cells.tally[present], steps=None)
    return [cells.labels[cell] for cell in present], terms


def is_balanced(logs: Logs) -> bool:
    """Whether the propensity is the mixture's, so that one logger's rows estimate nothing on their own."""
    return logs.mixture_propensity == logs.propensity


def figures(cells: GroupedSums, analysis: RewardAnalysis) -> list[Logger]:
    labels, terms = by_logger(cells, analysis)
    estimate = pdis(terms) * (np.nan if is_balanced(analysis.study.logs) else 1)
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


def variance_weighted(cells: GroupedSums, analysis: RewardAnalysis) -> Iterator[Variant]:
    """Each logger's estimate, weighted by n / var. It does not exist if one logger's terms never vary."""
    if is_balanced(analysis.study.logs):
        return
    _, terms = by_logger(cells, analysis)
    name = "pdis" if "pdis" in suite(analysis.study.logs, terms) else "ips"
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
