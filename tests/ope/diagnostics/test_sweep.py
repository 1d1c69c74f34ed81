"""An estimate that cannot be right says why."""

import numpy as np
import polars as pl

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
