"""Feeds of real size: 10 or 20 positions from 240 offered items, with both policies as Plackett-Luce."""

from functools import partial

import numpy as np
import polars as pl

from tests.benchmarks import logs
from tests.benchmarks.cases import Case, prepare, run_floor, run_ours
from tests.benchmarks.measure import heading, megabytes, row, seconds, timed, times

OFFERED, CATALOGUE, USUAL, ROW_GROUP = 240, 50_021, 20_000, 5000
COLUMNS = ["offered", "production_scores", "candidate_scores", "shown", "clicks"]
# The weighting, the positions, the standard deviation of the scores, and the target.
JOBS = [
    ("position_based", 10, 1, 15),
    ("position_based", 20, 1, 25),
    ("position_based", 20, 3, 25),
    ("cascade", 20, 1, 5),
]


def _examination(positions):
    return np.arange(1, positions + 1) ** -0.7


def _draw(requests, positions, spread, rng):
    quality, error, noise = rng.normal(size=(3, requests, OFFERED))
    scores = spread * (quality + error) / np.sqrt(2)
    items = (rng.integers(CATALOGUE, size=(requests, 1)) + 211 * np.arange(OFFERED)) % CATALOGUE
    top = np.argsort(-(scores + rng.gumbel(size=scores.shape)))[:, :positions]
    appeal = 1 / (1 + np.exp(2.5 - 0.7 * np.take_along_axis(quality, top, 1)))
    clicks = (rng.random(top.shape) < _examination(positions) * appeal).astype(np.int8)
    tables = items, scores, 1.1 * scores + 0.2 * noise, np.take_along_axis(items, top, 1), clicks
    return pl.DataFrame({name: pl.Series(table).arr.to_list() for name, table in zip(COLUMNS, tables, strict=True)})


def feed(weighting, positions, spread, requests):
    def write(path):
        import pyarrow.parquet as pq  # Only here, lest it count in the memory of the bare read.

        rng, sizes = np.random.default_rng(0), np.diff([*range(0, requests, ROW_GROUP), requests])
        with pq.ParquetWriter(path, _draw(1, positions, spread, rng).to_arrow().schema, compression="zstd") as writer:
            for size in sizes:
                writer.write_table(_draw(size, positions, spread, rng).to_arrow())

    production, candidate = ({"scores": name, "actions": "offered", "temperature": 1} for name in COLUMNS[1:3])
    keywords = {"shown": "shown", "reward": "clicks", "weighting": weighting, "production": production}
    keywords |= {"examination": _examination(positions).tolist()} if weighting == "position_based" else {}
    path = logs.cached(f"long-feed-{positions}-{spread}-{requests}.parquet", write)
    return Case(path, keywords | {"candidates": {"sharper": candidate}}, COLUMNS)


def run():
    figures = "Requests", "Floor", "Time", "Times the floor", "Target", "Peak memory"
    heading(f"Feeds of {OFFERED} offered items", "Weighting", "Positions", "Spread of scores", *figures)
    for *shape, target in JOBS:
        case = partial(feed, *shape)
        for size in map(logs.scaled, (USUAL, 10 * USUAL)):
            timed(prepare, case, size, repeats=1)
            floor, ours = (timed(work, case, size, repeats=2, set_up=True) for work in (run_floor, run_ours))
            row(*shape, f"{size:,}", seconds(floor), seconds(ours), times(ours, floor), target, megabytes(ours))
