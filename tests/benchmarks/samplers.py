"""Jobs whose production and candidate are samplers, beside the time spent inside the samplers' own code."""

import time

import numpy as np
import polars as pl

from tests.benchmarks import logs
from tests.benchmarks.measure import evaluate, heading, megabytes, row, timed
from tests.rankers import Ranked

ACTIONS = 20


def feed(requests, scheme="gaussian", **shape):
    ranked = Ranked.build(scheme, better=0.1, **shape)
    keywords = ranked.keywords() | {"candidates": {"new": ranked.policy("candidate_scores")}}
    return lambda: ranked.draw(requests, np.random.default_rng(0)), keywords


def long_feed(requests):
    return feed(requests, "swaps", offered=240, slots=20)


def _thompson(batch, rng):
    means = batch["scores"].list.to_array(ACTIONS).to_numpy()
    return rng.normal(means, 0.5).argmax(axis=1)


def single_decisions(rows):
    def draw():
        rng = np.random.default_rng(0)
        scores = rng.normal(size=(rows, ACTIONS))
        frame = pl.DataFrame({"old": scores, "new": 1.2 * scores}).select(pl.all().arr.to_list())
        action = _thompson(frame.select(scores="old"), rng)
        return frame.with_columns(action=action, reward=rng.random(rows), id=np.arange(rows))

    old, new = ({"scores": name, "sampler": _thompson, "features": ["id"]} for name in ("old", "new"))
    return draw, {"action": "action", "id": "id", "production": old, "candidates": {"new": new}}


def _path(case, size):
    return logs.cached(f"sampled-{case.__name__}-{size}.parquet", lambda path: case(size)[0]().write_parquet(path))


def _processor_seconds(case, size):
    """Of the whole job, and inside the samplers."""
    keywords, inside = case(size)[1], [0.0]

    def clocked(policy):
        def sampler(batch, rng):
            start = time.process_time()
            answer = policy["sampler"](batch, rng)
            inside[0] += time.process_time() - start
            return answer

        return policy | {"sampler": sampler}

    keywords |= {
        "production": clocked(keywords["production"]),
        "candidates": {"new": clocked(keywords["candidates"]["new"])},
    }
    evaluate(pl.read_parquet(_path(case, size), n_rows=50), **keywords)  # loads the compiled loops
    inside[0], start = 0.0, time.process_time()
    evaluate(_path(case, size), **keywords)
    return time.process_time() - start, inside[0]


def run(usual=((feed, 2000), (long_feed, 500), (single_decisions, 10_000))):
    heading("Samplers", "Job", "Decisions", "Processor time", "Times that inside the sampler", "Memory")
    for case, decisions in usual:
        for size in (logs.scaled(decisions), logs.scaled(10 * decisions)):
            timed(_path, case, size, repeats=1)
            timing = timed(_processor_seconds, case, size, repeats=1)
            whole, inside = timing.value
            row(
                case.__name__.replace("_", " "),
                f"{size:,}",
                f"{whole:.3g} s",
                f"{whole / inside:.2f}",
                megabytes(timing),
            )
