"""The levels of the tests on the logs themselves, and whether the logs cover what a candidate would do."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np
from scipy.special import stdtrit

from ope.errors import Check
from ope.estimators.terms import Terms, users_of

AUDIT_ALPHA = 1e-4  # The level of each test that can call the logs invalid.
SUSPICION = 0.01  # The level of each test that only makes the gate stricter, such as that for a change in the lift.
CONTRADICTION = 1e-3  # The level of each test that would cost a healthy candidate its launch.
FULL_SUPPORT = 0.999  # A mean weight this high counts as full support.


@dataclass(frozen=True)
class Misstatement:
    """An error in the propensities that the audit has shown, though it is within the tolerance."""

    size: float = 0  # as a share of all the weight
    beyond_rounding: bool = False  # if so, it may lie on the very rows whose rewards would mislead most
    seen: str = ""
    remedy: str = ""


def mean_weight_range(uncapped: Terms, tail: float = AUDIT_ALPHA, heavy: float = 0) -> tuple[float, float]:
    """Limits on the true mean weight. Right propensities and support make it 1.

    They allow for a few units that the sample missed: with no weight, or with a `heavy` share of it.
    """
    weight, users = uncapped.final_weight, users_of(uncapped)[0]
    mean, noise = weight.value[0], -stdtrit(uncapped.independent[0] - 1, tail) * weight.stderr[0]
    low, high = mean - noise + log(tail) * abs(mean) / users, mean + noise - log(tail) * max(1 / users, heavy)
    return (float(low), float(high)) if np.isfinite(low) else (0.0, np.inf)


def support_checks(candidate: str, uncapped: Terms) -> Iterator[Check]:
    mean, (_, high) = uncapped.final_weight.value[0], mean_weight_range(uncapped)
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
