"""What the rule does for users who declare their logs honestly: feeds, families, wrong declarations, changing weeks."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

import ope
from tests.calibration.rows_needed import draw, keywords
from tests.calibration.trials import seeded
from tests.feeds import Feed
from tests.worlds import USUAL_LIFT, WORLDS

FEED = {
    "shown": "shown",
    "user": "user_id",
    "looks": 30,
    "caps": [],
    "production": {"scores": "production_scores", "actions": "offered", "temperature": 1},
    "candidates": {"new": {"scores": "candidate_scores", "actions": "offered", "temperature": 1}},
}
FEEDS = {
    "a copy, with 2% margins": ({}, {"clicks": {"margin": "2%"}, "revenue": {"margin": "2%"}}),
    "2.2% better, with a 2% revenue guardrail": ({"sharper": 1.1}, {"clicks": {}, "revenue": {"margin": "2%"}}),
}
WRONG_PRODUCTIONS = {
    "right": pl.col("production_scores"),
    "temperature 20% off": pl.col("production_scores") / 1.2,
    "other scores": pl.col("candidate_scores"),
    "an action that is never taken": pl.col("production_scores"),
    "an action missing": pl.col("production_scores"),
}
FAMILIES = {
    "blend, 0.1 to 1": ("blend", np.linspace(0.1, 1, 10)),
    "temperature, 0.4 to 0.9": ("temperature", np.geomspace(0.4, 0.9, 10)),
    "temperature, 0.6 to 1.6": ("temperature", np.geomspace(0.6, 1.6, 10)),  # sharper than production, and flatter
}


def feed_launches(case: str, trials: int, requests: int = 200_000) -> float:
    settings, rewards = FEEDS[case]
    feed, rng = Feed.build(**settings), seeded("feed", case)
    results = (ope.evaluate(feed.draw(requests, rng), rewards=rewards, **FEED) for _ in range(trials))
    return float(np.mean([result.candidates["new"].verdict == "launch" for result in results]))


def verdict(logs: pl.DataFrame, **settings) -> str:
    try:
        return next(iter(ope.evaluate(logs, **settings).candidates.values())).verdict
    except ope.InputError:
        return "invalid"


def wrong_production(case: str, logged: bool, trials: int) -> float:
    """How often 10,000 rows are `invalid`, with or without their propensities."""
    whole, retrieving = WORLDS["watch_time"](0.002), WORLDS["retrieved_top_9"](0.002)
    world = retrieving if case == "an action that is never taken" else whole
    claimed = {"an action that is never taken": whole, "an action missing": retrieving}.get(case, world)
    rng, scores, invalid = seeded("wrong", case, logged), pl.Series(claimed.production_scores), []
    for _ in range(trials):
        logs = draw(world, 10_000, rng)
        logs = logs.with_columns(production_scores=scores.gather(logs["context"]))
        logs = logs.with_columns(production_scores=WRONG_PRODUCTIONS[case]).drop([] if logged else ["propensity"])
        invalid.append(verdict(logs, **keywords(world)) == "invalid")
    return float(np.mean(invalid))


def family(case: str, trials: int, rows: int = 20_000) -> tuple[float, float]:
    """Ten settings that all tie with production: how often any launches, and their rows over those of one."""
    world = WORLDS["clicks"](USUAL_LIFT["clicks"])
    world = replace(world, mean=np.broadcast_to(world.mean.mean(axis=1, keepdims=True), world.mean.shape))
    knob, settings = FAMILIES[case][0], FAMILIES[case][1].round(2).tolist()
    rng, launches, costs, middle = seeded("family", case), [], [], settings[5]

    def evaluate(logs: pl.DataFrame, setting) -> ope.Result:
        candidates = {"new": {"scores": "candidate_scores", "temperature": 1} | {knob: setting}}
        return ope.evaluate(logs, **keywords(world, candidates=candidates))

    for trial in range(trials):
        result = evaluate(logs := draw(world, rows, rng), settings)
        launches.append(bool(result.best))
        if trial < 10:
            alone = evaluate(logs, middle).candidates["new"]
            costs.append((result.candidates[f"new/{middle}"].detectable_lift / alone.detectable_lift) ** 2)
    return float(np.mean(launches)), float(np.mean(costs))


WEEKS = {  # for each of 14 days that start on a Monday: the traffic, the base rate and the favoured action's gain
    "steady": (np.ones(14), np.full(14, 0.1), np.full(14, 0.03)),
    "quiet, rich weekends": (np.tile([1] * 5 + [0.4] * 2, 2), *np.outer([0.1, 0.03], np.tile([1] * 5 + [1.4] * 2, 2))),
    "no gain at weekends": (np.ones(14), np.full(14, 0.1), 0.04 * np.tile([1] * 5 + [0] * 2, 2)),
    "a loss for the last 3 days": (np.ones(14), np.full(14, 0.1), np.r_[np.full(11, 0.04), np.full(3, -0.01)]),
}


def fortnight(case: str, rng, rows: int = 5000) -> pl.DataFrame:
    traffic, base, gain = WEEKS[case]
    day = np.repeat(np.arange(14), (rows * traffic).astype(int))
    action = rng.integers(2, size=len(day))
    reward = rng.random(len(day)) < base[day] + gain[day] * action
    time = np.datetime64(datetime(2024, 3, 4, 12)) + day.astype("timedelta64[D]")
    return pl.DataFrame({"ts": time, "reward": reward * 1.0, "propensity": 0.5, "target": 0.1 + 0.8 * action})


def weeks_launch(case: str, trials: int) -> float:
    rng = seeded("weeks", case)
    return float(np.mean([verdict(fortnight(case, rng), time="ts", caps=[]) == "launch" for _ in range(trials)]))
