import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.config import load_config


@pytest.mark.slow
def test_an_alias_resolves_to_a_version(tmp_path, monkeypatch):
    import mlflow
    from sklearn.tree import DecisionTreeClassifier

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    uri = f"sqlite:///{tmp_path}/registry.db"
    client = mlflow.MlflowClient(uri, uri)
    client.create_registered_model("ranker")
    logs = pl.DataFrame({"x": [0.0] * 4, "action": ["A", "B"] * 2, "reward": [1, 0] * 2})
    inputs = logs.select("x").to_pandas()
    for index, labels in enumerate(["AAAB", "ABBB"]):
        folder, model = tmp_path / f"model{index}", DecisionTreeClassifier().fit(inputs, np.array([*labels]))
        mlflow.sklearn.save_model(model, folder, pip_requirements=[], serialization_format="cloudpickle")
        client.create_model_version("ranker", folder.as_uri())
    logs.write_csv(tmp_path / "logs.csv")
    candidates = {
        "greedy": ("models:/ranker@champion", "action"),
        "soft": ("models:/ranker@champion", "probabilities"),
        "pinned": ("models:/ranker/1", "probabilities"),
        "latest": ("models:/ranker/latest", "probabilities"),
        "folder": ("model0", "action"),
        "absent": ("models:/ranker@nobody", "action"),
    }
    (tmp_path / "ope.toml").write_text(
        f'[mlflow]\nuri = "{uri}"\n[logs]\npath = "logs.csv"\npropensity = 0.5\naction = "action"\n'
        + "".join(
            f'[candidates.{name}]\nmodel = "{at}"\nreturns = "{form}"\n' for name, (at, form) in candidates.items()
        )
    )
    config, versions, location = load_config(tmp_path / "ope.toml"), [], mlflow.get_tracking_uri()
    for number, values in (("1", [1, 0.75, 0.75, 0.25, 1]), ("2", [0, 0.25, 0.75, 0.25, 1])):
        client.set_registered_model_alias("ranker", "champion", number)
        *found, absent = ope.evaluate(config=tmp_path / "ope.toml").candidates.values()
        assert [each.estimate("ips").value for each in found] == values
        assert absent.verdict == "invalid" and "'nobody'" in absent.reasons[0].message
        versions.append({name: candidate_fingerprint(config, name) for name in candidates})
    assert [name for name in candidates if versions[0][name] != versions[1][name]] == ["greedy", "soft"]
    assert mlflow.get_tracking_uri() == location
