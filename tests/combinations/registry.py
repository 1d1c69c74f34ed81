"""A study's first candidate as a model in a real registry, which is retrained as the days go by."""

import logging
import shutil
from datetime import timedelta
from functools import cache
from tempfile import TemporaryDirectory


def registry_uri(folder):
    return f"sqlite:///{folder}/registry.db"


@cache
def _empty_registry():
    """A folder that holds one, since making it takes seconds."""
    import mlflow

    folder = TemporaryDirectory()
    mlflow.MlflowClient(registry_uri(folder.name)).create_registered_model("ranker")
    return folder


def retrained(study, policy, folder, first_end):
    """The candidate's keys. Two versions give its scores in turn. A third has seen every row, and gives others."""
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)

    class Scores(mlflow.pyfunc.PythonModel):
        def __init__(self, sign):
            self.answers = [[sign * score for score in scores] for scores in policy.scores]

        def predict(self, context, model_input, params=None):
            return [self.answers[int(each)] for each in model_input["context"]]

    if not (folder / "registry.db").exists():
        shutil.copy(f"{_empty_registry().name}/registry.db", folder)
        client = mlflow.MlflowClient(registry_uri(folder))
        for days, sign in ((0, 1), (1, 1), (100, -1)):
            mlflow.pyfunc.save_model(folder / f"model{days}", python_model=Scores(sign), pip_requirements=[])
            tags = {"ope.trained_until": (first_end + timedelta(days)).isoformat()}
            client.create_model_version("ranker", str(folder / f"model{days}"), tags=tags)
    return {"function": None, "model": "models:/ranker", "retrained": True}
