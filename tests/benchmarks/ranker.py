"""A LightGBM ranker that scores one item at a time, from features in two lookups."""

import numpy as np
import polars as pl

from tests.benchmarks import logs
from tests.benchmarks.cases import Case

OFFERED, SHOWN, ITEMS, DAYS = 100, 10, 50_000, 14
ITEM_FEATURES, USER_FEATURES = [f"item_{i}" for i in range(12)], [f"user_{i}" for i in range(8)]
START = np.datetime64("2024-03-04", "us")
_REQUESTS_A_CALL = 2000


def _random_columns(rng, names, rows):
    return {name: rng.normal(size=rows) for name in names}


def _write(folder, requests, users, trees):
    import mlflow.lightgbm
    from lightgbm import LGBMRanker

    rng = np.random.default_rng(0)
    folder.mkdir()
    for day in range(DAYS):  # Every item has a new row each day.
        items = {"item": np.arange(ITEMS), "at": np.full(ITEMS, START + np.timedelta64(day, "D"))}
        items = pl.DataFrame(items | _random_columns(rng, ITEM_FEATURES, ITEMS))
        items.write_parquet(folder / "items" / f"{day}.parquet", mkdir=True)
    for first in range(0, users, 500_000):
        ids = np.arange(first, min(first + 500_000, users))
        people = pl.DataFrame({"reader": ids} | _random_columns(rng, USER_FEATURES, len(ids)))
        people.write_parquet(folder / "users" / f"{first}.parquet", mkdir=True)

    offered = (rng.integers(0, ITEMS, (requests, 1)) + np.arange(OFFERED) * 487) % ITEMS
    rows = {
        "ts": START + np.sort(rng.integers(0, DAYS * 86_400, requests)).astype("timedelta64[s]"),
        "reader": rng.integers(0, users, requests),
        "offered": offered,
        "shown": rng.permuted(offered, axis=1)[:, :SHOWN],
        "reward": (rng.random((requests, SHOWN)) < 0.1).astype(np.int8),
    }
    rows = pl.DataFrame(rows).with_columns(pl.col("offered", "shown", "reward").arr.to_list())
    rows.write_parquet(folder / "logs.parquet", row_group_size=10_000)

    inputs = _inputs(20_000)
    labels = (inputs.to_numpy() ** 2 @ rng.normal(size=inputs.shape[1]) > 0).astype(int)
    ranker = LGBMRanker(n_estimators=trees, verbose=-1).fit(inputs, labels, group=[OFFERED] * (len(inputs) // OFFERED))
    signature = mlflow.models.infer_signature(inputs)
    mlflow.lightgbm.save_model(ranker.booster_, folder / "model", pip_requirements=[], signature=signature)


def _inputs(rows):
    return pl.DataFrame(_random_columns(np.random.default_rng(1), ITEM_FEATURES + USER_FEATURES, rows)).to_pandas()


def ranker_with_lookups(requests, trees=100):
    """The floor is the model's own `predict` on as many rows. There are ten users for each request."""
    import mlflow.lightgbm

    folder = logs.cached(f"ranker-{requests}-{trees}", lambda path: _write(path, requests, 10 * requests, trees))
    model, inputs = mlflow.lightgbm.load_model(folder / "model"), _inputs(_REQUESTS_A_CALL * OFFERED)

    def floor():
        for first in range(0, requests, _REQUESTS_A_CALL):
            model.predict(inputs[: (requests - first) * OFFERED])

    keywords = {
        "time": "ts",
        "shown": "shown",
        "weighting": "independent",
        "production": {"uniform": "offered"},
        "candidates": {"ranker": {"model": str(folder / "model"), "returns": "score", "actions": "offered"}},
        "lookups": {
            "items": {"path": str(folder / "items"), "on": ["item"], "time": "at"},
            "users": {"path": str(folder / "users"), "on": ["reader"]},
        },
    }
    return Case(folder / "logs.parquet", keywords, floor=floor)
