import json
from dataclasses import replace
from math import ceil, isfinite
from pathlib import Path
from urllib.parse import unquote

import polars as pl

import ope
from ope.tasks.services.mlflow import connect
from ope.tasks.tracking.delivery import deliver
from ope.tasks.tracking.views import links
from tests.tasks.tracking.nights import history, night, search


def test_a_run_holds_the_verdict_figures_curves_and_files(config):
    first = night(caps=[0.5, 2])
    deliver(config, first, "<p>größer</p>")
    (run,) = search(config, "tags.candidate = 'ranker-v7'")
    candidate, tags = first.result.to_dict()["candidates"]["ranker-v7"], run.data.tags
    assert (tags["date"], tags["verdict"], tags["latest"]) == ("2026-03-01", candidate["verdict"], "true")
    assert json.loads(tags["ope.standing"]) == first.verdict("ranker-v7").to_dict()
    assert "Reward rate rises from 18.9% to 31.5% (+67%, at least +35%)." in tags["mlflow.note.content"]
    for key in (
        "ess",
        "value",
        "lift",
        "lift_lower",
        "mean_weight",
        "relative_lift",
        "relative_lift_lower",
        "relative_lift_upper",
    ):
        assert run.data.metrics[key] == candidate[key]
    assert all(each["sentence"] in tags["mlflow.note.content"] for each in candidate["assumptions"])
    last = ceil(candidate["max_weight"])
    ips = {each["cap"]: each["value"] for each in candidate["estimates"] if each["estimator"] == "ips"}
    assert history(config, run, "sweep/ips") == [(0, ips[0.5]), (2, ips[2]), (last, ips[None])]
    assert history(config, run, "clipping/cap") == [(0, 0.5), (2, 2), (last, candidate["max_weight"])]
    assert run.data.params.items() >= {"gate.min_ess": "100", "data_fingerprint": "data-1-0"}.items()
    files = Path(unquote(run.info.artifact_uri.removeprefix("file://")))
    assert files.is_relative_to(config.state)
    assert (files / "report.html").read_text(encoding="utf-8") == "<p>größer</p>"
    assert json.loads((files / "expectations.json").read_text()) == first.expectations
    assert json.loads((files / "result.json").read_text())["candidates"] == {"ranker-v7": candidate}
    (reference,) = search(config, "tags.`ope.subject` = 'reference'")
    assert reference.data.metrics["value"] == first.result.logged_value
    assert not {"candidate", "date", "latest"} & reference.data.tags.keys()


def test_odd_names_and_absent_figures_survive(config):
    names = {"it's \"a\" 100% `b`' OR ''='": "p", "![x](//host/x) <b>": "zero", "../模型" + "x" * 300: "bad"}
    rows = pl.DataFrame({"reward": [1.0, 0], "propensity": 0.5, "p": 0.5, "zero": 0.0, "bad": 7.0})
    result = ope.evaluate(rows, candidates=names, rewards={"reward": {}, "a/../b (%)": {"column": "reward"}})
    parameters = {"candidates.a@b.target": "p", "candidates.a+b.target": "x" * 7000}
    deliver(config, replace(night(), result=result, parameters=parameters), "")
    runs = {run.data.tags["candidate"]: run.data for run in search(config)}
    assert [runs[name].tags["verdict"] for name in names] == ["hold", "hold", "invalid"]
    assert all(isfinite(value) for run in runs.values() for value in run.metrics.values())
    empty = runs["![x](//host/x) <b>"]
    assert empty.metrics["ess"] == 0 and "sweep/snips" not in empty.metrics
    assert r"!\[x\](//host/x) &lt;b&gt;" in empty.tags["mlflow.note.content"]
    assert len([key for key in empty.params if key.startswith("candidates")]) == 2


def test_a_family_has_curves_against_its_knob(config):
    rows = pl.DataFrame({"action": [0, 1] * 200, "reward": [0, 1] * 200})
    family = {"always": 1, "actions": 2, "epsilon": [0.6, 0.2, 1]}
    result = ope.evaluate(rows, propensity=0.5, action="action", candidates={"one": family})
    deliver(config, replace(night(), result=result), "")
    (run,) = search(config, "attributes.run_name = 'one by epsilon: best at 0.2'")
    assert history(config, run, "epsilon x 10/may launch") == [(2, 1), (6, 1), (10, 0)]
    assert [round(lift, 9) for _, lift in history(config, run, "epsilon x 10/relative_lift")] == [0.8, 0.4, 0]
    assert "families" in links(config) and len(search(config, "tags.latest = 'true'")) == 3


def test_a_candidate_keeps_its_colour_when_another_is_replaced(config):
    colours = []
    for day, names in enumerate([("ranker-v6", "popularity"), ("popularity", "ranker-v7")], 1):
        deliver(config, night(day, 0, names), "")
        colours.append({run.data.tags["candidate"]: run.data.tags["mlflow.runColor"] for run in search(config)})
    assert colours[0]["popularity"] == colours[1]["popularity"] and len({*colours[1].values()}) == 3


def test_production_ranks_by_either_bound_and_its_row_may_be_deleted(config):
    deliver(config, night(), "")
    (reference,) = search(config, "tags.`ope.subject` = 'reference'")
    assert reference.data.metrics["lift_lower"] == reference.data.metrics["lift_upper"] == 0
    with connect(config) as mlflow:
        mlflow.client.delete_run(reference.info.run_id)
    assert any(run.info.run_id in links(config)["report"] for run in search(config))
