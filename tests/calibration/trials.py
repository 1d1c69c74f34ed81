"""One simulated log, put through the product and through the usual alternatives."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from ope.result import Result
from ope.settings.study import Study
from ope.tasks.conclude import conclude
from ope.tasks.one_look import study_from
from ope.tasks.pull import Job
from ope.tasks.sources import frame_part
from ope.tasks.summarise import Reading, summarise
from tests.calibration.scenarios import Floats, Log, Rng, Scenario

BLOCKS, RESAMPLES = 1000, 400  # the bootstrap resamples so many blocks of units, so many times


def seeded(*key: object) -> Rng:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def study_of(log: Log, **keywords: Any) -> Study:
    return study_from(None, log.keywords | {"caps": []} | keywords)  # the sweep is for display, and takes time


def read(study: Study, columns: dict[str, Any]) -> Reading:
    return summarise(study, Job([frame_part(pl.DataFrame(columns))], None, {}, datetime.now(UTC)))


def evaluate(log: Log, **keywords: Any) -> Result:
    """What `ope.evaluate` does."""
    study = study_of(log, **keywords)
    return conclude(study, read(study, log.columns))


@cache
def _resamples(blocks: int) -> Floats:
    return seeded(blocks).multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).astype(np.float64)


def _usual(log: Log) -> tuple[Floats, Floats]:
    """The per-decision importance-sampled return and the logged return of each row or episode."""
    columns = log.columns
    weight, reward = columns["target"] / columns["propensity"], columns["reward"]
    if "episode" not in columns:
        return weight * reward, reward
    episode, step = columns["episode"], columns["step"]
    ratios = np.ones((episode.max() + 1, step.max() + 1))
    ratios[episode, step] = weight
    reward = reward * log.settings.get("discount", 1.0) ** step
    return np.bincount(episode, ratios.cumprod(axis=1)[episode, step] * reward), np.bincount(episode, reward)


def _rivals(log: Log, ess: float) -> dict[str, bool]:
    """Intervals around plain importance sampling, which take rows or episodes as independent; and gates on ESS."""
    weighted, logged = _usual(log)
    value, half = weighted.mean(), 1.96 * weighted.std(ddof=1) / np.sqrt(len(weighted))
    blocks = np.bincount(np.arange(len(weighted)) % BLOCKS, weighted)
    low, high = np.quantile(_resamples(len(blocks)) @ blocks / len(weighted), [0.025, 0.975])
    lead = (value - logged.mean()) * (-1 if log.settings.get("goal") == "minimize" else 1)
    return {
        "normal_covers": abs(value - log.candidate_value) <= half,
        "bootstrap_covers": low <= log.candidate_value <= high,
        "ess_launches": ess >= 100 and lead > 0,
        "normal_launches": ess >= 100 and lead > half * 1.645 / 1.96,
    }


def _trial(log: Log) -> dict[str, float]:
    study = study_of(log)
    reading = read(study, log.columns)
    found = floored = conclude(study, reading).candidates["target"]
    if log.floor:
        floored = conclude(replace(study, logs=replace(study.logs, exploration_floor=log.floor)), reading)
        floored = floored.candidates["target"]
    delta = found.estimate("wpdis" if "episode" in log.columns else "snips").stderr
    return _rivals(log, found.ess) | {
        "covers": found.lower <= log.candidate_value <= found.upper,
        "floor_covers": floored.lower <= log.candidate_value <= floored.upper,
        "bounds_cover": found.bound_lower <= log.candidate_value <= found.bound_upper,
        "width": (found.upper - found.lower) / (2 * 1.96 * delta) if delta else np.inf,
        "launches": found.verdict == "launch",
        "floor_launches": floored.verdict == "launch",
        "rejects": found.verdict == "reject",
        "floor_rejects": floored.verdict == "reject",
        "invalid": found.verdict == "invalid",
    }


@dataclass(frozen=True)
class Cell:
    """A scenario at one size and true lift."""

    name: str
    scenario: Scenario
    size: int
    lift: float | None
    trials: int

    def logs(self) -> Iterator[Log]:
        rng = seeded(self.name, self.size, self.lift)
        return (self.scenario(self.size, rng, self.lift) for _ in range(self.trials))


def measure(cell: Cell) -> dict[str, float]:
    """The rate of each outcome, and the median width. Empty if the scenario cannot have the cell's lift."""
    try:
        next(cell.logs())
    except ValueError:
        return {}
    trials = pl.DataFrame([{key: float(value) for key, value in _trial(log).items()} for log in cell.logs()])
    return trials.select(pl.exclude("width").mean(), pl.col("width").median()).row(0, named=True)
