"""Saved views, and links that open on them. Left alone, MLflow opens on a table with no metrics."""

import json
from collections.abc import Mapping
from typing import Any

from ope.settings.config import Config
from ope.tasks.tracking.connection import Connection, connect
from ope.tasks.tracking.location import ui_address
from ope.tasks.tracking.tags import KIND, SHOWN

_MODES = {"candidates": "TABLE", "sweep": "CHART", "trends": "CHART"}


def links(config: Config) -> dict[str, str]:
    """To the latest `candidates` side by side, their `sweep` curves, and their `trends` across nights."""
    with connect(config) as mlflow:
        page = f"{ui_address(config)}/#/experiments/{mlflow.experiment.experiment_id}/runs"
    return {
        view: f"{page}?workflowType=machine_learning&viewStateShareKey=ope-{view}&compareRunsMode={mode}"
        for view, mode in _MODES.items()
    }


def save_views(mlflow: Connection, result: Mapping[str, Any]) -> None:
    """The format is MLflow's own and undocumented; a browser test guards it."""
    for view, state in _states(result).items():
        key = f"mlflow.sharedViewState.ope-{view}"
        value = json.dumps({"name": view.capitalize(), "createdAt": 1, "updatedAt": 1, "state": json.dumps(state)})
        if mlflow.experiment.tags.get(key) != value:
            mlflow.client.set_experiment_tag(mlflow.experiment.experiment_id, key, value)


def _states(result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    columns = ["tags.`verdict`", *(f"metrics.`{key}`" for key in ("lift", "lift_lower", "value", "ess", "mean_weight"))]
    latest = {"searchFilter": f"tags.`{SHOWN}` = 'true'", "orderByKey": "metrics.`lift_lower`", "orderByAsc": False}
    return {
        "candidates": latest | {"selectedColumns": columns},
        "sweep": latest,
        "trends": {"searchFilter": f"tags.`{KIND}` = 'trend'"},
    }
