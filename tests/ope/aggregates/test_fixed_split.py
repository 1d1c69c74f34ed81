import numpy as np
import polars as pl
import pytest

import ope
from ope.aggregates.fixed_split import FixedSplit


def arms(rows, split):
    rng = np.random.default_rng(1)
    action = rng.random(rows) < split
    columns = {"propensity": np.where(action, split, 1 - split), "target": np.where(action, 0.9, 0.1)}
    return pl.DataFrame({"action": action * 1, "reward": (rng.random(rows) < 0.95 + 0.003 * action) * 1} | columns)


@pytest.mark.parametrize("split", [0.5, 0.3])
def test_rows_sorted_by_arm_prove_as_much_as_mixed_ones(split):
    logs = arms(600_000, split)
    mixed, apart = (ope.evaluate(each, action="action").candidates["target"] for each in (logs, logs.sort("action")))
    assert mixed.unsupported == apart.unsupported == 0
    assert apart.lift_lower == pytest.approx(mixed.lift_lower)


def test_batches_prove_together_what_none_proves_alone():
    first, second = FixedSplit({"a": (0.5, 0.9)}), FixedSplit({"b": (0.5, 0.1)})
    assert (first.proven, second.proven) == ({}, {})
    assert (first + second).proven == pytest.approx({"a": 0.9, "b": 0.1})


def test_batches_that_each_look_fixed_refute_one_another():
    monday = FixedSplit({"a": (0.5, 0.9), "b": (0.5, 0.1)})
    tuesday = FixedSplit({"a": (0.5, 0.2), "b": (0.5, 0.8)})
    assert (monday + tuesday).proven == (monday + tuesday + monday).proven == {}
