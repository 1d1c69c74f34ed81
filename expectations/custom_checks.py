"""The results of a user's own suite, as checks."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ope.errors import Check


def suite_checks(outcomes: list[dict[str, Any]]) -> Iterator[Check]:
    """One for each expectation: the number of days on which it failed."""
    by_expectation: dict[str, list[tuple[str | None, dict[str, Any]]]] = {}
    for outcome in outcomes:
        for expectation in outcome["results"]:
            config = expectation["expectation_config"]
            key = json.dumps([config["type"], config["kwargs"], config.get("severity")], sort_keys=True)
            by_expectation.setdefault(key, []).append((outcome["meta"]["date"], expectation))
    for _, results in sorted(by_expectation.items()):
        config, failed = results[0][1]["expectation_config"], [each for each in results if not each[1]["success"]]
        column = config["kwargs"].get("column")
        details = "; ".join(f"{f'on {day} ' if day else ''}{_seen(expectation)}" for day, expectation in failed[:3])
        yield Check(
            check="suite",
            column=column,
            kind="watch",
            severity="invalid" if config.get("severity", "critical") == "critical" else "warning",
            observed=len(failed),
            message=f"{config['type']}{f' on column {column!r}' if column else ''}: {details or 'it holds'}.",
            remedy="Repair the logs, or change the expectation in watch.suite.",
        )


def _seen(expectation: Mapping[str, Any]) -> str:
    result = expectation["result"]
    if expectation["exception_info"]["raised_exception"]:
        return "it cannot be evaluated, as when its column is missing or of another type"
    if "unexpected_count" in result:
        return f"{result['unexpected_count']:,} of {result.get('element_count', 0):,} rows fail"
    return f"it fails with {result['observed_value']}" if "observed_value" in result else "it fails"
