"""Everyday jobs through `ope.evaluate`, each beside a bare Polars scan of the same columns.

`OPE_BENCHMARK_ROWS` sets their size. The feed has a fifth as many requests.
"""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

import ope
from tests import feeds
from tests.benchmarks import baseline, logs
from tests.benchmarks.cases import BASIC, ONE, Case, fresh, parquet, prepare, reward_join, run_floor, run_ours
from tests.benchmarks.logs import ROWS
from tests.benchmarks.measure import heading, megabytes, row, seconds, timed, times

SCORES = 12
TEMPERATURES = [0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3]


def _written(name, rows, make):
    return logs.cached(f"{name}-{rows}.parquet", lambda path: make().write_parquet(path))


def everyday_config(rows):
    def make():
        rng, activity = np.random.default_rng(0), np.arange(1, feeds.USERS + 1) ** -0.8
        ids = pl.Series([f"{number:016x}" for number in rng.integers(2**63, size=feeds.USERS)])
        offsets = np.sort(rng.integers(timedelta(days=7) // timedelta(microseconds=1), size=rows))
        return fresh(rows).select(
            *BASIC,
            "country",
            action="item-" + pl.col("action").cast(pl.String),
            user=ids.gather(rng.choice(feeds.USERS, rows, p=activity / activity.sum())),
            ts=pl.lit(datetime(2024, 3, 1)) + pl.Series(offsets, dtype=pl.Duration("us")),
            revenue=pl.col("reward") * pl.Series(rng.lognormal(size=rows)),
        )

    keywords = ONE | {"user": "user", "action": "action", "segments": ["country"], "time": "ts"}
    keywords["rewards"] = {"reward": {}, "revenue": {"margin": "2%"}}
    return Case(_written("everyday", rows, make), keywords, [*BASIC, "country", "action", "user", "ts", "revenue"])


def everyday_as_exported(rows):
    """The same job on files as Spark or pandas write them, whose compression is quicker to undo."""
    case = everyday_config(rows)

    def write(path):
        log = pl.read_parquet(case.path).with_columns(pl.col("user") + "@example.org")
        log.write_parquet(path, use_pyarrow=True, compression="snappy", row_group_size=1 << 20)

    return _with(replace(case, path=logs.cached(f"exported-{rows}.parquet", write)), timezone="Europe/Berlin")


def everyday_with_spare_columns(rows):
    """The same job on a wide table. The test of dependence looks at the first rows of each spare column."""
    case, rng = everyday_config(rows), np.random.default_rng(0)

    def make():
        numbers = {f"n{k}": pl.Series(rng.integers(10 ** (1 + k % 5), size=rows)) for k in range(10)}
        texts = {f"text_{name}": "value " + column.cast(pl.String) for name, column in numbers.items()}
        fractions = {f"fraction_{name}": column / 7 for name, column in numbers.items()}
        return pl.read_parquet(case.path).with_columns(**numbers, **texts, **fractions)

    return replace(case, path=_written("spare", rows, make))


def eighty_candidates(rows):
    """Each is a column. Every candidate has a summary for each of 14 days."""

    def make():
        rng, times = np.random.default_rng(0), np.linspace(0, 14 * 86_400, rows, endpoint=False)
        mixed = {
            name: pl.col("target_0") * (i / 80) + pl.col("target_3") * (1 - i / 80) for i, name in enumerate(names)
        }
        ts = pl.lit(datetime(2024, 3, 1)) + pl.duration(seconds=pl.Series(times.astype(int)))
        return fresh(rows).select(*BASIC[:2], **mixed, user=pl.Series(rng.integers(feeds.USERS, size=rows)), ts=ts)

    names = [f"mix_{i}" for i in range(80)]
    keywords = {"candidates": names, "user": False, "time": "ts"}
    return Case(_written("eighty", rows, make), keywords, [*BASIC[:2], "ts", *names])


def eighty_candidates_with_users(rows):
    case = eighty_candidates(rows)
    return replace(_with(case, user="user"), columns=[*case.columns, "user"])


def softmax_as_exported(rows):
    case = softmax(rows)

    def write(path):
        pl.read_parquet(case.path).write_parquet(path, compression="snappy")

    return replace(case, path=logs.cached(f"scores-snappy-{rows}.parquet", write))


def _in_order(rows, keywords):
    path = parquet("ordered", rows, lambda log: logs.in_episodes(log.select(BASIC), 20), spread=0.15)
    return Case(path, ONE | keywords, [*BASIC, "episode", "step"])


def episodes(rows):
    return _in_order(rows, {"episode": "episode", "step": "step"})


def markov_episodes(rows):
    """Episodes of 50 steps among 10,000 states, in each of which four actions lead to three next states apiece."""

    def make():
        rng, states, length = np.random.default_rng(0), 10_000, 50
        following, earned = rng.integers(states, size=(states, 4, 3)), rng.random((states, 4))
        state, steps = rng.integers(states, size=rows // length), []
        for step in range(length):
            action = rng.integers(4, size=len(state))
            target = np.where(action == earned.argmax(axis=1)[state], 0.4, 0.2)
            columns = {"state": state, "reward": earned[state, action], "target": target, "propensity": 0.25}
            steps.append(pl.DataFrame({"episode": np.arange(len(state)), "step": step} | columns))
            state = following[state, action, rng.integers(3, size=len(state))]
        return pl.concat(steps).sort("episode", "step")

    keywords = {"episode": "episode", "step": "step", "horizon": 50, "markov_state": "state", "assume": ["markov"]}
    columns = ["episode", "step", "state", "reward", "target", "propensity"]
    return Case(_written("markov", rows, make), keywords | {"exploration_floor": 0.25}, columns)


def slates(rows):
    return _in_order(rows, {"slate": "episode", "position": "step", "weighting": "cascade"})


def softmax(rows, temperature=1):
    def make():
        rng = np.random.default_rng(0)
        scores = pl.Series(rng.normal(size=(rows, SCORES))).arr.to_list()
        action, reward = rng.integers(SCORES, size=rows), 1.0 * (rng.random(rows) < 0.1)
        return pl.DataFrame({"scores": scores, "action": action, "reward": reward, "propensity": 1 / SCORES})

    keywords = {"action": "action", "candidates": {"softmax": {"scores": "scores", "temperature": temperature}}}
    return Case(_written("scores", rows, make), keywords, ["scores", "action", "reward", "propensity"])


def family(rows):
    one = softmax(rows)
    return Case(one.path, softmax(rows, TEMPERATURES).keywords, floor=run_ours(softmax, rows))


def feed(rows, temperature=1):
    path = _written("feed", rows, lambda: feeds.Feed.build(sharper=1.1).draw(rows // 5, np.random.default_rng(0)))
    keywords = {
        "shown": "shown",
        "user": "user_id",
        "weighting": "cascade",
        "production": feeds.PRODUCTION,
        "candidates": {"sharper": feeds.CANDIDATE | {"temperature": temperature}},
        "rewards": {"clicks": {}, "revenue": {"margin": "2%"}},
    }
    return Case(
        path, keywords, ["user_id", "offered", "production_scores", "candidate_scores", "shown", "clicks", "revenue"]
    )


def feed_family(rows):
    return feed(rows, TEMPERATURES)


def _with(case, **keywords):
    return replace(case, keywords=case.keywords | keywords)


def production(rows):
    return _with(softmax(rows), production={"uniform": SCORES})


def where_and_expression(rows):
    rewards = {"reward": {}, "net": {"expression": "revenue - 0.1 * reward", "margin": "2%"}}
    return _with(everyday_config(rows), where="country <> 'C00'", rewards=rewards)


def prepared(rows):
    """The function is a file, so that the command and the flow can name it too."""
    code = "def net(rows):\n    return rows.with_columns(revenue=rows['revenue'] - 0.1 * rows['reward'])\n"
    return _with(everyday_config(rows), prepare=f"{logs.cached('prepare.py', lambda path: path.write_text(code))}:net")


def ratio(rows):
    return _with(everyday_config(rows), rewards={"revenue": {"per": "reward"}})


def incumbent(rows):
    return Case(logs.bandit(rows), logs.PLAIN | {"incumbent": "0"})


def run_plan(case, rows):
    prepared = case(rows)
    return lambda: ope.plan(prepared.path, **prepared.keywords).to_dict()


def suite(rows):
    return Case(logs.bandit(rows), logs.SUITE, baseline.COLUMNS)


JOBS = {
    "Text users and actions, a segment, a week, a guardrail": (everyday_config, 5),
    "The same in Snappy, with large row groups, e-mail ids and a zone": (everyday_as_exported, 5),
    "The same in its first form, beside 30 spare columns": (everyday_with_spare_columns, 5),
    "Episodes of 20 steps, in order": (episodes, 7),
    "Markov episodes of 50 steps, in 10,000 states": (markov_episodes, 10),
    "Slates of 20 positions, in order": (slates, 7),
    f"A softmax over lists of {SCORES} scores": (softmax, 3),
    "The same in Snappy": (softmax_as_exported, 3),
    "A feed, with both policies as Plackett-Luce": (feed, 5),
    "The reward join, over a bare join": (reward_join, 4),
    "The suite": (suite, 1.6),
    "80 candidates over 14 days": (eighty_candidates, ""),
    "The same with users": (eighty_candidates_with_users, ""),
    "A family of ten temperatures, over one": (family, 4),
}


def run():
    heading(f"Everyday jobs on {ROWS:,} rows", "Job", "Floor", "Time", "Times the floor", "Target", "Peak memory")
    for job, (case, target) in JOBS.items():
        timed(prepare, case, ROWS, repeats=1)
        floor, ours = (timed(work, case, ROWS, repeats=4, set_up=True) for work in (run_floor, run_ours))
        row(job, seconds(floor), seconds(ours), times(ours, floor), target, megabytes(ours))
