"""Jobs to time, each beside a floor: the bare read, join or fit. Heavy imports here would count in their memory."""

import json
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl
import tomli_w
from threadpoolctl import threadpool_limits

from ope.tasks.keywords import laid_over
from tests.benchmarks import logs, policy
from tests.benchmarks.measure import evaluate

ONE = {"candidates": {"0": "target_0"}}
EPISODES = logs.PLAIN | {"episode": "episode", "step": "step"}
BASIC = ["reward", "propensity", "target_0"]
FOUR = ["reward", "propensity", *logs.PLAIN["candidates"].values()]
FEATURES = ["x0", "x1", "x2", "x3"]


@dataclass
class Case:
    """`floor` does the least that the feature needs, by default a scan of `columns`; `keywords` use it."""

    path: object
    keywords: dict
    columns: list = field(default_factory=lambda: BASIC)
    scan: object = pl.scan_parquet
    floor: object = None


def fresh(rows, spread=1.0):
    """Logs from other seeds than the suite's."""
    starts = range(0, rows, 250_000)
    return pl.concat(logs.simulate(min(250_000, rows - start), 10_000 + start, start, spread) for start in starts)


def parquet(name, rows, shape=lambda log: log, spread=1.0):
    return logs.cached(f"{name}-{rows}.parquet", lambda path: shape(fresh(rows, spread)).write_parquet(path))


def drain(scan):
    for _ in scan.collect_batches():
        pass


def csv(rows):
    path = logs.cached(f"{rows}.csv", lambda path: fresh(rows).select("reader", "country", *FOUR).write_csv(path))
    return Case(path, logs.PLAIN, FOUR, pl.scan_csv)


def json_lines(rows):
    path = logs.cached(f"{rows}.jsonl", lambda path: fresh(rows).select("reader", "country", *FOUR).write_ndjson(path))
    return Case(path, logs.PLAIN, FOUR, pl.scan_ndjson)


def dsjson(rows):
    def write(path):
        shown = {"a": list(range(1, 11)), "p": [0.1] * 10, "c": {"_multi": [{"id": i} for i in range(10)]}}
        event = shown | {"_label_probability": 0.1, "_label_Action": 1, "_labelIndex": 0}
        with path.open("w") as file:
            for i in range(rows):
                print(json.dumps({"_label_cost": -float(i % 3 == 0), "EventId": str(i), **event}), file=file)

    keywords = {"candidates": {"uniform": {"uniform": "actions"}}}
    return Case(logs.cached(f"{rows}.dsjson", write), keywords, ["_label_cost", "a", "p"], pl.scan_ndjson)


def small_files(files):
    def write(folder):
        folder.mkdir()
        for index, part in enumerate(fresh(100 * files).select(FOUR).iter_slices(100)):
            part.write_parquet(folder / f"{index}.parquet")

    return Case(logs.cached(f"files-{files}", write), logs.PLAIN, FOUR)


def wide_table(rows):
    others = {f"other_{i}": (pl.col("reader") % (i + 2)).cast(pl.Int16) for i in range(300)}
    return Case(parquet("wide", rows, lambda log: log.select(*FOUR, **others)), logs.PLAIN, FOUR)


def fifty_candidates(rows):
    mixed = {f"mix_{i}": pl.col("target_0") * (i / 50) + pl.col("target_3") * (1 - i / 50) for i in range(50)}
    path = parquet("fifty", rows, lambda log: log.select("reward", "propensity", **mixed))
    return Case(path, {"candidates": list(mixed)}, ["reward", "propensity", *mixed])


def shuffled_days(rows):
    time = pl.lit(datetime(2024, 3, 1)) + pl.duration(seconds=pl.col("reader") * 2)
    return Case(
        parquet("days", rows, lambda log: log.with_columns(ts=time)), logs.PLAIN | {"time": "ts"}, [*FOUR, "ts"]
    )


def audited(rows):
    return Case(parquet("plain", rows), logs.PLAIN | {"action": "action"}, [*FOUR, "action"])


def reward_join(rows):
    time = pl.lit(datetime(2024, 3, 1)) + pl.duration(milliseconds=pl.col("request") * (86_400_000 // rows))
    path = parquet("decisions", rows, lambda log: log.with_columns(ts=time))
    late = pl.col("ts") + pl.duration(minutes=5)
    clicks = parquet("clicks", rows, lambda log: log.with_columns(ts=time).filter(reward=1).select("request", late))
    events = {"path": str(clicks), "time": "ts", "on": ["request"], "window": "1h", "value": 1}

    def floor():
        decisions = pl.scan_parquet(path).select("request", "ts", "propensity", "target_0")
        drain(decisions.join(pl.scan_parquet(clicks), on="request", how="left"))

    return Case(path, ONE | {"time": "ts", "rewards": {"click": {"events": events}}}, floor=floor)


def _joined(path, table, on, probability):
    def floor():
        decisions = pl.scan_parquet(path).select("reward", "propensity", *on)
        drain(decisions.join(pl.scan_parquet(table), on=on, how="left"))

    candidate = {"table": str(table), "on": on, "probability": probability}
    return Case(path, {"candidates": {"table": candidate}, "action": "action"}, floor=floor)


def table_candidate(rows):
    table = parquet("policy", 10_000, lambda log: log.select("country", "action").unique().with_columns(p=0.1))
    return _joined(parquet("plain", rows), table, ["country", "action"], "p")


def per_decision_table(rows):
    table = parquet("shadow", rows, lambda log: log.select("request", "target_0").sample(fraction=1, shuffle=True))
    return _joined(parquet("plain", rows), table, ["request"], "target_0")


def _scored(path, candidate, predict):
    def floor():
        for batch in pl.scan_parquet(path).select("reward", "propensity", "action", *FEATURES).collect_batches():
            predict(batch)

    return Case(path, {"candidates": {"code": candidate | {"features": FEATURES}}, "action": "action"}, floor=floor)


def function_candidate(rows):
    candidate = {"function": f"{policy.__file__}:scores", "returns": "scores", "temperature": 2}
    return _scored(parquet("plain", rows), candidate, policy.scores)


def model_candidate(rows):
    import mlflow.sklearn
    from sklearn.linear_model import LogisticRegression

    sample = fresh(5000)
    model = LogisticRegression().fit(sample.select(FEATURES).to_pandas(), sample["action"])
    folder = logs.cached("model", lambda path: mlflow.sklearn.save_model(model, path, pip_requirements=[]))
    candidate = {"model": str(folder), "returns": "probabilities"}
    return _scored(parquet("plain", rows), candidate, lambda b: model.predict_proba(b.select(FEATURES).to_pandas()))


def reward_model(rows):
    path = parquet("plain", rows)

    def floor():
        from sklearn.ensemble import HistGradientBoostingRegressor

        log = pl.read_parquet(path, columns=[*BASIC, "action", *FEATURES])
        x, y = log.select("action", *FEATURES).to_numpy(), log["reward"].to_numpy()
        for fold in range(3):
            others = np.flatnonzero(np.arange(min(rows, 100_000)) % 3 != fold)
            with threadpool_limits(1):  # as ours, and far quicker than OpenMP on a busy machine
                HistGradientBoostingRegressor().fit(x[others], y[others]).predict(x[fold::3])

    return Case(path, {"candidates": {"u": {"uniform": 10}}, "action": "action", "features": FEATURES}, floor=floor)


def _sequences(name, rows, steps, keywords, shuffle=False):
    def shape(log):
        return logs.in_episodes(log.select(FOUR), steps).sample(fraction=1, shuffle=shuffle, seed=0)

    return Case(parquet(name, rows, shape, spread=min(1, 3 / steps)), keywords, [*FOUR, "episode", "step"])


def shuffled_episodes(rows):
    return _sequences("shuffled", rows, 20, EPISODES, shuffle=True)


def episodes_of_5000_steps(rows):
    return _sequences("long", rows, 5000, EPISODES)


def rankings(rows):
    return _sequences("slates", rows, 10, logs.PLAIN | {"slate": "episode", "position": "step", "weighting": "cascade"})


def config(case, size):
    prepared = case(size)
    return tomli_w.dumps(laid_over({}, prepared.keywords | {"path": str(prepared.path), "days": 30}))


def run_floor(case, size):
    prepared = case(size)
    return prepared.floor or (lambda: drain(prepared.scan(prepared.path).select(prepared.columns)))


def run_ours(case, size):
    prepared = case(size)
    return lambda: evaluate(prepared.path, **prepared.keywords)["rows"]


def prepare(case, size):
    """The case's config. Run in a process of its own, so that writing the logs and compiling count toward no peak."""
    run_ours(case, size)()
    return config(case, size)
