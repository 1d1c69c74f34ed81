"""A list for a knob makes ordinary candidates, which share their scores."""

import numpy as np
import polars as pl
import pytest

import ope
from ope.errors import ConfigError
from ope.tasks.config import load_config
from tests.feeds import Feed

LOGS = pl.DataFrame(
    {"action": [0, 1], "reward": [1, 0], "propensity": [0.2, 0.8], "p": [0.6, 0.4], "scores": [[1.0, 0.0]] * 2}
)


def values(candidate, logs=LOGS, **keywords):
    result = ope.evaluate(logs, action="action", candidates={"v7": candidate}, **keywords)
    return {name: each.estimate("ips").value for name, each in result.candidates.items()}


def test_a_config_names_the_members_in_rising_order(tmp_path):
    (tmp_path / "ope.toml").write_text(
        '[logs]\npath = "logs"\naction = "a"\n[candidates.v7]\nscores = "s"\ntemperature = [2, 0.5, 1]\n'
        '[production]\nprobabilities = {path = "p", table = 0.5}\n'
    )
    config = load_config(tmp_path / "ope.toml")
    members = [(name, each.family, each.knob, each.temperature) for name, each in config.candidates.items()]
    assert members == [(f"v7/{setting}", "v7", "temperature", setting) for setting in (0.5, 1, 2)]
    assert config.production.probabilities == {"path": "p", "table": 0.5}


def test_each_member_has_its_own_setting():
    softmax = {f"v7/{t}": 2.5 / (1 + np.exp(-1 / t)) for t in (0.5, 2)}
    assert values({"scores": "scores", "temperature": np.array([0.5, 2])}) == pytest.approx(softmax)
    exploring = {"v7/0": 2.5, "v7/0.4": 2}
    assert values({"scores": "scores", "epsilon": [0, 0.4]}) == pytest.approx(exploring)
    assert values({"always": 0, "actions": [0, 1], "epsilon": [0, 0.4]}) == pytest.approx(exploring)


@pytest.mark.parametrize("scale", ["probability", "log"])
def test_a_blend_needs_only_the_propensity(scale):
    logs = LOGS.with_columns(pl.col("p", "propensity").log()) if scale == "log" else LOGS
    blended = values({"target": "p", "blend": [0, 0.25, 1]}, logs, scale=scale)
    assert blended == pytest.approx({"v7/0": 0.5, "v7/0.25": 0.75, "v7/1": 1.5})


def test_a_blend_does_not_hide_a_value_that_is_no_probability():
    with pytest.raises(ope.InputError, match=r"must lie in \[0, 1\]"):
        values({"target": "p", "blend": 0.1}, LOGS.with_columns(p=1.5))


@pytest.mark.parametrize("keywords", [{}, {"features": ["p"]}])
def test_a_function_sees_each_row_once(keywords):
    seen = []

    def scores(rows):
        seen.append(rows.height)
        return rows["scores"]

    family = {"function": scores, "returns": "scores", "temperature": [0.5, 1, 2]}
    assert len(values(family, pl.concat([LOGS] * 100), **keywords)) == 3
    assert sum(seen) == 200


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"temperature": [1, 2], "epsilon": [0, 0.1]}, "a family varies one"),
        ({"temperature": []}, "one or more numbers"),
        ({"temperature": ["hot"]}, "one or more numbers"),
        ({"temperature": [1, 1.0]}, "makes v7/1 twice"),
        ({"blend": [0.5, 2]}, "blend is 2.0; it must be at most 1"),
        ({"temperature": list(range(1, 300))}, "299 candidates; give 1 to 200"),
    ],
)
def test_lists_that_make_no_family(knobs, message):
    with pytest.raises(ConfigError, match=message):
        values({"scores": "scores"} | knobs)


def test_episodes_cannot_be_blended_step_by_step():
    with pytest.raises(ConfigError, match="blend is for single decisions"):
        values({"target": "p", "blend": 0.5}, episode="p", step="action")


@pytest.mark.parametrize("weighting", ["whole", "cascade", "independent", "position_based"])
def test_a_blended_slate_follows_one_policy_throughout(weighting):
    """So its estimate lies on the line from production's value to the candidate's."""
    logs = Feed.build(sharper=1.5).draw(500, np.random.default_rng(0))
    ranker = {"actions": "offered", "temperature": 1}
    result = ope.evaluate(
        logs,
        shown="shown",
        reward="clicks",
        weighting=weighting,
        examination=[1, 0.6, 0.5, 0.4] if weighting == "position_based" else None,
        production=ranker | {"scores": "production_scores"},
        candidates={"v7": ranker | {"scores": "candidate_scores", "blend": [0, 0.25, 1]}},
    )
    none, quarter, whole = (each.estimates[0].value for each in result.candidates.values())
    assert none == pytest.approx(result.logged_value)
    assert quarter == pytest.approx(0.75 * none + 0.25 * whole) != none
