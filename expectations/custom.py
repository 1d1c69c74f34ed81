"""A suite of the user's own, run on rows, and its results as checks."""

import json
import threading
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import great_expectations as gx
import polars as pl
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from ope.errors import Check, ConfigError, require
from ope.result import plain

_COLUMN_KEYS = ("column", "column_A", "column_B")
_ONE_AT_A_TIME = threading.Lock()  # Great Expectations' context is global, and threads that share it get wrong results.


class OwnSuite:
    def __init__(self, path: str) -> None:
        try:
            document = json.loads(Path(path).read_bytes())
            self.name, self.expectations = str(document.get("name", "suite")), list(document["expectations"])
            self._build()
        except OSError as error:
            raise ConfigError(f"watch.suite: cannot read {path}: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError, AttributeError, GreatExpectationsError) as error:
            raise ConfigError(
                f"watch.suite: {path} is not a Great Expectations suite ({type(error).__name__}: {error}). "
                "Write it with json.dumps(suite.to_json_dict())."
            ) from None
        require(self.expectations, f"watch.suite: {path} holds no expectations.")

    def _build(self) -> gx.ExpectationSuite:
        """Given plain dictionaries, a suite would drop those that it cannot understand."""
        expectations = [ExpectationConfiguration(**each).to_domain_obj() for each in self.expectations]
        return gx.ExpectationSuite(self.name, expectations)

    @property
    def columns(self) -> set[str] | None:
        """Those that it looks at, or None if it may look at any."""
        named: set[str] = set()
        for kwargs in (each.get("kwargs", {}) for each in self.expectations):
            own = [kwargs[key] for key in _COLUMN_KEYS if key in kwargs]
            if not own or kwargs.get("row_condition") or kwargs.get("column_index") is not None:
                return None
            named.update(own)
        return named

    def run(self, rows: pl.DataFrame, day: date | None) -> dict[str, Any]:
        """Great Expectations' result, with only its numbers: the values that it quotes are raw rows."""
        with _ONE_AT_A_TIME:
            stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
            quiet = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
            source = gx.get_context(quiet, mode="ephemeral").data_sources.add_pandas("opegate")
            whole = source.add_dataframe_asset("frame").add_batch_definition_whole_dataframe("whole")
            result = whole.get_batch({"dataframe": rows.to_pandas()}).validate(self._build(), result_format="BASIC")
        outcome: dict[str, Any] = plain(result.to_json_dict())  # type: ignore[no-untyped-call]
        for expectation in outcome["results"]:
            expectation["result"] = {key: n for key, n in expectation["result"].items() if isinstance(n, int | float)}
            expectation["exception_info"] = {"raised_exception": _raised(expectation["exception_info"])}
        return outcome | {"meta": {"date": day and str(day)}}


def _raised(info: Mapping[str, Any]) -> bool:
    """It is reported for the expectation, or for each of its metrics."""
    return bool(info.get("raised_exception")) or any(_raised(each) for each in info.values() if isinstance(each, dict))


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
