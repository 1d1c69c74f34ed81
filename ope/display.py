"""How results and plans show themselves. Each function imports its part when called, so `import ope` stays quick."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ope.planning.plan import Plan
from ope.result import Result

if TYPE_CHECKING:
    import polars as pl


def text(result: Result) -> str:
    from ope.tasks.report.wording import overview

    return "\n".join(overview(result))


def fragment(result: Result) -> str:
    from ope.tasks.report import fragment

    return fragment(result)


def report(result: Result) -> str:
    from ope.tasks.report import render

    return render(result)


def charts(result: Result) -> Mapping[str, str]:
    from ope.tasks.report.charts import pictures

    return pictures(result)


def frame(result: Result, table: str) -> "pl.DataFrame":
    from ope.tasks.report.notebook import frame

    return frame(result, table)


def plan_text(plan: Plan) -> str:
    from ope.tasks.report.plan import overview

    return "\n".join(overview(plan))


def plan_report(plan: Plan) -> str:
    from ope.tasks.report.plan import render

    return render(plan)
