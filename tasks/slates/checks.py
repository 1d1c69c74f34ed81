"""Checks on whether a weighting suits the logs."""

from collections.abc import Iterator

from ope.aggregates.logs import LogSummary
from ope.config.study import Study
from ope.errors import Check
from ope.tasks.slates.examination import examination_checks
from ope.tasks.slates.policies import never_repeats
from ope.weights import layout_of


def slate_checks(study: Study, logged: LogSummary) -> Iterator[Check]:
    yield from examination_checks(logged.fits, study.logs.examination)
    production, logs = study.production, study.logs
    several = logged.propensities is not None and logged.propensities.sum() > sum(logged.openings.values())
    # The pseudo-inverse weight is a sum of ratios only if production fills each position on its own.
    if "independent_draws" in layout_of(logs).assumes and production and never_repeats(production, logs) and several:
        yield Check(
            check="independent_draws",
            kind="support",
            severity="hold",
            observed=1,
            message='weighting = "pseudo_inverse" is biased here: it needs positions that are filled independently, '
            "and [production] never shows an item twice.",
            remedy='Use "whole", or with a reward for each position "cascade", "independent" or "position_based".',
        )
