"""Which version of a registered model scores a row, against a real registry."""

import shutil
from datetime import UTC, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

import ope
from ope.config.candidates import Candidate
from ope.errors import ConfigError
from ope.flows.gate import ask
from ope.tasks.candidates.fingerprint import candidate_version
from ope.tasks.deliver import deliver
from tests.nights import Project, assert_same_figures, day, decisions, morning_after, read_days

pytestmark = pytest.mark.slow

MODEL = {"returns": "action", "features": ["propensity"]}


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    """An empty registry, which takes seconds to make, and models that always take action 0 or 1."""
    import mlflow
    from sklearn.dummy import DummyClassifier

    folder = tmp_path_factory.mktemp("registry")
    mlflow.MlflowClient(f"sqlite:///{folder}/empty.db").create_registered_model("ranker")
    for action in (0, 1):
        save(DummyClassifier(strategy="constant", constant=action).fit([[0]], [action]), folder / f"always/{action}")
    return folder


def save(estimator, folder, **options):
    import mlflow

    mlflow.sklearn.save_model(estimator, folder, pip_requirements=[], serialization_format="cloudpickle", **options)
    return folder


@pytest.fixture
def client(made_once, tmp_path, monkeypatch):
    import mlflow

    uri = f"sqlite:///{shutil.copy(made_once / 'empty.db', tmp_path / 'registry.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return mlflow.MlflowClient(uri)


@pytest.fixture
def register(client, made_once):
    def always(action, until=None):
        tags = {"ope.trained_until": str(until)} if until else {}
        client.create_model_version("ranker", str(made_once / f"always/{action}"), tags=tags)

    return always


def evaluate(logs, time="ts", **keys):
    return ope.evaluate(logs, time=time, action="action", reward="click", candidates={"c": MODEL | keys}).candidates[
        "c"
    ]


def with_model(folder, keys):
    project = Project(folder / "project").log(0, 1, 2, 3)
    project.edit('target = "good"', f'{keys}\nreturns = "action"\nfeatures = ["propensity"]')
    return project


def assumed(candidate):
    return {each.name: each.checked for each in candidate.assumptions}


def test_every_address_that_mlflow_takes_is_pinned(client, register, made_once, tmp_path):
    register(0), register(1)
    client.create_model_version("ranker", str(made_once / "always"))
    client.set_registered_model_alias("ranker", "next", "2")
    client.set_registered_model_alias("ranker", "both", "3")
    with pytest.warns(FutureWarning):
        client.transition_model_version_stage("ranker", "1", "Staging")
    for address, pinned, action in [
        ("models:///ranker@next", "models:/ranker/2", 1),
        ("models://any.host/ranker@next/", "models:/ranker/2", 1),
        ("models:/ranker/staging", "models:/ranker/1", 0),
        ("models:/ranker/LATEST/0", "models:/ranker/3/0", 0),
        ("models:/ranker@both/1", "models:/ranker/3/1", 1),
    ]:
        assert candidate_version(with_model(tmp_path, f'model = "{address}"').config, "good").model == pinned
        value = evaluate(decisions(0, rates=(0, 1)), model=address, trained_until=False).estimate("snips").value
        assert value == pytest.approx(action)


LOADERS = {
    "alias": 'model = mlflow.sklearn.load_model("models:/" + "ranker@next")',
    "client": 'version = mlflow.MlflowClient().get_model_version_by_alias("ranker", "next")\n'
    "model = mlflow.sklearn.load_model(version.source)",
    "latest": 'model = mlflow.pyfunc.load_model("models:/ranker/latest")',
}


@pytest.mark.parametrize("loader", LOADERS)
def test_a_function_is_bound_to_the_version_that_it_loads(client, register, tmp_path, loader):
    project = with_model(tmp_path, 'function = "policy.py:act"')
    code = f"import mlflow\n{LOADERS[loader]}\ndef act(rows): return model.predict(rows.to_numpy())"
    (project.folder / "policy.py").write_text(code)
    for number, (action, verdict) in enumerate([(1, "launch"), (0, "reject")], 1):
        register(action)
        client.set_registered_model_alias("ranker", "next", str(number))
        assert project.gate() in ("never_run", "candidate_changed")
        project.night(3)
        client.set_registered_model_tag("ranker", "note", str(number))
        assert (project.gate(), read_days(project.night(3))) == (verdict, [])


def test_probabilities_follow_the_models_signature(tmp_path):
    import mlflow
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    features = pl.DataFrame({"x": rng.integers(100, size=2000), "y": rng.integers(100, size=2000)})
    chosen, action = (features["x"] > features["y"]).to_numpy() * 1, rng.integers(2, size=2000)
    signature = mlflow.models.infer_signature(features.cast({"x": pl.Float64, "y": pl.Int32}).to_pandas())
    folder = save(LogisticRegression().fit(features.to_numpy(), chosen), tmp_path / "model", signature=signature)
    logs = features.with_columns(action=action, click=(action != chosen) * 1, propensity=0.5)
    assert evaluate(logs, None, model=str(folder), features=["y", "x"], returns="probabilities").value < 0.05


@pytest.mark.parametrize("time", ["ts", None])
def test_a_version_may_have_seen_all_that_was_logged_before_it_was_registered(register, time):
    register(1)
    candidate = evaluate(decisions(0), time, model="models:/ranker/1")
    (reason,) = candidate.reasons
    assert (candidate.verdict, reason.check, candidate.counts["trained_on"]) == ("hold", "trained_until", 2000)
    assert "trained_until" not in reason.message and "trained_until = false" in reason.remedy
    candidate = evaluate(decisions(0), time, model="models:/ranker/1", trained_until=False)
    assert (candidate.verdict, assumed(candidate)["not_trained_on"]) == ("launch", False)


def test_rows_after_a_versions_creation_count(register):
    register(1)
    later = decisions(1).with_columns(ts=datetime.now(UTC) + pl.duration(seconds=pl.int_range(pl.len()) + 1))
    candidate = evaluate(later, model="models:/ranker/1")
    assert (candidate.verdict, assumed(candidate)["not_trained_on"]) == ("launch", True)


def test_a_tag_says_when_training_ended_and_binds_the_verdict(client, register, tmp_path):
    register(1, day(1))
    project = with_model(tmp_path, 'model = "models:/ranker/1"')
    assert (project.night(3)["candidates"]["good"]["counts"]["trained_on"], project.gate()) == (4000, "launch")
    client.set_model_version_tag("ranker", "1", "ope.trained_until", str(day(3)))
    assert project.gate() == "candidate_changed"
    assert project.night(3)["candidates"]["good"]["verdict"] == "hold"
    client.set_model_version_tag("ranker", "1", "ope.trained_until", "last week")
    (reason,) = project.night(3)["candidates"]["good"]["reasons"]
    assert "ope.trained_until of models:/ranker/1 is last week" in reason["message"]


@pytest.mark.parametrize("returns", ["action", "probabilities"])
def test_each_row_is_scored_by_the_newest_version_that_had_not_seen_it(register, returns):
    noon = datetime.combine(day(1), time(12), UTC)
    # The third version never has a turn, since the fourth had finished before it.
    for action, until in [(0, day(0)), (1, noon.isoformat()), (1, day(3)), (0, day(2)), (1, day(9))]:
        register(action, until)
    logs = pl.concat(decisions(number, 500) for number in range(5))
    logs = pl.concat([logs, logs.head(1).with_columns(ts=noon, action=pl.lit(0, pl.Int64), click=pl.lit(1, pl.Int64))])
    candidate = evaluate(
        logs.sample(fraction=1, shuffle=True, seed=0), model="models:/ranker", retrained=True, returns=returns
    )
    judged, chosen = logs[500:], (pl.col("ts") > noon) & (pl.col("ts").dt.date() <= day(2))
    by_hand = judged.select((2 * pl.col("click") * (pl.col("action") == chosen)).mean()).item()
    assert (candidate.counts["trained_on"], candidate.estimate("ips").value) == (500, pytest.approx(by_hand))
    assert assumed(candidate).items() >= {"not_trained_on": True, "same_recipe": False}.items()


def test_retrained_scores_may_come_as_one_column(client, tmp_path):
    from sklearn.linear_model import LinearRegression

    folder = save(LinearRegression().fit(pl.DataFrame({"item": [0, 1]}), [[0], [1]]), tmp_path / "model")
    client.create_model_version("ranker", str(folder), tags={"ope.trained_until": str(day(-1))})
    keys = {"model": "models:/ranker", "retrained": True, "returns": "score", "actions": 2, "features": ["item"]}
    assert evaluate(decisions(0, rates=(0, 1)), **keys).estimate("snips").value == pytest.approx(1)


def test_a_model_that_learns_each_day_by_heart_gains_nothing_by_it(client, tmp_path):
    from sklearn.tree import DecisionTreeClassifier

    logs = pl.concat(decisions(number, rates=(0.3, 0.3)) for number in range(3)).with_columns(x=pl.col("id") / 2**62)
    for number in range(3):
        seen = logs.filter(pl.col("ts").dt.date() <= day(number))
        paid = np.where(seen["click"], seen["action"], 1 - seen["action"])
        folder = save(DecisionTreeClassifier().fit(seen.select("x").to_pandas(), paid), tmp_path / str(number))
        client.create_model_version("ranker", str(folder), tags={"ope.trained_until": str(day(number))})
    assert evaluate(logs, model="models:/ranker/3", features=[], trained_until=False).relative_lift > 0.9
    honest = evaluate(logs, model="models:/ranker", features=[], retrained=True)
    assert honest.verdict == "hold" and abs(honest.relative_lift) < 0.1


@pytest.mark.parametrize("days_by", ['time = "ts"', ""])
def test_a_night_scores_only_its_new_day_and_names_the_newest_version(client, register, tmp_path, days_by):
    project = with_model(tmp_path, 'model = "models:/ranker"\nretrained = true')
    project.edit('time = "ts"', days_by)
    project.append('[gate]\nmax_age_days = 9999\n[mlflow]\nlaunch_alias = "approved"')
    for number in range(-1, 4):
        register(int(number != 1), day(number))
    project.night(3)
    assert ask(project.config, "good", day(3), morning_after(3)).model_uri == "models:/ranker/5"
    register(1, day(4))
    assert project.gate() == "candidate_changed"
    result = project.log(4).night(4)
    assert read_days(result) == [4]
    assert_same_figures(result, project.scratch(4))
    client.set_model_version_tag("ranker", "3", "ope.trained_until", str(day(1) + timedelta(1)))
    assert read_days(project.night(4)) == [2]
    deliver.fn(project.config)
    assert int(client.get_model_version_by_alias("ranker", "approved").version) == 6


def test_a_models_name_alone_points_to_retrained(register):
    register(1)
    with pytest.raises(ope.InputError, match="retrained = true"):
        evaluate(decisions(0), model="models:/ranker")


@pytest.mark.parametrize(
    "keys", [{"model": "models:/ranker@next"}, {"model": "folder"}, {"model": "models:/r", "trained_until": False}]
)
def test_retrained_needs_a_registered_models_name_alone(keys):
    with pytest.raises(ConfigError, match="retrained"):
        Candidate(retrained=True, returns="action", **keys)
