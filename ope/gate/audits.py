"""Audits of mean weights that the pooled one would hide: of a canary, of each position, and of each logger."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.aggregates.grouped import GroupedSums
from ope.diagnostics.loggers import by_logger, is_balanced
from ope.errors import Check
from ope.formatting import percent
from ope.inference.analysis import RewardAnalysis
from ope.inference.support import AUDIT_ALPHA, limits, mean_weight_range

_SLACK = 2e-3  # what rounded probabilities can take from a mean weight


def canary_checks(name: str, analysis: RewardAnalysis) -> Iterator[Check]:
    """The score test for the share: the mean of candidate / mixture is 1 if it is right, and more if it is too small.

    A wrong share spoils production's value, so the check concerns every candidate.
    """
    if not analysis.canary:
        return
    mean = analysis.uncapped.final_weight.value[0]
    low, high = mean_weight_range(analysis.uncapped, heavy=1 / analysis.canary / analysis.users)
    error = max(low - 1, 1 - high, 0)
    yield Check(
        check="canary_share",
        kind="audit",
        severity="invalid" if error > analysis.study.gate.propensity_tolerance else "hold",
        observed=error,
        measured=mean,
        high=_SLACK,
        message=f"The logs do not fit a canary that gives {name} {percent(analysis.canary)} of the traffic: its mean "
        f"weight is {mean:.3g}, where that would give 1. It seems to have had {'more' if mean > 1 else 'less'}.",
        remedy="Declare canary, canary_since and canary_until as it really ran. Without [production], the propensity "
        "must be production's probability on the canary's rows too, or else set logs.propensity_is_mixture. If a user "
        "stays in the canary, name logs.user.",
    )


def position_checks(name: str, analysis: RewardAnalysis) -> Iterator[Check]:
    """For rankings whose positions are weighted independently."""
    terms = analysis.uncapped
    if not (terms.by_position and terms.steps):
        return
    weighted, units = terms.steps.weighted, terms.steps.plain.term("sample_weight")[0]
    weight = weighted.term("weight")[0] * np.exp(weighted.scale("weight")[0])[:, None] / units[0, 0]
    mean = Mean(weight[:, 0], weight[:, 1:] - weight[:, :1] * units[:, 1:] / units[0, 0])
    lows = np.nan_to_num(limits(mean, terms.independent_by_step, analysis.users, AUDIT_ALPHA / len(weight))[0])
    places = [f"in place {place} of the slate" for place in range(1, len(lows) + 1)]
    heaviest = _heaviest("position_weight", name, analysis, places, mean.value, lows)
    yield replace(heaviest, remedy="Give both policies' marginal probabilities of the item at that position.")


def logger_checks(name: str, loggers: GroupedSums | None, analysis: RewardAnalysis) -> Iterator[Check]:
    if not loggers or is_balanced(analysis.study.logs):
        return
    labels, terms = by_logger(loggers, analysis)
    each = (replace(terms, tally=terms.tally[[cell]]) for cell in range(len(labels)))
    lows = np.array([mean_weight_range(one, AUDIT_ALPHA / len(labels))[0] for one in each])
    places = [f"on the rows of logger {label!r}" for label in labels]
    yield replace(
        _heaviest("logger_weight", name, analysis, places, terms.final_weight.value, lows),
        remedy="Give each row its own logger's propensity. If the column is the mixture's, name it as "
        "mixture_propensity too.",
    )


def _heaviest(check: str, name: str, analysis: RewardAnalysis, places: list[str], means: Floats, lows: Floats) -> Check:
    """Of the place whose mean weight has the highest lower limit."""
    worst = int(lows.argmax())
    return Check(
        check=check,
        candidate=name,
        kind="audit",
        observed=float(lows[worst]),
        measured=float(means[worst]),
        high=1 + analysis.study.gate.propensity_tolerance,
        message=f"Mean weight {places[worst]} is {means[worst]:.3g} (at least {lows[worst]:.3g}); right probabilities "
        "give at most 1.",
    )
