"""A suite of the user's own, run on rows."""

import json
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
from great_expectations import ExpectationSuite
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from ope.errors import ConfigError, require
from ope.expectations.suite import validate

_COLUMN_KEYS = ("column", "column_A", "column_B")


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

    def _build(self) -> ExpectationSuite:
        """Given plain dictionaries, a suite would drop those that it cannot understand."""
        return ExpectationSuite(self.name, [ExpectationConfiguration(**e).to_domain_obj() for e in self.expectations])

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
        outcome = validate(rows.to_pandas(), self._build, "BASIC")
        for expectation in outcome["results"]:
            expectation["result"] = {key: n for key, n in expectation["result"].items() if isinstance(n, int | float)}
            expectation["exception_info"] = {"raised_exception": _raised(expectation["exception_info"])}
        return outcome | {"meta": {"date": day and str(day)}}


def _raised(info: Mapping[str, Any]) -> bool:
    """It is reported for the expectation, or for each of its metrics."""
    return bool(info.get("raised_exception")) or any(_raised(each) for each in info.values() if isinstance(each, dict))
