"""Every check on a window, and Great Expectations' judgement of them."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

from ope._base import total
from ope.data.profile import COLUMN_ABSENT, EVALUATED, SET_ASIDE
from ope.errors import Check
from ope.expectations.custom_checks import suite_checks
from ope.summarise import Days, DaySummary
from ope.tasks.scan.evaluate import scan_checks
from ope.tasks.state.window import WindowSummary
from ope.tasks.validation.completeness import watch_checks
from ope.tasks.validation.custom_suite import suite_outcomes


@dataclass(frozen=True)
class Validation:
    checks: list[Check]
    expectations: list[dict[str, Any]] = field(default_factory=list)  # Great Expectations' results, as JSON
    days_read: frozenset[date | None] = frozenset()  # for the user's own suite


def measure_window(window: WindowSummary) -> Validation:
    """The checks are not judged yet."""
    outcomes, days_read = suite_outcomes(window)
    checks = [*watch_checks(window), *suite_checks(outcomes), *scan_checks(window.plan.study, window.scan)]
    return Validation(checks, outcomes, frozenset(days_read))


def validate_window(window: WindowSummary) -> Validation:
    from ope.expectations.suite import judge  # Great Expectations is slow to import

    measured = measure_window(window)
    checks, outcome = judge(measured.checks, _rows_screened(window.scan.days))
    return Validation(checks, [outcome, *measured.expectations], measured.days_read)


def _rows_screened(days: Days) -> dict[str | None, int]:
    whole = total(days.values()) or DaySummary()
    profiles = {None: whole.logged.profile} | {name: summary.profile for name, summary in whole.candidates.items()}
    screened = (EVALUATED, SET_ASIDE, COLUMN_ABSENT)
    return {name: sum(profile.counts.get(key, 0) for key in screened) for name, profile in profiles.items()}
