"""Jobs on logs that are larger than the memory which the process is allowed."""

import resource
from datetime import datetime

import polars as pl

from tests.benchmarks import everyday, logs
from tests.benchmarks.measure import evaluate, heading, megabytes, row, timed

ROWS = logs.scaled(20_000_000)
CAP = 1200  # megabytes of data segment, which counts threads' stacks and memory that is reserved but untouched


def derived(name, shape):
    rows = pl.scan_parquet(logs.bandit(ROWS))
    time = pl.lit(datetime(2024, 3, 1)) + pl.duration(milliseconds=pl.col("request") * (80_000_000 // ROWS))
    shaped = shape(rows.with_columns(ts=time))
    return str(logs.cached(f"capped-{name}-{ROWS}.parquet", shaped.sink_parquet))


def under_the_cap(path, keywords):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP * 10**6, CAP * 10**6))
    return evaluate(path, **keywords)["rows"]


def write(case):
    case(ROWS)


def case_under_the_cap(case):
    prepared = case(ROWS)
    return under_the_cap(prepared.path, prepared.keywords)


def run():
    heading(f"Under a cap of {CAP:,} MB", "Work", "Rows evaluated", "Peak memory")
    interleaved = {"episode": pl.col("request") % (ROWS // 10), "step": pl.col("request") // (ROWS // 10)}
    columns = "request", "ts", "reward", "propensity", "target_0"
    path = derived("log", lambda rows: rows.select(*columns, **interleaved))
    clicks = derived("clicks", lambda rows: rows.filter(reward=1).select("request", "ts"))
    events = {"path": clicks, "time": "ts", "on": ["request"], "window": "1h", "value": 1}
    one = {"candidates": ["target_0"]}
    for work, keywords in {
        "Interleaved episodes": one | {"episode": "episode", "step": "step"},
        "The reward join": one | {"time": "ts", "rewards": {"click": {"events": events}}},
        "A per-decision table": {"candidates": {"t": {"table": path, "on": ["request"], "probability": "target_0"}}},
    }.items():
        timing = timed(under_the_cap, path, keywords, repeats=1)
        row(work, f"{timing.value:,}", megabytes(timing))
    for work, case in {
        "Text users over a week": everyday.everyday_config,
        "A family of ten": everyday.family,
        "A feed": everyday.feed,
        "A feed with a family of ten": everyday.feed_family,
    }.items():
        timed(write, case, repeats=1)
        timing = timed(case_under_the_cap, case, repeats=1)
        row(work, f"{timing.value:,}", megabytes(timing))
