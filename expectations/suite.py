"""Great Expectations judges the profile: Polars has measured every row, and each measurement is a `Check`."""

import json
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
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
from great_expectations.expectations.core.expect_column_max_to_be_between import ExpectColumnMaxToBeBetween
from great_expectations.expectations.metadata_types import FailureSeverity

from ope.errors import Check

_ONE_AT_A_TIME = threading.Lock()  # Great Expectations' context is global, and threads that share it get wrong results
_SEVERITIES = {"invalid": FailureSeverity.CRITICAL, "hold": FailureSeverity.WARNING, "warning": FailureSeverity.INFO}
_LARGEST = sys.float_info.max  # an expectation needs a bound, and JSON has no infinity


@contextmanager
def _context() -> Iterator[Any]:
    with _ONE_AT_A_TIME:
        stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
        quiet = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
        yield gx.get_context(quiet, mode="ephemeral")


def validate(frame: pd.DataFrame, suite: Callable[[], gx.ExpectationSuite], result_format: str) -> dict[str, Any]:
    """Great Expectations' result, as strict JSON. The suite is made here, since it binds to the current context."""
    with _context() as context:
        asset = context.data_sources.add_pandas("opegate").add_dataframe_asset("frame")
        batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
        outcome = batch.validate(suite(), result_format=result_format)
    return dict(json.loads(json.dumps(outcome.to_json_dict(), default=str), parse_constant=lambda _: None))


def suite_of(checks: Sequence[Check]) -> ExpectationSuite:
    """One expectation for each check, on a table of one row that has a column for each, named as `names_of` does."""
    expectations = [
        ExpectColumnMaxToBeBetween(
            column=name,
            min_value=-_LARGEST if check.low is None and check.high is None else check.low,
            max_value=check.high,
            severity=_SEVERITIES[check.severity],
            meta={"check": check.check, "column": check.column, "candidate": check.candidate},
        )
        for name, check in zip(names_of(checks), checks, strict=True)
    ]
    return ExpectationSuite("opegate", expectations)


def exported(checks: Sequence[Check]) -> dict[str, Any]:
    """The suite as Great Expectations writes it, and reads it back with `ExpectationSuite(**document)`."""
    with _context():
        return dict(suite_of(checks).to_json_dict())


def names_of(checks: Sequence[Check]) -> list[str]:
    """Such as "v7: range of p_v7". Repeats are numbered."""
    names, seen = [], Counter[str]()
    for check in checks:
        name = f"{check.candidate or 'logs'}: {check.check.replace('_', ' ')}"
        name += f" of {check.column}" if check.column else ""
        name = name.replace("{", "(").replace("}", ")")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def judge(checks: Sequence[Check], rows: Mapping[str | None, int]) -> tuple[list[Check], dict[str, Any]]:
    """The checks as Great Expectations judged them, and its result.

    `rows` says how many rows the rules saw, for the logs (None) and each candidate. The result of a rule on rows
    gives those counts, as if Great Expectations had seen the rows itself.
    """
    names = names_of(checks)
    profile = pd.DataFrame([[_observed(check) for check in checks]], columns=names)
    outcome = validate(profile, lambda: suite_of(checks), "BASIC")
    by_name = {result["expectation_config"]["kwargs"]["column"]: result for result in outcome["results"]}
    judged = []
    for name, check in zip(names, checks, strict=True):
        result = by_name[name]
        if "observed_value" not in result["result"]:
            raise RuntimeError(f"Great Expectations could not judge {name!r}: {result['exception_info']}")
        if check.kind == "schema" and check.column and check.high == 0 and (seen := rows.get(check.candidate)):
            broken = int(check.observed)
            counts = {"element_count": seen, "unexpected_count": broken, "unexpected_percent": 100 * broken / seen}
            result["result"] |= counts
        result["meta"] = {"message": check.message}
        judged.append(replace(check, passed=result["success"]))
    return judged, outcome | {"results": [by_name[name] for name in names]}


def _observed(check: Check) -> float:
    """Great Expectations skips NaN, which must fail."""
    if isnan(check.observed):
        return -inf if check.high is None else inf
    return float(check.observed)
