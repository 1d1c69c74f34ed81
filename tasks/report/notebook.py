"""A result as a notebook shows it: frames, and charts that draw themselves."""

from statistics import NormalDist
from typing import Any

import polars as pl

from ope.errors import require
from ope.result import CandidateResult, Result

_TABLES = ("candidates", "comparisons", "estimates", "sweep", "segments", "days", "variants", "loggers", "risk")


class Picture(str):
    """SVG text that a notebook draws."""

    def _repr_svg_(self) -> str:
        return str(self)


class Pictures(dict[str, Picture]):
    def _repr_html_(self) -> str:
        return "".join(f"<div>{picture}</div>" for picture in self.values())

    def __repr__(self) -> str:
        return f"<charts: {', '.join(self)}>"


def frame(result: Result, table: str) -> pl.DataFrame:
    require(table in _TABLES, f"There is no table {table!r}; choose from {', '.join(_TABLES)}.")
    named = result.candidates.items()
    if table == "candidates":
        rows = [{"candidate": name, **_flat(candidate)} for name, candidate in named]
    elif table == "comparisons":
        rows = [vars(pair) for pair in result.comparisons]
    else:
        rows = [{"candidate": name, **vars(row)} for name, candidate in named for row in getattr(candidate, table)]
    frame = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
    if "stderr" not in frame.columns:
        return frame
    # These are plain 95% intervals around each estimator. Unlike the gate's bounds, they ignore what a cap removes.
    value, margin = pl.col("value"), NormalDist().inv_cdf(0.975) * pl.col("stderr")
    return frame.with_columns(lower=value - margin, upper=value + margin)


def _flat(candidate: CandidateResult) -> dict[str, Any]:
    figures = {key: value for key, value in vars(candidate).items() if not isinstance(value, list | dict)}
    first = dict.fromkeys(("verdict", "value", "lift", "lift_lower", "lift_upper", "ess", "mean_weight"))
    return first | figures | {"reason": " ".join(reason.message for reason in candidate.reasons)}
