"""How a result shows itself in a notebook. The report's libraries are imported only when they are needed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ope.errors import require

if TYPE_CHECKING:
    import polars as pl

_TABLES = ("candidates", "comparisons", "estimates", "sweep", "segments", "days", "variants", "loggers", "risk")


class Chart(str):
    """SVG text that a notebook draws."""

    def _repr_svg_(self) -> str:
        return str(self)


class Charts(dict[str, Chart]):
    def _repr_html_(self) -> str:
        return "".join(f"<div>{chart}</div>" for chart in self.values())

    def __repr__(self) -> str:
        return f"<charts: {', '.join(self)}>"


class Displayable:
    """A base of `Result`, which is what `self` is here. That module imports this one, and so cannot be named."""

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self: Any) -> str:
        from ope.tasks.report import wording

        return "\n".join(wording.overview(self))

    def _repr_html_(self: Any) -> str:
        from ope.tasks.report import fragment

        return fragment(self)

    def to_frame(self, table: str = "candidates") -> pl.DataFrame:
        """A row for each candidate, for each pair, or for each entry of the candidates' list named `table`."""
        import polars as pl

        require(table in _TABLES, f"There is no table {table!r}; choose from {', '.join(_TABLES)}.")
        result = self.to_dict()
        named = result["candidates"].items()
        if table == "candidates":
            rows = [{"candidate": name, **_flat(candidate)} for name, candidate in named]
        elif table == "comparisons":
            rows = result["comparisons"]
        else:
            rows = [{"candidate": name, **row} for name, candidate in named for row in candidate[table]]
        frame = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
        return frame.with_columns(pl.col("date").str.to_date()) if "date" in frame.columns else frame

    def charts(self: Any) -> Charts:
        """The report's charts as SVG, by name: lifts, sweep, clipping, weights, and any families, steps and days."""
        from ope.tasks.report.charts import charts
        from ope.tasks.report.style import joined

        return Charts({name: Chart(joined(drawn)) for name, drawn in charts(self).items()})

    def report(self: Any, path: str | os.PathLike[str]) -> Path:
        """Write the self-contained HTML report."""
        from ope.tasks.report import render

        Path(path).write_text(render(self), encoding="utf-8")
        return Path(path)


def _flat(candidate: dict[str, Any]) -> dict[str, Any]:
    figures = {key: value for key, value in candidate.items() if not isinstance(value, list | dict)}
    first = dict.fromkeys(("verdict", "value", "lift", "lift_lower", "lift_upper", "ess", "mean_weight"))
    return first | figures | {"reason": " ".join(reason["message"] for reason in candidate["reasons"])}
