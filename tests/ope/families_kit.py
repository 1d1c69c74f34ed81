"""What the tests of the estimator families share."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ope

REFERENCE = Path(__file__).parents[1] / "reference"
MODEL = {"q_logged": "q_logged", "v_target": "v_target"}


def reference(name):
    """The logs, and the peers' answers by id."""
    values = json.loads((REFERENCE / f"{name}.json").read_text())["values"]
    return pl.read_csv(REFERENCE / f"{name}.csv"), {entry["id"]: entry for entry in values}


def only(logs, **keywords):
    (candidate,) = ope.evaluate(pl.DataFrame(logs) if isinstance(logs, dict) else logs, **keywords).candidates.values()
    return candidate


def close(value):
    return pytest.approx(value, rel=1e-8, abs=1e-12)


def in_days(logs, folder, seed, unit=None):
    """The same rows shuffled into three days' files, so that their summaries have to be added."""
    rng = np.random.default_rng(seed)
    ids = logs[unit].to_numpy() if unit else np.arange(logs.height)
    day = rng.integers(1, 4, ids.max() + 1)[ids]
    for each in set(day):
        (folder / f"date=2026-01-0{each}").mkdir()
        part = logs.filter(day == each).sample(fraction=1, shuffle=True, seed=seed)
        part.write_parquet(folder / f"date=2026-01-0{each}" / "logs.parquet")
    return folder


def same(first, second):
    """Two lists of figures agree, field by field."""
    assert first
    for one, other in zip(first, second, strict=True):
        assert vars(one) == {key: close(x) if isinstance(x, float) else x for key, x in vars(other).items()}
