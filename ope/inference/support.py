"""Checks that the propensities are right, and that the logs cover what a candidate would do."""

from collections.abc import Iterator
from math import log

import numpy as np
from scipy.special import stdtrit

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.aggregates.propensities import Audit
from ope.config.gate import Gate
from ope.config.study import Study
from ope.errors import Check
from ope.estimators.terms import Terms, users_of

AUDIT_ALPHA = 1e-4  # for calling right propensities wrong, in each check on each night
SUSPICION = 0.01  # for signs that only make the gate stricter
CONTRADICTION = 1e-3  # for signs that would cost a healthy candidate its launch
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
            measured=worst.mean,
            high=1 + gate.propensity_tolerance,
            message=f"Action {worst.action!r} was logged {worst.mean:.3g} times as often as its propensities say "
            f"(at least {worst.lower:.3g}); right propensities give at most 1.",
            remedy=_REMEDY,
        )


def error_level(study: Study) -> float:
    """The level at which an error in the propensities is charged to the lift. Production has its own audit."""
    return CONTRADICTION if study.production else SUSPICION


def misstatement(audit: Audit | None, level: float) -> float:
    """The relative error that the audit shows in the propensities, even if it is within the tolerance; or else 0."""
    worst = audit.worst(level) if audit else None
    return worst.mean - 1 if worst and worst.lower > 1 else 0.0


def mean_weight_range(uncapped: Terms, tail: float = AUDIT_ALPHA, heavy: float = 0) -> tuple[float, float]:
    """Limits on the true mean weight. Right propensities and support make it 1."""
    (low,), (high,) = limits(uncapped.final_weight, uncapped.independent, users_of(uncapped)[0], tail, heavy)
    return (float(low), float(high)) if np.isfinite(low) else (0.0, np.inf)


def limits(weight: Mean, units: Floats, users: float, tail: float, heavy: float = 0) -> tuple[Floats, Floats]:
    """Limits on mean weights that each err with probability `tail`.

    They allow for a few units that the sample missed: with no weight, or with a `heavy` share of it.
    """
    mean, noise = weight.value, -stdtrit(units - 1, tail) * weight.stderr
    return mean - noise + log(tail) * abs(mean) / users, mean + noise - log(tail) * max(1 / users, heavy)


def weight_checks(candidate: str, uncapped: Terms, gate: Gate) -> Iterator[Check]:
    mean, (low, high) = uncapped.final_weight.value[0], mean_weight_range(uncapped)
    yield Check(
        check="mean_weight",
        candidate=candidate,
        kind="audit",
        observed=low,
        measured=mean,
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
        measured=mean,
        low=FULL_SUPPORT,
        high=None,
        message=f"Mean weight is {mean:.3g}, where full support gives 1: the logs show nothing of about "
        f"{max(1 - mean, 0):.1%} of what this candidate would do.",
    )
