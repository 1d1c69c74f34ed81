"""Simulated logs for the benchmarks. Files are written once, and kept in a folder that git ignores."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks.baseline import CANDIDATES, CAPS, ROW_GROUP

FOLDER = Path(os.environ.get("OPE_BENCHMARK_DATA", Path(__file__).parents[2] / ".benchmarks"))
ROWS = int(os.environ.get("OPE_BENCHMARK_ROWS", 5_000_000))  # of the everyday jobs
ACTIONS = 10
NAMES = [str(j) for j in range(CANDIDATES)]
PLAIN = {"candidates": {name: f"target_{name}" for name in NAMES}}
MODELLED = PLAIN | {"q_logged": "q_logged", "v_target": {name: f"v_target_{name}" for name in NAMES}}
SUITE = MODELLED | {"caps": CAPS.tolist()}


def scaled(size):
    """Every other size follows that of the everyday jobs."""
    return max(size * ROWS // 5_000_000, 1)


def cached(name, write):
    """The path, after `write(path)` has made it if need be."""
    path = FOLDER / name
    if not path.exists():
        draft = FOLDER / "drafts" / name
        shutil.rmtree(draft.parent, ignore_errors=True)
        draft.parent.mkdir(parents=True)
        write(draft)
        draft.rename(path)
    return path


def _softmax(z):
    e = np.exp(z)
    return e / e.sum(0)


def world(rows, seed, spread=1.0):
    """A contextual bandit in full: tables are [action, row]. A smaller `spread` keeps candidates near the logger."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, rows))
    m = np.random.default_rng(99).normal(size=(2 + CANDIDATES, ACTIONS, 4))
    logger = 0.97 * _softmax(0.7 * m[0] @ x) + 0.03 / ACTIONS
    action = np.minimum((logger.cumsum(0) < rng.random(rows)).sum(0), ACTIONS - 1)
    q = 1 / (1 + np.exp(1 - 0.5 * m[1] @ x))
    reward = (rng.random(rows) < 0.9 * q[action, np.arange(rows)]).astype(float)
    policies = [_softmax((0.2 * (3 - j) * m[0] + 0.2 * (j + 1) * m[1] + 0.1 * m[2 + j]) @ x) for j in range(CANDIDATES)]
    policies = np.array([spread * policy + (1 - spread) * logger for policy in policies])
    return {"x": x, "logger": logger, "action": action, "q": q, "reward": reward, "policies": policies}


def as_log(world):
    taken = world["action"], np.arange(len(world["action"]))
    log = {"action": taken[0], "reward": world["reward"], "propensity": world["logger"][taken]}
    log["q_logged"] = world["q"][taken]
    for name, policy in zip(NAMES, world["policies"], strict=True):
        log[f"target_{name}"], log[f"v_target_{name}"] = policy[taken], (policy * world["q"]).sum(0)
    return pl.DataFrame(log)


def simulate(rows, seed=0, first_row=0, spread=1.0):
    """The suite's columns, and an id, two segments, four features, and a user under a name that is not guessed."""
    full, rng = world(rows, seed, spread), np.random.default_rng([seed, 1])
    return as_log(full).with_columns(
        request=np.arange(rows) + first_row,
        reader=rng.integers(0, 1_000_000, rows),
        country=pl.Series([f"C{i:02}" for i in range(20)]).gather(rng.integers(0, 20, rows)),
        device=pl.Series(["phone", "tablet", "desktop"]).gather(rng.integers(0, 3, rows)),
        **{f"x{i}": feature.round(3) for i, feature in enumerate(full["x"])},
    )


def bandit(rows):
    def write(path):
        import pyarrow.parquet as pq  # Only here, lest it count in the memory of every job.

        starts = range(0, rows, ROW_GROUP)
        tables = (simulate(min(ROW_GROUP, rows - start), start // ROW_GROUP, start).to_arrow() for start in starts)
        draft = path.with_suffix(".draft")
        first = next(tables)
        with pq.ParquetWriter(draft, first.schema, compression="none", use_dictionary=False) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        pl.scan_parquet(draft).sink_parquet(path, row_group_size=ROW_GROUP)  # encoded as Polars would
        draft.unlink()

    return cached(f"bandit-{rows}.parquet", write)


def in_episodes(log, steps):
    return log.with_columns(episode=pl.row_index() // steps, step=pl.row_index() % steps)
