"""Great Expectations judges the profile: Polars has measured every row, and each measurement is a `Check`."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf, isnan
from typing import Any

import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.expectations.core.expect_column_values_to_be_between import ExpectColumnValuesToBeBetween
from great_expectations.expectations.metadata_types import FailureSeverity

from ope.checks import Check
from ope.expectations.context import validate
from ope.result import plain

_SUBJECT = ("candidate", "column", "observed")
_SEVERITIES = {"invalid": FailureSeverity.CRITICAL, "hold": FailureSeverity.WARNING, "warning": FailureSeverity.INFO}


def judge(checks: Sequence[Check]) -> tuple[list[bool], dict[str, Any]]:
    """Which checks pass, and Great Expectations' result.

    Checks that share a name and bounds form one column and one expectation, so candidates add rows and little time.
    """
    alike = defaultdict(list)
    for index, check in enumerate(checks):
        alike[check.check, check.severity, check.low, check.high].append(index)
    columns = {f"{number}:{key[0]}": indexes for number, (key, indexes) in enumerate(alike.items())}
    profile = pd.DataFrame(
        {column: pd.Series({at: _observed(checks[at]) for at in indexes}) for column, indexes in columns.items()}
    )
    expectations = [_expectation(column, checks[indexes[0]]) for column, indexes in columns.items()]
    outcome = validate(profile, lambda: ExpectationSuite("profile", expectations), "COMPLETE")

    passed: set[int] = set()
    for found in outcome["results"]:
        if (failed := found["result"].get("unexpected_index_list")) is None:
            raise RuntimeError(f"Great Expectations could not judge the profile: {found['exception_info']}")
        indexes = columns[found["expectation_config"]["kwargs"]["column"]]
        passed |= {*indexes} - {*failed}
        found["meta"] = {str(at): {key: plain(getattr(checks[at], key)) for key in _SUBJECT} for at in indexes}
    return [index in passed for index in range(len(checks))], outcome


def _observed(check: Check) -> float:
    """Great Expectations skips NaN, which must fail."""
    if isnan(check.observed):
        return -inf if check.high is None else inf
    return float(check.observed)


def _expectation(column: str, check: Check) -> ExpectColumnValuesToBeBetween:
    low = -inf if check.low is None and check.high is None else check.low
    return ExpectColumnValuesToBeBetween(
        column=column, min_value=low, max_value=check.high, severity=_SEVERITIES[check.severity]
    )
