"""Great Expectations judges the profile: Polars has measured every row, and each measurement is a `Check`."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf, isnan
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.core.expect_column_values_to_be_between import ExpectColumnValuesToBeBetween
from great_expectations.expectations.metadata_types import FailureSeverity

from ope.errors import Check
from ope.result import plain

_ONE_AT_A_TIME = threading.Lock()  # Great Expectations' context is global, and threads that share it get wrong results


def validate(frame: pd.DataFrame, suite: Callable[[], gx.ExpectationSuite], result_format: str) -> dict[str, Any]:
    """Great Expectations' result, as strict JSON. The suite is made here, since it binds to the current context."""
    with _ONE_AT_A_TIME:
        stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
        quiet = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
        context = gx.get_context(quiet, mode="ephemeral")
        asset = context.data_sources.add_pandas("opegate").add_dataframe_asset("frame")
        batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
        outcome: Any = batch.validate(suite(), result_format=result_format)  # type: ignore[call-overload]
    return dict(json.loads(json.dumps(outcome.to_json_dict(), default=str), parse_constant=lambda _: None))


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
