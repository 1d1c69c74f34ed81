"""A result as people read it. Nothing here works out a figure or a verdict.

`view.py` puts the candidates in order, and `wording.py` has every sentence. The terminal, MLflow, alerts and `ope gate`
use those two. The page adds `tables.py`, the charts (`forest.py` and `charts.py`, drawn with `style.py`) and the
templates. `plan.py` does the same for a plan. Jinja and Matplotlib are imported only when they are needed.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ope.formatting import figure, interval, one_line, percent
from ope.result import Result
from ope.tasks.report import view, wording

if TYPE_CHECKING:
    from jinja2 import Environment


def render(result: Result, *, ab_tests: Sequence[view.ABTest] = ()) -> str:
    """`ab_tests` are past predictions with their A/B results."""
    from ope.tasks.report.charts import charts

    page = templates().get_template("report.html.jinja")
    return page.render(result=result, ab_tests=ab_tests, charts=charts(result, ab_tests))


def fragment(result: Result) -> str:
    """The verdicts alone, for a notebook."""
    return templates().get_template("notebook.html.jinja").render(result=result)


@cache
def templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    from ope.tasks.report import tables

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "percent": percent}
    environment.globals |= {"interval": interval, "tables": tables, "view": view, "wording": wording}
    return environment
