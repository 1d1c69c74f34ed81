"""Checks that the propensities are right, and that the logs cover what a candidate would do."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from ope.audit import Audit
from ope.checks import Check
from ope.settings.gate import Gate
from ope.terms import Terms

AUDIT_ALPHA = 1e-4  # for calling right propensities wrong, in each check on each night
_REMEDY = "Log the probability with which the action was really taken, after any filter, fallback or override."


def audit_checks(audit: Audit | None, gate: Gate) -> Iterator[Check]:
    if audit and (worst := audit.worst(AUDIT_ALPHA)):
        yield Check(
            check="propensity_audit",
            kind="audit",
            observed=worst.lower,
            high=1 + gate.propensity_tolerance,
            message=f"Action {worst.action!r} was logged {worst.mean:.3g} times as often as its propensities say "
            f"(at least {worst.lower:.3g}); right propensities give at most 1.",
            remedy=_REMEDY,
        )


def mean_weight_range(uncapped: Terms) -> tuple[float, float]:
    """Limits that hold the true mean weight all but surely. Right propensities and full support make it 1."""
    mean = uncapped.final_weight
    half = np.nan_to_num(-stdtrit(uncapped.independent - 1, AUDIT_ALPHA) * mean.stderr, nan=np.inf, posinf=np.inf)
    low, high = mean.value[0] - half[0], mean.value[0] + half[0]
    return (float(low), float(high)) if np.isfinite(high) else (0.0, np.inf)


def weight_checks(candidate: str, uncapped: Terms, gate: Gate) -> Iterator[Check]:
    mean, (low, high) = uncapped.final_weight.value[0], mean_weight_range(uncapped)
    yield Check(
        check="mean_weight",
        candidate=candidate,
        kind="audit",
        observed=low,
        high=1 + gate.propensity_tolerance,
        message=f"Mean weight is {mean:.3g} (at least {low:.3g}); right probabilities give at most 1.",
        remedy=f"{_REMEDY} Check too that the candidate's probabilities sum to 1.",
    )
    yield Check(
        check="support",
        candidate=candidate,
        kind="support",
        severity="warning",
        observed=min(high, 2),
        low=0.999,
        high=None,
        message=f"Mean weight is {mean:.3g}, where full support gives 1: the logs show nothing of about "
        f"{max(1 - mean, 0):.1%} of what this candidate would do.",
        remedy="Log more exploration of the actions that it prefers.",
    )
