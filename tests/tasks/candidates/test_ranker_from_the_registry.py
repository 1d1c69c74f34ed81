"""A real LightGBM ranker in a real registry, whose features come from other tables."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import ope
from ope.flows.gate import ask
from ope.tasks.config import load_config
from ope.tasks.deliver import deliver
from tests.nights import START, Project, day, morning_after

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Hint. Inferred schema contains integer")]

ITEMS, USERS, OFFERED, DAYS, REQUESTS = 40, 300, 5, 4, 1500
FEATURES = ["taste", "quality", "genre"]
CONFIG = """
name = "shop"
[logs]
path = "logs"
time = "ts"
action = "action"
[rewards.click]
range = [0, 1]
[production]
uniform = "offered"
[candidates.ranker]
model = "models:/ranker@challenger"
returns = "score"
actions = "offered"
trained_until = 2024-01-01
[lookups.items]
path = "items"
on = ["item"]
time = "updated_at"
[lookups.users]
path = "users.csv"
on = ["user"]
[window]
days = 4
[mlflow]
launch_alias = "champion"
"""


def write_world(project):
    """Items' quality is drawn afresh each day. Returns a row for each request and offered item."""
    rng, midnight = np.random.default_rng(0), np.datetime64(START, "us")
    users = pl.DataFrame({"user": range(USERS), "taste": rng.integers(0, 3, USERS)})
    project.write("users.csv", users)
    offers = []
    for number in range(DAYS + 1):
        start = midnight + np.timedelta64(number, "D")
        items = pl.DataFrame({"item": range(ITEMS), "quality": rng.random(ITEMS), "genre": np.arange(ITEMS) % 3})
        project.write(f"items/{number}.parquet", items.with_columns(updated_at=start))
        if number == DAYS:  # The last values came after every decision.
            break
        logs = pl.DataFrame(
            {
                "ts": start + rng.integers(0, 86_400, REQUESTS).astype("timedelta64[s]"),
                "user": rng.integers(0, USERS, REQUESTS),
                "offered": rng.random((REQUESTS, ITEMS)).argsort()[:, :OFFERED].tolist(),
                "luck": rng.random(REQUESTS),
            }
        ).with_columns(action=pl.col("offered").list.get(pl.Series(rng.integers(0, OFFERED, REQUESTS))))
        rows = logs.with_row_index("request", number * REQUESTS).with_columns(item="offered").explode("item")
        rows = rows.join(items, "item", maintain_order="left").join(users, "user", maintain_order="left")
        rows = rows.with_columns(
            click=pl.col("luck") < 0.6 * pl.col("quality") + 0.3 * pl.col("taste").eq(pl.col("genre"))
        )
        shown = rows.filter(pl.col("item") == pl.col("action"))
        project.write(f"logs/date={day(number)}/0.parquet", shown.select("ts", "user", "offered", "action", "click"))
        offers.append(rows)
    return pl.concat(offers)


def ips(offers, scores):
    best = pl.col("score") == pl.col("score").max().over("request")
    rows = offers.with_columns(score=scores).with_columns(chance=best / best.sum().over("request"))
    return (
        rows.filter(pl.col("item") == pl.col("action"))
        .select(pl.col("chance") * OFFERED * pl.col("click"))
        .mean()
        .item()
    )


def register(client, folder, model, inputs=None):
    import mlflow.lightgbm

    signature = None if inputs is None else mlflow.models.infer_signature(inputs)
    mlflow.lightgbm.save_model(
        model, folder, pip_requirements=[], signature=signature, serialization_format="cloudpickle"
    )
    version = client.create_model_version("ranker", folder.as_uri()).version
    client.set_registered_model_alias("ranker", "challenger", version)


@pytest.fixture
def world(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    uri = f"sqlite:///{tmp_path}/registry.db"
    client = mlflow.MlflowClient(uri, uri)
    client.create_registered_model("ranker")
    project = Project(tmp_path, f'{CONFIG}uri = "{uri}"\n')
    return project, write_world(project), client


def test_the_verdict_and_the_alias_concern_that_very_model_and_its_features(world):
    from lightgbm import LGBMRanker

    project, offers, client = world
    inputs = offers.select(FEATURES).to_pandas()
    ranker = LGBMRanker(n_estimators=20, n_jobs=1, verbose=-1)
    ranker.fit(inputs, offers["click"].cast(int).to_numpy(), group=[OFFERED] * (DAYS * REQUESTS))
    register(client, project.folder / "model", ranker, inputs)

    result = project.night(3, finished=morning_after(3))
    (estimate,) = (
        each
        for each in result["candidates"]["ranker"]["estimates"]
        if (each["estimator"], each["cap"]) == ("ips", None)
    )
    assert estimate["value"] == pytest.approx(ips(offers, ranker.predict(inputs)))
    answer = ask(load_config(project.path), "ranker", None, morning_after(3))
    assert (answer.verdict, answer.model_uri) == ("launch", "models:/ranker/1")
    deliver.fn(project.config)
    assert str(client.get_model_version_by_alias("ranker", "champion").version) == "1"

    items = pl.read_parquet(project.folder / "items/4.parquet")
    project.write("items/5.parquet", items.with_columns(pl.col("updated_at") + timedelta(days=1)))
    assert project.gate("ranker") == "launch"
    project.write("items/late.parquet", items.with_columns(pl.col("updated_at") - timedelta(hours=60)))
    assert project.gate("ranker") != "launch"
    again, fresh = project.night(3), project.scratch(3)
    assert again["candidates"]["ranker"]["value"] == pytest.approx(fresh["candidates"]["ranker"]["value"])
    assert again["candidates"]["ranker"]["value"] < result["candidates"]["ranker"]["value"]


@pytest.mark.parametrize("has_signature", [True, False])
def test_a_click_model_scores_by_its_probability_even_where_a_match_is_missing(world, has_signature):
    from lightgbm import LGBMClassifier

    project, offers, client = world
    inputs = offers.select(FEATURES).to_pandas()
    model = LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(inputs, offers["click"].to_numpy())
    register(client, project.folder / "model", model, inputs if has_signature else None)
    project.write("users.csv", pl.read_csv(project.folder / "users.csv").filter(pl.col("user") >= 10))
    offers = offers.with_columns(pl.when(pl.col("user") >= 10).then("taste"))

    result = ope.evaluate(config=project.path)
    scores = model.predict_proba(offers.select(FEATURES).to_pandas())[:, 1]
    assert result.candidates["ranker"].estimate("ips").value == pytest.approx(ips(offers, scores))
    assert result.notes["missing users matches"] == offers["taste"].null_count() / OFFERED > 0


def test_a_retrained_ranker_scores_each_request_with_the_version_of_its_time(world):
    from lightgbm import LGBMRegressor

    project, offers, client = world
    inputs, scores = offers.select(FEATURES).to_pandas(), []
    for version, (sign, until) in enumerate([(-1, day(-1)), (1, day(1))], 1):
        model = LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1).fit(inputs, sign * inputs["quality"])
        register(client, project.folder / f"model{version}", model, inputs)
        client.set_model_version_tag("ranker", str(version), "ope.trained_until", str(until))
        scores.append(model.predict(inputs))
    project.edit("@challenger", "")
    project.edit("trained_until = 2024-01-01", "retrained = true")

    expected = ips(offers, np.where(offers["ts"].dt.date() <= day(1), *scores))
    assert ope.evaluate(config=project.path).candidates["ranker"].estimate("ips").value == pytest.approx(expected)
