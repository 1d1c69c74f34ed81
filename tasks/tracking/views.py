"""Saved views, and links that open on them. Left alone, MLflow opens on a table with no metrics."""

import json
from collections.abc import Iterable
from typing import Any

from ope.config.pipeline import Config
from ope.tasks.report.view import Document
from ope.tasks.services.mlflow import Connection, connect
from ope.tasks.services.mlflow_address import ui_address
from ope.tasks.tracking.runs import CAP, REFERENCE
from ope.tasks.tracking.tags import KIND, SHOWN, SUBJECT
from ope.tasks.tracking.trends import TRENDED

_MODES = {"candidates": "TABLE", "sweep": "CHART", "trends": "CHART"}


def links(config: Config) -> dict[str, str]:
    """To the latest `candidates` side by side, their `sweep` curves, their `trends`, and the `report` if any."""
    with connect(config) as mlflow:
        page = f"{ui_address(config)}/#/experiments/{mlflow.experiment.experiment_id}/runs"
        latest = mlflow.runs({SHOWN: "true", SUBJECT: REFERENCE})
    views = {
        view: f"{page}?workflowType=machine_learning&viewStateShareKey=ope-{view}&compareRunsMode={mode}"
        for view, mode in _MODES.items()
    }
    if latest:
        views["report"] = f"{page}/{latest[0].info.run_id}/artifacts/report.html?workflowType=machine_learning"
    return views


def save_views(mlflow: Connection, result: Document) -> None:
    """The format is MLflow's own and undocumented; a browser test guards it."""
    for view, state in _states(result).items():
        key = f"mlflow.sharedViewState.ope-{view}"
        value = json.dumps({"name": view.capitalize(), "createdAt": 1, "updatedAt": 1, "state": json.dumps(state)})
        if mlflow.experiment.tags.get(key) != value:
            mlflow.client.set_experiment_tag(mlflow.experiment.experiment_id, key, value)


def _states(result: Document) -> dict[str, Document]:
    lower_is_better = result["goal"] == "minimize"
    bound = "lift_upper" if lower_is_better else "lift_lower"
    widths = {"tags.`verdict`": 80, "metrics.`ess`": 100, "metrics.`lift`": 95, f"metrics.`{bound}`": 115}
    widths |= {"metrics.`value`": 90, "metrics.`mean_weight`": 110, "tags.`date`": 100, "tags.`reason`": 900}
    fixed = {"attributes.`Run Name`": 190, "runDateAndNestInfo": 42}  # the time of delivery shrinks to its icon
    table = {"selectedColumns": [*widths], "columnOrder": [*fixed, *widths], "columnWidths": fixed | widths}
    ranked = {"orderByAsc": lower_is_better, "runsHiddenMode": "SHOW_ALL"}
    latest = ranked | {"searchFilter": f"tags.`{SHOWN}` = 'true'", "orderByKey": f"metrics.`{bound}`"}
    trends = ranked | {"searchFilter": f"tags.`{KIND}` = 'trend'", "orderByKey": f"metrics.`nightly/{bound}`"}
    curves = [f"sweep/{each['estimator']}" for found in result["candidates"].values() for each in found["estimates"]]
    by_cap = {"xAxisKey": "metric", "selectedXAxisMetricKey": CAP, "xAxisScaleType": "log"}
    return {
        "candidates": latest | table,
        "sweep": latest | _charts("Value against the cap", [*curves, "clipping/weight_lost"], by_cap),
        "trends": trends | _charts("Night by night", [f"nightly/{key}" for key in TRENDED], {"xAxisKey": "time"}),
    }


def _charts(heading: str, metrics: Iterable[str], x_axis: dict[str, str]) -> dict[str, Any]:
    """One section of line charts. MLflow adds its own for the other metrics, below."""
    line = {"type": "LINE", "metricSectionId": "ope", "displayPoints": True, "lineSmoothness": 0, **x_axis}
    return {
        "compareRunSections": [{"uuid": "ope", "name": heading, "display": True, "isReordered": True, "columns": 2}],
        "compareRunCharts": [line | {"uuid": key, "metricKey": key} for key in dict.fromkeys(metrics)],
        "isAccordionReordered": True,
    }
