"""Logs from several policies: each one's own figures, and their variance-weighted mean (Agarwal et al., 2017)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ope.aggregates.grouped import GroupedSums
from ope.errors import Check
from ope.estimators import dr, pdis, suite
from ope.estimators.terms import Terms
from ope.inference.analysis import RewardAnalysis
from ope.inference.support import AUDIT_ALPHA, mean_weight_range
from ope.result import Logger, Variant


def _terms(cells: GroupedSums, analysis: RewardAnalysis) -> tuple[list[str], Terms]:
    present = np.flatnonzero(cells.tally.term("count")[:, 0])
    terms = replace(analysis.uncapped, tally=cells.tally[present], steps=None)
    return [cells.labels[cell] for cell in present], terms


def _balanced(analysis: RewardAnalysis) -> bool:
    """Whether the propensity is the mixture's, so that one logger's rows estimate nothing on their own."""
    return analysis.study.logs.mixture_propensity == analysis.study.logs.propensity


def logger_checks(candidate: str, cells: GroupedSums | None, analysis: RewardAnalysis) -> Iterator[Check]:
    """The pooled mean weight would hide a small logger whose propensities are wrong."""
    if not cells or _balanced(analysis):
        return
    labels, terms = _terms(cells, analysis)
    each = (replace(terms, tally=terms.tally[[cell]]) for cell in range(len(labels)))
    lows = [mean_weight_range(one, AUDIT_ALPHA / len(labels))[0] for one in each]
    worst = int(np.argmax(lows))
    yield Check(
        check="logger_weight",
        candidate=candidate,
        kind="audit",
        observed=lows[worst],
        measured=float(terms.final_weight.value[worst]),
        high=1 + analysis.study.gate.propensity_tolerance,
        message=f"Mean weight on the rows of logger {labels[worst]!r} is {terms.final_weight.value[worst]:.3g} "
        f"(at least {lows[worst]:.3g}); right probabilities give at most 1.",
        remedy="Give each row its own logger's propensity. If the column is the mixture's, name it as "
        "mixture_propensity too.",
    )


def figures(cells: GroupedSums, analysis: RewardAnalysis) -> list[Logger]:
    labels, terms = _terms(cells, analysis)
    estimate = pdis(terms) * (np.nan if _balanced(analysis) else 1)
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
    if _balanced(analysis):
        return
    _, terms = _terms(cells, analysis)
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
