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

_SEVERITIES = {"invalid": FailureSeverity.CRITICAL, "hold": FailureSeverity.WARNING, "warning": FailureSeverity.INFO}


class ProfileJudge:
    """A `Judge` that keeps Great Expectations' results.

    Checks that share a name and bounds form one column and one expectation, so candidates add rows and little time.
    """

    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []

    def __call__(self, checks: Sequence[Check]) -> list[bool]:
        alike = defaultdict(list)
        for index, check in enumerate(checks):
            alike[check.check, check.severity, check.low, check.high].append(index)
        columns = {f"{number}:{key[0]}": indexes for number, (key, indexes) in enumerate(alike.items())}
        profile = pd.DataFrame(
            {column: pd.Series({at: _observed(checks[at]) for at in indexes}) for column, indexes in columns.items()}
        )
        expectations = [_expectation(column, [checks[at] for at in indexes]) for column, indexes in columns.items()]
        outcome = validate(profile, lambda: ExpectationSuite("profile", expectations), "COMPLETE")

        passed: set[int] = set()
        for found in outcome["results"]:
            if (failed := found["result"].get("unexpected_index_list")) is None:
                raise RuntimeError(f"Great Expectations could not judge the profile: {found['exception_info']}")
            passed |= {*columns[found["expectation_config"]["kwargs"]["column"]]} - {*failed}
        self.results.append(outcome)
        return [index in passed for index in range(len(checks))]


def _observed(check: Check) -> float:
    """Great Expectations skips NaN, which must fail."""
    if isnan(check.observed):
        return -inf if check.high is None else inf
    return float(check.observed)


def _expectation(column: str, checks: Sequence[Check]) -> ExpectColumnValuesToBeBetween:
    first = checks[0]
    return ExpectColumnValuesToBeBetween(
        column=column,
        min_value=-inf if first.low is None and first.high is None else first.low,
        max_value=first.high,
        severity=_SEVERITIES[first.severity],
        meta={"checks": [{key: plain(getattr(c, key)) for key in ("candidate", "column", "observed")} for c in checks]},
    )
