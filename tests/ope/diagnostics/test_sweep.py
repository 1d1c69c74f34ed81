"""An estimate that cannot be right says why."""

import numpy as np
import polars as pl
import pytest

import ope


def warnings(logs, **settings):
    return {each.check: each.message for each in ope.evaluate(logs, **settings).candidates["target"].warnings}


def test_an_estimate_beyond_the_range_is_explained():
    logs = pl.DataFrame({"reward": [1, 1, 0, 1], "propensity": [0.1, 0.5, 0.5, 0.5], "target": [1.0, 0.5, 0.5, 0.5]})
    assert "ips is 3, outside the possible 0 to 1" in warnings(logs)["impossible_estimate"]
    assert "impossible_estimate" not in warnings(logs.with_columns(target="propensity"))


def test_an_overflow_is_explained():
    row = np.arange(2 * 400)
    logs = pl.DataFrame({"id": row // 400, "step": row % 400, "reward": row % 2, "propensity": 0.1, "target": 1.0})
    assert "about 10^400" in warnings(logs, episode="id", step="step")["overflow"]


def test_an_estimate_that_no_policy_could_earn_is_marked_and_is_no_headline():
    """Heavy episodes happened to survive, so the plain estimate of a chance is above 1."""
    logs = {
        "episode": [*range(6)],
        "step": [0] * 6,
        "reward": [1, 1, 1, 0, 0, 1],
        "target": [0.9, 0.9, 0.9, 0.1, 0.1, 0.9],
    }
    result = ope.evaluate(logs, episode="episode", step="step", propensity=0.5, return_range=[0, 1])
    outcome = result.candidates["target"]
    assert (outcome.estimate("ips").value, outcome.estimate("ips").possible) == (pytest.approx(1.2), False)
    assert outcome.estimate("snips").possible
    assert 0 <= outcome.lower <= outcome.value <= outcome.upper <= 1
