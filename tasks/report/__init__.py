"""A result as one self-contained HTML page. Jinja and Matplotlib are imported only when they are needed."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ope.formatting import figure, interval, printable
from ope.inference.ab_tests import judgement
from ope.tasks.report import view
from ope.tasks.report.view import Document

if TYPE_CHECKING:
    from jinja2 import Environment


def render(result: Document, *, launches: Sequence[Document] = ()) -> str:
    """`result` is `Result.to_dict()`. `launches` are past predictions with their A/B results."""
    from ope.tasks.report.charts import charts

    page = _templates().get_template("report.html.jinja")
    return page.render(result=result, launches=launches, charts=charts(result, launches))


def table(result: Document) -> str:
    """The verdicts alone, as a fragment for a notebook."""
    return _templates().get_template("notebook.html.jinja").render(result=result)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": figure, "count": "{:,}".format, "share": view.share, "words": view.words}
    templates.globals |= {"interval": interval, "reading": view, "judgement": judgement}
    return templates
