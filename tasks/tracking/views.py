"""Saved views, and links that open on them. Left alone, MLflow opens on a table with no metrics."""

import json
from collections.abc import Mapping
from typing import Any

from ope.settings.config import Config
from ope.tasks.tracking.connection import Connection, connect
from ope.tasks.tracking.contents import Document, caps_legend
from ope.tasks.tracking.location import ui_address
from ope.tasks.tracking.tags import KIND, SHOWN
from ope.tasks.tracking.trends import TRENDED

_MODES = {"candidates": "TABLE", "sweep": "CHART", "trends": "CHART"}


def links(config: Config) -> dict[str, str]:
    """To the latest `candidates` side by side, their `sweep` curves, and their `trends` across nights."""
    with connect(config) as mlflow:
        page = f"{ui_address(config)}/#/experiments/{mlflow.experiment.experiment_id}/runs"
    return {
        view: f"{page}?workflowType=machine_learning&viewStateShareKey=ope-{view}&compareRunsMode={mode}"
        for view, mode in _MODES.items()
    }


def save_views(mlflow: Connection, result: Document) -> None:
    """The format is MLflow's own and undocumented; a browser test guards it."""
    for view, state in _states(result).items():
        key = f"mlflow.sharedViewState.ope-{view}"
        value = json.dumps({"name": view.capitalize(), "createdAt": 1, "updatedAt": 1, "state": json.dumps(state)})
        if mlflow.experiment.tags.get(key) != value:
            mlflow.client.set_experiment_tag(mlflow.experiment.experiment_id, key, value)


def _states(result: Document) -> dict[str, Document]:
    bound = "lift_upper" if result["goal"] == "minimize" else "lift_lower"
    widths = {"tags.`verdict`": 90, **{f"metrics.`{key}`": 125 for key in ("lift", bound, "value", "ess")}}
    widths |= {"metrics.`mean_weight`": 125, "tags.`date`": 110, "tags.`reason`": 620}
    latest = {
        "searchFilter": f"tags.`{SHOWN}` = 'true'",
        "orderByKey": f"metrics.`{bound}`",
        "orderByAsc": result["goal"] == "minimize",
        "runsHiddenMode": "SHOW_ALL",
    }
    estimators = dict.fromkeys(
        each["estimator"] for found in result["candidates"].values() for each in found["estimates"]
    )
    curves = {f"sweep/{name}": f"Value by {name}" for name in estimators} | {"clipping/weight_lost": "Weight lost"}
    nightly = {f"nightly/{key}": title for key, title in TRENDED.items()}
    return {
        "candidates": latest | {"selectedColumns": [*widths], "columnOrder": [*widths], "columnWidths": widths},
        "sweep": latest | _charts(f"Cap at each step: {caps_legend(result)}"[:200], curves, "step"),
        "trends": latest
        | {"searchFilter": f"tags.`{KIND}` = 'trend'", "orderByKey": f"metrics.`nightly/{bound}`"}
        | _charts("Night by night", nightly, "time"),
    }


def _charts(heading: str, titles: Mapping[str, str], across: str) -> dict[str, Any]:
    """One section of line charts. MLflow adds its own for the other metrics, below."""
    line = {"type": "LINE", "metricSectionId": "ope", "xAxisKey": across, "displayPoints": True, "lineSmoothness": 0}
    return {
        "compareRunSections": [{"uuid": "ope", "name": heading, "display": True, "isReordered": True, "columns": 2}],
        "compareRunCharts": [line | {"uuid": key, "metricKey": key, "displayName": titles[key]} for key in titles],
        "isAccordionReordered": True,
    }
