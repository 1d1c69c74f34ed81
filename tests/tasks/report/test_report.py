import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.keywords import study_from
from ope.tasks.report import render, view
from ope.tasks.scan.evaluate import look
from tests.tasks.tracking.nights import POLICIES, logs

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",  # other tests' garbage
)
REFERENCE = Path(__file__).parents[2] / "reference"
HOSTILE = '_<img src=x onerror="alert(1)"> $\\bad{$ 模型\x1b'


def page(rows, **keywords):
    return render(look(study_from(None, keywords), rows).to_dict())


def charts(html):
    """The texts of each chart, which must be well-formed."""
    found = re.findall(r'id="chart-(\w+)".*?(<svg.*?</svg>)', html, re.DOTALL)
    return {name: [text.strip() for text in ElementTree.fromstring(svg).itertext()] for name, svg in found}


def episodes(count, steps):
    rng = np.random.default_rng(0)
    rows = {"episode": np.repeat(range(count), steps), "step": np.tile(range(steps), count), "propensity": 0.5}
    return pl.DataFrame(rows | {"reward": rng.random(count * steps), "target": rng.choice([0.2, 0.8], count * steps)})


def test_the_safest_launch_leads_and_not_the_highest_estimate():
    result = ope.evaluate(logs(20_000, 700), candidates=list(POLICIES), time="ts", segments=["country"])
    assert max(result.candidates, key=lambda name: result.candidates[name].value) == "long-shot"
    html = render(result.to_dict())
    assert "ranker-v7 is ready to launch" in html and "but loses head to head" in html
    assert list(charts(html)) == ["lifts", "weights", "sweep", "clipping", "days"]
    assert [text for text in charts(html)["lifts"] if text in POLICIES][::3] == ["ranker-v7", "popularity"]
    assert "popularity: 3 of 3 shown to be harmed" in html and "ranker-v7: none of 3" in html
    assert all(reason.message in html for found in result.candidates.values() for reason in found.reasons)


def test_with_a_cost_lower_is_better():
    keywords = {"candidates": ["ranker-v7", "popularity"], "goal": "minimize", "reward_range": (0, 1)}
    result = ope.evaluate(logs(20_000), **keywords).to_dict()
    assert list(view.ranked(result)) == ["popularity", "ranker-v7"]
    duel = view.duels(result)["popularity", "ranker-v7"]
    assert duel["lead"] == 1 and duel["lower"] < duel["difference"] < duel["upper"] < 0


def test_users_text_stays_text():
    rows = logs().with_columns(pl.col("reward").alias(HOSTILE), country=pl.lit(HOSTILE))
    candidates = {HOSTILE: "ranker-v7", "_$a$ <b> 模型": "popularity"}
    html = page(rows, name=HOSTILE, reward=HOSTILE, candidates=candidates, segments=["country"])
    assert "<img" not in html and "\x1b" not in html and "&lt;img src=x" in html
    assert {"_$a$ <b> 模型" in texts for texts in charts(html).values()} == {True}


@pytest.mark.parametrize(
    ("change", "headline"),
    [
        (lambda rows: rows.with_columns(propensity=0.0), "The data failed validation"),
        (lambda rows: rows.drop("reward"), "The data failed validation"),
        (lambda rows: rows.clear(), "The data failed validation"),
        (lambda rows: rows.with_columns(target=0.0), "Nothing is ready"),
        (lambda rows: rows.with_columns(reward=0.0), "Nothing is ready"),
        (lambda rows: rows.head(1), "Nothing is ready"),
        (lambda rows: rows.with_columns(target="popularity"), "Keep the production policy"),
    ],
)
def test_absent_figures_are_never_spelled_as_code(change, headline):
    html = page(change(logs().with_columns(target="propensity")))
    assert f"<h2>{headline}" in html
    assert not re.search(r"\b(None|nan)\b|>[+-]?inf\b", html)


@pytest.mark.parametrize(("count", "steps"), [(300, 12), (5, 4000)])
def test_episodes_show_the_sample_size_by_step(count, steps):
    assert "Steps into the episode" in charts(page(episodes(count, steps), episode="episode", step="step"))["steps"]


def test_fifty_candidates_are_all_listed_and_eight_are_detailed():
    names = [f"model-{number:02}" for number in range(50)]
    html = page(logs(500), candidates=dict.fromkeys(names, "ranker-v7"))
    assert set(names) <= set(charts(html)["lifts"])
    assert len(set(names) & set(charts(html)["sweep"])) == 8 and "show the first 8 candidates" in html


def test_what_was_asked_for_beside_the_verdict_is_shown():
    rewards = {"reward": {}, "again": {"column": "reward"}}
    extras = {"choose": ["slope"], "shrinkage": [10], "risk": [0.1], "logger": "country", "rewards": rewards}
    html = page(logs(), candidates=["ranker-v7"], **extras)
    for mark in ("chosen by slope", 'class="variants"', 'class="loggers"', 'id="risk"', 'id="rewards"', "outcomes"):
        assert mark in html


def test_estimated_propensities_are_labelled():
    rows = logs(600).with_columns(action=pl.col("propensity").rank("dense")).drop("propensity")
    html = page(rows, candidates=["ranker-v7"], action="action", models={"propensity": {"features": ["country"]}})
    assert ">estimated propensities</span>" in html and "calibration error" in html


@pytest.mark.parametrize(
    ("file", "keywords"),
    [
        ("slates", {"slate": "slate", "position": "position", "weighting": "cascade"}),
        ("continuous", {"kernel": "gaussian", "bandwidth": 0.5, "candidates": ["target_action"]}),
        ("multilogger", {"q_logged": "q_logged", "v_target": "v_target", "quantiles": [0.9], "caps": [0.5]}),
    ],
)
def test_other_kinds_of_log(file, keywords):
    assert "none" in charts(page(REFERENCE / f"{file}.csv", **keywords))["sweep"]
