import json
from dataclasses import replace
from math import isfinite
from pathlib import Path
from urllib.parse import unquote

import polars as pl

import ope
from ope.tasks.state.run_record import STANDING_TAG
from ope.tasks.tracking import deliver
from tests.tasks.tracking.nights import history, night, search


def test_a_run_holds_the_verdict_figures_curves_and_files(config):
    first = night(caps=[0.5, 2])
    deliver(config, first, "<p>größer</p>")
    (run,) = search(config, "tags.candidate = 'ranker-v7'")
    found, tags = first.result["candidates"]["ranker-v7"], run.data.tags
    assert (tags["date"], tags["verdict"], tags["latest"]) == ("2026-03-01", found["verdict"], "true")
    assert tags[STANDING_TAG] == first.standing("ranker-v7")
    assert found["reasons"][0]["message"] in tags["mlflow.note.content"]
    for key in ("ess", "value", "lift", "lift_lower", "mean_weight"):
        assert run.data.metrics[key] == found[key]
    ips = {each["cap"]: each["value"] for each in found["estimates"] if each["estimator"] == "ips"}
    assert history(config, run, "sweep/ips") == [(0, ips[0.5]), (1, ips[2]), (2, ips[None])]
    assert history(config, run, "clipping/cap") == [(0, 0.5), (1, 2), (2, found["max_weight"])]
    assert run.data.params.items() >= {"gate.min_ess": "100", "data_fingerprint": "data-1-0"}.items()
    files = Path(unquote(run.info.artifact_uri.removeprefix("file://")))
    assert files.is_relative_to(config.state)
    assert (files / "report.html").read_text(encoding="utf-8") == "<p>größer</p>"
    assert json.loads((files / "expectations.json").read_text()) == first.expectations
    assert json.loads((files / "result.json").read_text())["candidates"] == {"ranker-v7": found}
    (reference,) = search(config, "tags.`ope.subject` = 'reference'")
    assert reference.data.metrics["value"] == first.result["logged_value"]
    assert not {"candidate", "date", "latest"} & reference.data.tags.keys()


def test_odd_names_and_absent_figures_survive(config):
    names = {"it's \"a\" 100% `b`' OR ''='": "p", "![x](//host/x) <b>": "zero", "../模型" + "x" * 300: "bad"}
    rows = pl.DataFrame({"reward": [1.0, 0], "propensity": 0.5, "p": 0.5, "zero": 0.0, "bad": 7.0})
    result = ope.evaluate(rows, candidates=names, rewards={"reward": {}, "a/../b (%)": {"column": "reward"}})
    parameters = {"candidates.a@b.target": "p", "candidates.a+b.target": "x" * 7000}
    deliver(config, replace(night(), result=result.to_dict(), parameters=parameters), "")
    runs = {run.data.tags["candidate"]: run.data for run in search(config)}
    assert [runs[name].tags["verdict"] for name in names] == ["hold", "hold", "invalid"]
    assert all(isfinite(value) for run in runs.values() for value in run.metrics.values())
    empty = runs["![x](//host/x) <b>"]
    assert empty.metrics["ess"] == 0 and "sweep/snips" not in empty.metrics
    assert r"!\[x\](//host/x) &lt;b&gt;" in empty.tags["mlflow.note.content"]
    assert len([key for key in empty.params if key.startswith("candidates")]) == 2
