"""Saved views, and links that open on them. Left alone, MLflow opens on a table with no metrics."""

import json
from collections.abc import Iterable
from typing import Any

from mlflow.entities import Run

from ope.config.pipeline import Config
from ope.result import Result
from ope.tasks.services.mlflow import Connection, connect, ui_address
from ope.tasks.tracking.runs import CAP, LIFTS, LONGEST_NAME, REFERENCE, SETTING
from ope.tasks.tracking.tags import KIND, ORDER, SHOWN, SUBJECT, VIEW
from ope.tasks.tracking.trends import TRENDED

_MODES = {"candidates": "TABLE", "sweep": "CHART", "trends": "CHART", "families": "CHART"}
_WORKFLOW = "workflowType=machine_learning"  # without which a fresh browser opens on an empty page


def links(config: Config, port: int | None = None) -> dict[str, str]:
    """To the latest `candidates` side by side, their `sweep` curves, `trends` and `families`, and the `report`."""
    with connect(config) as mlflow:
        page = f"{ui_address(config, port)}/#/experiments/{mlflow.experiment.experiment_id}/runs"
        shown = mlflow.runs({SHOWN: "true"})
    has_families = any(run.data.tags.get(VIEW) == "families" for run in shown)
    pages = {
        view: f"{page}?{_WORKFLOW}&viewStateShareKey=ope-{view}&compareRunsMode={mode}"
        for view, mode in _MODES.items()
        if view != "families" or has_families
    }
    if shown:  # Every run of a night has its report.
        newest = max(shown, key=lambda run: (run.data.tags[ORDER], run.data.tags[SUBJECT] == REFERENCE))
        pages["report"] = report_link(config, newest, port)
    return pages


def report_link(config: Config, run: Run, port: int | None = None) -> str:
    page = f"{ui_address(config, port)}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
    return f"{page}/artifacts/report.html?{_WORKFLOW}"


def save_views(mlflow: Connection, result: Result) -> None:
    """The format is MLflow's own and undocumented; a browser test guards it."""
    for view, state in _states(result).items():
        saved = {"name": view.capitalize(), "createdAt": 1, "updatedAt": 1, "state": json.dumps(state)}
        mlflow.tag_experiment(f"mlflow.sharedViewState.ope-{view}", json.dumps(saved))


def _states(result: Result) -> dict[str, dict[str, Any]]:
    lower_is_better = result.goal == "minimize"
    bound = "lift_upper" if lower_is_better else "lift_lower"

    def rows(query: str, metric: str) -> dict[str, Any]:
        order = {"orderByKey": f"metrics.`{metric}`", "orderByAsc": lower_is_better}
        return {"searchFilter": query, "runsHiddenMode": "SHOW_ALL", **order}

    latest = rows(f"tags.`{SHOWN}` = 'true' and tags.`{VIEW}` = 'candidates'", bound)
    candidates = result.candidates.values()
    curves = [f"sweep/{each.estimator}" for candidate in candidates for each in candidate.estimates]
    in_percent = any(candidate.relative_lift is not None for candidate in candidates)
    lifts = [key for key in LIFTS if key.startswith("relative") == in_percent]
    trended = [key for key in TRENDED if in_percent or key != "relative_lift"]
    return {
        "candidates": latest | _table(result),
        "sweep": latest | _charts("Value against the cap", [*curves, "clipping/weight_lost"], _against(CAP, "log")),
        "trends": rows(f"tags.`{KIND}` = 'trend'", f"nightly/{bound}")
        | _charts("Night by night", [f"nightly/{key}" for key in trended], {"xAxisKey": "time"}),
        "families": rows(f"tags.`{SHOWN}` = 'true' and tags.`{VIEW}` = 'families'", f"family/{bound}")
        | _charts("Against the setting", [f"family/{key}" for key in (*lifts, "ess")], _against(SETTING, "linear")),
    }


def _table(result: Result) -> dict[str, Any]:
    """The first columns fit a window of 1440 pixels."""
    longest = min(max(len(name.encode()) for name in result.candidates), LONGEST_NAME)
    # The time of delivery shrinks to its icon.
    fixed = {"attributes.`Run Name`": max(190, 40 + 7 * longest), "runDateAndNestInfo": 42}
    tags = {"verdict": 80, "change": 90, "why": 250, "bounds": 160, "effective rows": 120, "date": 100}
    widths = {f"tags.`{key}`": width for key, width in tags.items()}
    return {"selectedColumns": [*widths], "columnOrder": [*fixed, *widths], "columnWidths": fixed | widths}


def _against(metric: str, scale: str) -> dict[str, str]:
    return {"xAxisKey": "metric", "selectedXAxisMetricKey": metric, "xAxisScaleType": scale}


def _charts(heading: str, metrics: Iterable[str], x_axis: dict[str, str]) -> dict[str, Any]:
    """One section of line charts. MLflow adds its own for the other metrics, below."""
    line = {"type": "LINE", "metricSectionId": "ope", "displayPoints": True, "lineSmoothness": 0, **x_axis}
    return {
        "compareRunSections": [{"uuid": "ope", "name": heading, "display": True, "isReordered": True, "columns": 2}],
        "compareRunCharts": [line | {"uuid": key, "metricKey": key} for key in dict.fromkeys(metrics)],
        "isAccordionReordered": True,
    }
