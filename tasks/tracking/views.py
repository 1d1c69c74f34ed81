"""Saved views, and links that open on them.

MLflow drops a view's columns and axes on a reload, so a view only adds to what `runs.py` makes right by default.
"""

import json
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Run

from ope.config.pipeline import Config
from ope.result import Result
from ope.tasks.services.mlflow import Connection, connect, ui_address
from ope.tasks.tracking.runs import CAP, LIFTS, LONGEST_NAME, REFERENCE, knob_section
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
    return run_link(config, run.info.experiment_id, f"{run.info.run_id}/artifacts/report.html", port)


def run_link(config: Config, experiment_id: str, path: str, port: int | None = None) -> str:
    """`path` is the run's id, and any page within the run."""
    return f"{ui_address(config, port)}/#/experiments/{experiment_id}/runs/{path}?{_WORKFLOW}"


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
    curves.append("clipping/weight_lost")
    in_percent = any(candidate.relative_lift is not None for candidate in candidates)
    lifts = [key for key in LIFTS if key.startswith("relative") == in_percent]
    trended = [key for key in TRENDED if in_percent or key != "relative_lift"]
    sections = [knob_section(result, knob)[0] for knob in dict.fromkeys(each.knob for each in candidates) if knob]
    by_knob = {
        f"{section}/{key}": _against(f"{section}/setting", "linear")
        for section in sections
        for key in ("may launch", *lifts, "ess")
    }
    return {
        "candidates": latest | _table(result),
        "sweep": latest | _charts("Value against the cap", dict.fromkeys(curves, _against(CAP, "log"))),
        "trends": rows(f"tags.`{KIND}` = 'trend'", f"nightly/{bound}")
        | _charts("Night by night", {f"nightly/{key}": {"xAxisKey": "time"} for key in trended}),
        "families": {"searchFilter": f"tags.`{SHOWN}` = 'true' and tags.`{VIEW}` = 'families'"}
        | _charts("Against the setting", by_knob),
    }


def _table(result: Result) -> dict[str, Any]:
    """The first columns fit a window of 1440 pixels."""
    longest = min(max(len(name.encode()) for name in result.candidates), LONGEST_NAME)
    # The time of delivery shrinks to its icon.
    fixed = {"attributes.`Run Name`": max(190, 100 + 7 * longest), "runDateAndNestInfo": 42}
    tags = {"verdict": 80, "change": 90, "why": 250, "bounds": 160, "effective rows": 120, "date": 100}
    tags["assumes"] = 400
    widths = {f"tags.`{key}`": width for key, width in tags.items()}
    return {"selectedColumns": [*widths], "columnOrder": [*fixed, *widths], "columnWidths": fixed | widths}


def _against(metric: str, scale: str) -> dict[str, str]:
    return {"xAxisKey": "metric", "selectedXAxisMetricKey": metric, "xAxisScaleType": scale}


def _charts(heading: str, x_axes: Mapping[str, dict[str, str]]) -> dict[str, Any]:
    """A section with a line chart for each metric. MLflow adds its own for the other metrics, below."""
    line = {"type": "LINE", "metricSectionId": "ope", "displayPoints": True, "lineSmoothness": 0}
    return {
        "compareRunSections": [{"uuid": "ope", "name": heading, "display": True, "isReordered": True, "columns": 2}],
        "compareRunCharts": [line | axis | {"uuid": key, "metricKey": key} for key, axis in x_axes.items()],
        "isAccordionReordered": True,
    }
