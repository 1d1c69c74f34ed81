"""How a result shows itself in a notebook. The report's libraries are imported only when they are needed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ope.errors import require
from ope.formatting import figure, interval, printable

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
    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        result = self.to_dict()
        logged = f"{result['reward']} is {figure(result['logged_value'])} per {result['unit']}"
        lines = [f"{result['name']}: {result['rows']:,} rows; production's {logged}"]
        for name, found in result["candidates"].items():
            lift = f"{figure(found['lift'], '+')} ({interval(found['lift_lower'], found['lift_upper'], '+')})"
            figures = f", value {figure(found['value'])}, lift {lift}, ESS {figure(found['ess'])}"
            lines.append(f"  {name}: {found['verdict']}{figures if found['estimates'] else ''}")
            lines += [f"    {reason['message']}" for reason in found["reasons"] if found["verdict"] != "launch"]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        from ope.tasks.report import table

        return table(self.to_dict())

    def to_frame(self, table: str = "candidates") -> pl.DataFrame:
        """A row for each candidate, for each pair, or for each entry of the candidates' list named `table`."""
        import polars as pl

        require(table in _TABLES, f"There is no table {table!r}; choose from {', '.join(_TABLES)}.")
        result = self.to_dict()
        named = result["candidates"].items()
        if table == "candidates":
            rows = [{"candidate": name, **_flat(found)} for name, found in named]
        elif table == "comparisons":
            rows = result["comparisons"]
        else:
            rows = [{"candidate": name, **row} for name, found in named for row in found[table]]
        frame = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
        return frame.with_columns(pl.col("date").str.to_date()) if "date" in frame.columns else frame

    def charts(self) -> Charts:
        """The report's charts as SVG, by name: lifts, sweep, clipping, weights, and steps and days if there are any."""
        from ope.tasks.report.charts import charts

        return Charts({name: Chart(text) for name, text in charts(self.to_dict()).items()})

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the self-contained HTML report."""
        from ope.tasks.report import render

        Path(path).write_text(render(self.to_dict()), encoding="utf-8")
        return Path(path)


def _flat(found: dict[str, Any]) -> dict[str, Any]:
    figures = {key: value for key, value in found.items() if not isinstance(value, list | dict)}
    first = dict.fromkeys(("verdict", "value", "lift", "lift_lower", "lift_upper", "ess", "mean_weight"))
    return first | figures | {"reason": " ".join(reason["message"] for reason in found["reasons"])}
