"""Whether the logs hold the canary that the config declares."""

from collections.abc import Iterator

from ope.errors import Check
from ope.formatting import percent
from ope.inference.analysis import RewardAnalysis
from ope.inference.support import mean_weight_range

_SLACK = 2e-3  # what rounded probabilities can take from a mean weight


def canary_checks(name: str, analysis: RewardAnalysis) -> Iterator[Check]:
    """The score test for the share: the mean of candidate / mixture is 1 if it is right, and more if it is too small.

    A wrong share spoils production's value, so the check concerns every candidate.
    """
    if not analysis.canary:
        return
    terms = analysis.uncapped
    mean, (low, high) = (
        terms.final_weight.value[0],
        mean_weight_range(terms, heavy=1 / analysis.canary / analysis.users),
    )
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
