"""One simulated log, put through the product and through the usual alternatives."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from ope.config.study import Study
from ope.result import CandidateResult, Estimate, Result
from ope.tasks.keywords import study_from
from ope.tasks.scan.batches import Job
from ope.tasks.scan.evaluate import conclude
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.sources import frame_part
from tests.calibration.scenarios import Floats, ImpossibleLift, Log, Rng, Scenario

BLOCKS, RESAMPLES = 1000, 400  # the bootstrap resamples so many blocks of units, so many times


def seeded(*key: object) -> Rng:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def study_of(log: Log, **keywords: Any) -> Study:
    return study_from(None, log.keywords | {"caps": []} | keywords)  # the sweep is for display, and takes time


def read(study: Study, columns: dict[str, Any]) -> Scan:
    return summarise(study, Job([frame_part(pl.DataFrame(columns))], None, {}, datetime.now(UTC)))


def evaluate(log: Log, **keywords: Any) -> Result:
    """What `ope.evaluate` does."""
    study = study_of(log, **keywords)
    return conclude(study, read(study, log.columns))


@cache
def _resamples(blocks: int) -> Floats:
    return seeded(blocks).multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).astype(np.float64)


def _bootstrap(log: Log) -> Floats:
    """The percentile interval of the self-normalised estimate, which for episodes is per decision."""
    columns = log.columns
    weight, reward = (columns["target"] / columns["propensity"])[:, None], columns["reward"][:, None]
    if "episode" in columns:
        at = columns["episode"], columns["step"]
        ratios, rewards = np.ones((at[0].max() + 1, at[1].max() + 1)), np.zeros((at[0].max() + 1, at[1].max() + 1))
        ratios[at], rewards[at] = weight[:, 0], reward[:, 0] * log.settings.get("discount", 1.0) ** at[1]
        weight, reward = ratios.cumprod(axis=1), rewards
    starts = np.unique(np.arange(BLOCKS) * len(weight) // BLOCKS)
    top, bottom = (_resamples(len(starts)) @ np.add.reduceat(term, starts) for term in (weight * reward, weight))
    return np.quantile((top / np.maximum(bottom, 1e-300)).sum(axis=1), [0.025, 0.975])


def _rivals(log: Log, found: CandidateResult) -> dict[str, float]:
    """The usual intervals and gates. All but the bootstrap use the product's own estimates and standard errors."""
    usual, plain = map(found.estimate, ("wpdis", "pdis") if "episode" in log.columns else ("snips", "ips"))
    sign, (low, high) = -1 if log.settings.get("goal") == "minimize" else 1, _bootstrap(log)

    def launches(estimate: Estimate, errors: float) -> bool:
        return found.ess >= 100 and sign * (estimate.value - found.logged_value) > errors * estimate.stderr

    return {
        "normal_covers": abs(usual.value - log.candidate_value) <= 1.96 * usual.stderr,
        "bootstrap_covers": low <= log.candidate_value <= high,
        "width": (found.upper - found.lower) / (2 * 1.96 * usual.stderr) if usual.stderr else np.inf,
        "ess_launches": launches(usual, 0),
        "normal_launches": launches(usual, 1.645),
        "plain_launches": launches(plain, 1.645),
    }


def _trial(log: Log) -> dict[str, float]:
    study = study_of(log)
    reading = read(study, log.columns)
    found = floored = conclude(study, reading).candidates["target"]
    if log.floor:
        floored = conclude(replace(study, logs=replace(study.logs, exploration_floor=log.floor)), reading)
        floored = floored.candidates["target"]
    return _rivals(log, found) | {
        "covers": found.lower <= log.candidate_value <= found.upper,
        "floor_covers": floored.lower <= log.candidate_value <= floored.upper,
        "bounds_cover": found.bound_lower <= log.candidate_value <= found.bound_upper,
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
        trials = pl.DataFrame([{key: float(value) for key, value in _trial(log).items()} for log in cell.logs()])
    except ImpossibleLift:
        return {}
    return trials.select(pl.exclude("width").mean(), pl.col("width").median()).row(0, named=True)
