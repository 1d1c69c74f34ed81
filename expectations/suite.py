"""The built-in checks as Great Expectations.

Great Expectations cannot read Polars, and a second pass through pandas would cost more than the rest of a night. So our
one pass works out the metrics that each expectation asks for, and the expectation judges those.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite, isnan
from typing import Any

import great_expectations as gx
from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult
from great_expectations.expectations.core.expect_column_max_to_be_between import ExpectColumnMaxToBeBetween
from great_expectations.expectations.core.expect_column_values_to_be_between import ExpectColumnValuesToBeBetween
from great_expectations.expectations.core.expect_column_values_to_be_in_set import ExpectColumnValuesToBeInSet
from great_expectations.expectations.core.expect_column_values_to_not_be_null import ExpectColumnValuesToNotBeNull
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.metadata_types import FailureSeverity
from great_expectations.validator.validation_statistics import calc_validation_statistics

from ope._base import Span
from ope.data.profile import EVALUATED, SET_ASIDE, Profile
from ope.data.rules import Rule
from ope.errors import Check
from ope.result import plain

Rules = Mapping[str | None, Sequence[Rule]]  # of the logs under None, and of each candidate under its name

_NAME = "opegate"
_SEVERITIES = {"invalid": FailureSeverity.CRITICAL, "hold": FailureSeverity.WARNING, "warning": FailureSeverity.INFO}
_ANY_VALUE = Span(-inf, inf)
_LARGEST = sys.float_info.max  # An expectation needs a bound, and JSON has no infinity.


def judge(
    checks: Sequence[Check], rules: Rules, profiles: Mapping[str | None, Profile]
) -> tuple[list[Check], dict[str, Any]]:
    """The checks as Great Expectations judged them, and its result as JSON."""
    by_check = {(owner, rule.check, rule.column): rule for owner, own in rules.items() for rule in own}
    results = []
    for check in checks:
        if rule := by_check.get((check.candidate, check.check, check.column or "")):
            expectation = _on_rows(rule, check.candidate)
            metrics = _row_metrics(rule, rules[check.candidate], profiles[check.candidate])
        else:
            expectation, metrics = _on_figure(check), {"column.max": _observed(check)}
        results.append(_result(check, expectation, metrics))
    statistics = calc_validation_statistics(results)._asdict()
    success, version = statistics.pop("success"), {"great_expectations_version": gx.__version__}
    outcome = ExpectationSuiteValidationResult(success, results, _NAME, statistics=statistics, meta=version)
    judged = [replace(check, passed=bool(result.success)) for check, result in zip(checks, results, strict=True)]
    return judged, plain(outcome.to_json_dict())  # type: ignore[no-untyped-call]


def exported(rules: Rules, max_bad_fraction: float) -> dict[str, Any]:
    """A suite that Great Expectations can run on the rows by itself, once `ExpectationSuite(**document)` loads it."""
    expectations = [
        _on_rows(rule, owner, mostly=1 - max_bad_fraction if rule.tolerable else 1)
        for owner, own in rules.items()
        for rule in own
        if rule.safe
    ]
    return dict(gx.ExpectationSuite(_NAME, expectations).to_json_dict())


def _on_rows(rule: Rule, candidate: str | None, **options: Any) -> Expectation:
    name = f"{candidate or 'logs'}: {rule.column} {rule.requirement}"
    if not rule.safe:  # It compares rows or columns, so its column is whether each row keeps it.
        return ExpectColumnValuesToBeInSet(column=name, value_set=[True], description=name, **options)
    if rule.safe == _ANY_VALUE:
        return ExpectColumnValuesToNotBeNull(column=rule.column, description=name, **options)
    low, high = (bound if isfinite(bound) else None for bound in (rule.safe.low, rule.safe.high))
    return ExpectColumnValuesToBeBetween(column=rule.column, min_value=low, max_value=high, description=name, **options)


def _row_metrics(rule: Rule, rules: Sequence[Rule], profile: Profile) -> dict[str, float]:
    """By Great Expectations' names for them."""
    broken = {name: violation.rows for name, violation in profile.violations.items()}
    not_null = [other for other in rules if other.alias == rule.alias and other.safe == _ANY_VALUE]
    return {
        "table.row_count": profile.counts.get(EVALUATED, 0) + profile.counts.get(SET_ASIDE, 0),
        "column_values.nonnull.unexpected_count": broken.get(not_null[0].name, 0) if not_null and rule.safe else 0,
        "column_values.between.unexpected_count": broken.get(rule.name, 0),
        "column_values.in_set.unexpected_count": broken.get(rule.name, 0),
    }


def _on_figure(check: Check) -> Expectation:
    """A figure of the whole window, such as the mean weight, stands as a column with one value."""
    name = f"{check.candidate or 'logs'}: {check.check.replace('_', ' ')}"
    if check.column:
        name += f" ({check.column})"
    if check.measured is not None:
        name += ", confidence limit"
    low = -_LARGEST if check.low is None and check.high is None else check.low
    return ExpectColumnMaxToBeBetween(column=name, min_value=low, max_value=check.high, description=name)


def _observed(check: Check) -> float:
    """A figure that is not a number must fail."""
    if isnan(check.observed):
        return -inf if check.high is None else inf
    return float(check.observed)


def _result(check: Check, expectation: Expectation, metrics: Mapping[str, float]) -> ExpectationValidationResult:
    expectation.severity = _SEVERITIES[check.severity]
    expectation.meta = {"check": check.check, "column": check.column, "candidate": check.candidate}
    wanted = expectation.get_validation_dependencies().metric_configurations
    # The values that broke a rule are raw rows, and are not kept. Any other metric must be given, or it would pass.
    given = {each.id: None if name.endswith("unexpected_values") else metrics[name] for name, each in wanted.items()}
    result = expectation.metrics_validate(given)
    if not result.success:  # A check's words describe its failure.
        result.meta = {"message": check.message, "remedy": check.remedy}
    return result
