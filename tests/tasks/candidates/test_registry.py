import shutil
import socket

import numpy as np
import polars as pl
import pytest

import ope
from ope.flows.gate import ask
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.config import load_config
from ope.tasks.deliver import deliver
from tests.nights import Project, morning_after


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
            f'[candidates.{name}]\nmodel = "{at}"\nreturns = "{form}"\ntrained_until = false\n'
            for name, (at, form) in candidates.items()
        )
    )
    config, versions, location = load_config(tmp_path / "ope.toml"), [], mlflow.get_tracking_uri()
    for number, values in (("1", [1, 0.75, 0.75, 0.25, 1]), ("2", [0, 0.25, 0.75, 0.25, 1])):
        client.set_registered_model_alias("ranker", "champion", number)
        *present, absent = ope.evaluate(config=tmp_path / "ope.toml").candidates.values()
        assert [each.estimate("ips").value for each in present] == values
        assert absent.verdict == "invalid" and "no version for models:/ranker@nobody" in absent.reasons[0].message
        versions.append({name: candidate_fingerprint(config, name) for name in candidates})
    assert [name for name in candidates if versions[0][name] != versions[1][name]] == ["greedy", "soft"]
    assert mlflow.get_tracking_uri() == location


@pytest.mark.slow
def test_the_gate_names_the_version_that_was_loaded_from_a_separate_registry(tmp_path, monkeypatch):
    import mlflow
    from sklearn.dummy import DummyClassifier

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry := f"sqlite:///{tmp_path}/registry.db")
    client = mlflow.MlflowClient(registry, registry)
    client.create_registered_model("ranker")
    for action in (1, 0):
        model = DummyClassifier(strategy="constant", constant=action).fit([[0], [0]], [0, 1])
        mlflow.sklearn.save_model(
            model, tmp_path / str(action), pip_requirements=[], serialization_format="cloudpickle"
        )
        client.create_model_version("ranker", (tmp_path / str(action)).as_uri())
    project = Project(tmp_path / "project").log(0, 1, 2, 3)
    project.edit('target = "good"', 'model = "models:/ranker@next"\nreturns = "action"\nfeatures = ["propensity"]')
    project.edit("[candidates.bad]", "trained_until = false\n[candidates.bad]")
    project.append(f'[mlflow]\nuri = "sqlite:///{shutil.copy(tmp_path / "registry.db", tmp_path / "tracking.db")}"')
    for version, verdict in (("1", "launch"), ("2", "reject")):
        client.set_registered_model_alias("ranker", "next", version)
        assert project.gate() in ("never_run", "candidate_changed")
        project.night(3)
        answer = ask(project.config, "good", None, morning_after(3))
        assert (answer.verdict, answer.model_uri) == (verdict, f"models:/ranker/{version}")


@pytest.mark.slow
def test_a_password_in_a_models_address_stays_in_the_config(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    project = Project(tmp_path).log(0, 1, 2, 3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/model"
        project.edit('target = "good"', f'model = "{address}"\nreturns = "action"')
        assert project.night(3)["candidates"]["good"]["verdict"] == "invalid"
    deliver.fn(project.config)
    written = [path.read_bytes() for path in (tmp_path / ".ope").rglob("*") if path.is_file()]
    assert b"127.0.0.1" in b"".join(written) and b"hunter2" not in b"".join(written)
    assert "hunter2" not in f"{capfd.readouterr()} {ask(project.config, 'good', None, morning_after(3)).reasons}"
