from uuid import uuid4

import pytest

from ope.config.pipeline import Config, Mlflow


@pytest.fixture(scope="session")
def mlflow_uri(tmp_path_factory):
    """One database for all, since making one takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def config(mlflow_uri, tmp_path):
    """With an experiment of its own."""
    return Config(name=f"feed {uuid4()}", state=str(tmp_path), mlflow=Mlflow(uri=mlflow_uri))
