"""Checks on rankings whose positions are weighted independently. A mean over positions would hide one bad one."""

from collections.abc import Iterator

import numpy as np

from ope.aggregates.delta_method import Mean
from ope.errors import Check
from ope.inference.analysis import RewardAnalysis
from ope.inference.support import AUDIT_ALPHA, limits


def position_checks(candidate: str, analysis: RewardAnalysis) -> Iterator[Check]:
    terms = analysis.uncapped
    if not (terms.by_position and terms.steps):
        return
    weighted, units = terms.steps.weighted, terms.steps.plain.term("sample_weight")[0]
    weight = weighted.term("weight")[0] * np.exp(weighted.scale("weight")[0])[:, None] / units[0, 0]
    mean = Mean(weight[:, 0], weight[:, 1:] - weight[:, :1] * units[:, 1:] / units[0, 0])
    lows = np.nan_to_num(limits(mean, terms.independent_by_step, analysis.users, AUDIT_ALPHA / len(weight))[0])
    worst = int(lows.argmax())
    yield Check(
        check="position_weight",
        candidate=candidate,
        kind="audit",
        observed=float(lows[worst]),
        measured=float(mean.value[worst]),
        high=1 + analysis.study.gate.propensity_tolerance,
        message=f"Mean weight in place {worst + 1} of the slate is {mean.value[worst]:.3g} (at least "
        f"{lows[worst]:.3g}); right probabilities give at most 1.",
        remedy="Give both policies' marginal probabilities of the item at that position.",
    )
