"""Checks that the propensities are right, and that the logs cover what a candidate would do."""

from collections.abc import Iterator
from math import log

import numpy as np
from scipy.special import stdtrit

from ope.audit import Audit
from ope.checks import Check
from ope.settings.gate import Gate
from ope.terms import Terms
from ope.users import users_of

AUDIT_ALPHA = 1e-4  # for calling right propensities wrong, in each check on each night
SUSPICION = 0.01  # for signs that only make the gate stricter
FULL_SUPPORT = 0.999  # a mean weight that rounding can explain
_REMEDY = (
    "Log the probability with which the action was really taken, unrounded and after any filter, fallback or override. "
    "If users keep their action from row to row, declare the user column."
)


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


def misstatement(audit: Audit | None) -> float:
    """The relative error that the audit shows in the propensities, even if it is within the tolerance; or else 0."""
    worst = audit.worst(SUSPICION) if audit else None
    return worst.mean - 1 if worst and worst.lower > 1 else 0.0


def mean_weight_range(uncapped: Terms, tail: float = AUDIT_ALPHA, heavy: float = 0) -> tuple[float, float]:
    """Limits on the true mean weight that each err with probability `tail`. Right propensities and support make it 1.

    They allow for a few units that the sample missed: with no weight, or with a `heavy` share of it.
    """
    mean, stderr = float(uncapped.final_weight.value[0]), uncapped.final_weight.stderr[0]
    noise, each = -stdtrit(uncapped.independent[0] - 1, tail) * stderr, 1 / users_of(uncapped)[0]
    low, high = mean - noise + log(tail) * abs(mean) * each, mean + noise - log(tail) * max(each, heavy)
    return (float(low), float(high)) if np.isfinite(low) else (0.0, np.inf)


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
        low=FULL_SUPPORT,
        high=None,
        message=f"Mean weight is {mean:.3g}, where full support gives 1: the logs show nothing of about "
        f"{max(1 - mean, 0):.1%} of what this candidate would do.",
        remedy="Log more exploration of the actions that it prefers.",
    )
