from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.keywords import study_from
from tests.nights import Project, decisions

CONFIG = """
[logs]
time = "ts"
[rewards.click]
range = [0, 1]
[rewards.wait]
column = "wait_ms"
goal = "minimize"
margin = 5
[candidates.new]
target = "good"
trained_until = 2024-03-04
[gate]
min_ess = 7
"""


@pytest.fixture
def config(tmp_path):
    return Project(tmp_path, CONFIG).path


@pytest.mark.parametrize(
    ("keywords", "order"),
    [
        ({"reward": "click"}, ["click", "wait"]),
        ({"reward": "Wait_ms"}, ["wait", "click"]),
        ({"reward": "sale"}, ["sale", "click", "wait"]),
        ({"rewards": {"click": {"margin": 0.1}}}, ["click", "wait"]),
    ],
)
def test_naming_a_reward_keeps_its_settings_and_the_guardrails(config, keywords, order):
    rewards = study_from(config, keywords).rewards
    assert list(rewards) == order
    assert (rewards["click"].range, rewards["wait"].goal, rewards["wait"].margin) == ((0, 1), "minimize", 5)


@pytest.mark.parametrize("candidates", [{"new": "bad"}, ["good"], {"new": len}])
def test_a_candidate_remembers_what_it_was_trained_on(config, candidates):
    (candidate,) = study_from(config, {"candidates": candidates}).candidates.values()
    assert candidate.trained_until == date(2024, 3, 4)


def test_a_table_as_a_keyword_keeps_the_other_keys(config):
    assert study_from(config, {"gate": {"alpha": 0.01}}).gate.min_ess == 7


def evaluate(**keywords):
    return ope.evaluate(decisions(0, 200), **{"time": "ts", "candidates": "good"} | keywords)


@pytest.mark.parametrize("keywords", [{"rewards": ["click"]}, {"rewards": {"r": "click"}, "goal": "maximize"}])
def test_rewards_may_be_given_as_columns(keywords):
    assert evaluate(**keywords).logged_value == decisions(0, 200)["click"].mean()


@pytest.mark.parametrize(
    "keywords",
    [
        {"rewards": 3},
        {"candidates": {"": "good"}},
        {"candidates": {"x": {"target": "good", "knob": "alpha"}}},
        {"rewards": [3]},
        {"reward": ""},
        {"candidates": {"x": 3}, "v_target": "v"},
        {"date": "0001-01-01"},
        {"date": "9999-12-31"},
        {"gate": 3, "min_ess": 1},
        {"models": 3, "features": "user"},
    ],
)
def test_wrong_keywords_are_config_errors(keywords):
    with pytest.raises(ope.ConfigError):
        evaluate(**keywords)


@pytest.mark.parametrize("until", [20240509, "20240509"])
def test_a_date_without_dashes_is_refused(until):
    with pytest.raises(ope.ConfigError, match="write a day as 2024-05-09"):
        evaluate(reward="click", trained_until=until)


@pytest.mark.parametrize(
    ("spellings", "hours"),
    [
        ((date(2024, 3, 4), "2024-03-04"), 24),
        ((datetime(2024, 3, 4), "2024-03-04T00:00:00", "2024-03-04 00:00"), 0),
        ((datetime(2024, 3, 4, 9), "2024-03-04T09:00:00Z", "2024-03-04T11:00:00+02:00"), 9),
    ],
)
def test_a_date_is_a_whole_day_and_a_time_is_an_instant(spellings, hours):
    expected = (decisions(0, 200)["ts"].dt.hour() < hours).sum()
    for until in spellings:
        counts = evaluate(reward="click", trained_until=until).candidates["good"].counts
        assert counts.get("trained_on", 0) == expected


@pytest.fixture
def with_canary(tmp_path):
    """`other` is no better than production, but looks so on logs that the canary has tilted."""
    rng, rows = np.random.default_rng(0), 100_000
    canary, other, rate = np.array([[0.5, 0.5, 0, 0], [0.45, 0.05, 0.05, 0.45], [0.6, 0.2, 0.6, 0.18]])
    action = rng.choice(4, rows, p=0.7 / 4 + 0.3 * canary)
    logs = {"reward": 1.0 * (rng.random(rows) < rate[action]), "p_new": canary[action], "p_other": other[action]}
    pl.DataFrame(logs | {"propensity": 0.25}).write_parquet(tmp_path / "logs.parquet")
    text = '[logs]\npath = "logs.parquet"\n[candidates.new]\ntarget = "p_new"\ncanary = 0.3'
    return Project(tmp_path, text).path


@pytest.mark.parametrize("candidates", [{"other": "p_other"}, {"other": "p_other", "new": "p_new"}])
def test_no_choice_of_candidates_loses_a_canary(with_canary, candidates):
    result = ope.evaluate(config=with_canary, candidates=candidates)
    other = result.candidates["other"]
    assert (list(result.candidates), other.verdict) == (["other", "new"], "hold")
    assert other.lift_lower < -0.004 < other.lift_upper


def test_a_canarys_name_cannot_go_to_another_policy(with_canary):
    with pytest.raises(ope.ConfigError, match="the config's canary"):
        ope.evaluate(config=with_canary, candidates={"new": "p_other"})
