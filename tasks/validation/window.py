"""Every check on a window, and Great Expectations' judgement of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

from ope import weights
from ope._base import total
from ope.config.study import Study
from ope.data import columns as c
from ope.data.profile import Profile
from ope.data.rules import Rule
from ope.errors import Check
from ope.expectations.custom import suite_checks
from ope.expectations.suite import Rules, exported, judge
from ope.summarise import Days
from ope.tasks.scan.batches import log_columns
from ope.tasks.scan.evaluate import scan_checks
from ope.tasks.scan.late_start import from_their_starts
from ope.tasks.state.window import WindowSummary
from ope.tasks.validation.completeness import watch_checks
from ope.tasks.validation.custom_suite import suite_outcomes
from ope.weights.candidate_rules import candidate_rules


@dataclass(frozen=True)
class Validation:
    checks: list[Check]
    expectations: list[dict[str, Any]]  # Great Expectations' results, as JSON
    days_read: frozenset[date | None]  # for the user's own suite


def validate_window(window: WindowSummary) -> Validation:
    study = window.plan.study
    outcomes, days_read = suite_outcomes(window, study.watch.suite) if study.watch.suite else ([], set())
    checks = [*watch_checks(window), *suite_checks(outcomes), *scan_checks(study, window.scan)]
    judged, outcome = judge(checks, _rules(study), _profiles(study.candidates, from_their_starts(window.scan.days)))
    return Validation(judged, [outcome, *outcomes], frozenset(days_read))


def exported_suite(study: Study) -> dict[str, Any]:
    """The rules on the columns that the logs hold. Those on what is worked out from them are left out."""
    logged = {*log_columns(study)}
    if study.production:  # It can stand in for the propensities.
        logged.discard(c.PROPENSITY)
    logged |= {c.target(name) for name, candidate in study.candidates.items() if candidate.target}
    logged |= {c.v_target(name) for name in study.candidates}

    def applies(rule: Rule) -> bool:
        # Where a row is a whole slate its cells may be lists, and Great Expectations cannot look inside those.
        return rule.alias in logged and (rule.check == "not_null" or not study.logs.shown)

    rules = {owner: list(filter(applies, own)) for owner, own in _rules(study).items()}
    return exported(rules, study.logs.max_bad_fraction)


def _rules(study: Study) -> Rules:
    return {None: weights.rules(study), **{name: candidate_rules(study, name) for name in study.candidates}}


def _profiles(candidates: Iterable[str], days: Days) -> dict[str | None, Profile]:
    profiles: dict[str | None, Profile] = {None: total(day.logged.profile for day in days.values()) or Profile()}
    for name in candidates:
        own = (day.candidates[name].profile for day in days.values() if name in day.candidates)
        profiles[name] = total(own) or Profile()
    return profiles
