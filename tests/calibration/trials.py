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


def _rivals(log: Log, candidate: CandidateResult) -> dict[str, float]:
    """The usual intervals and gates. All but the bootstrap use the product's own estimates and standard errors."""
    usual, plain = map(candidate.estimate, ("wpdis", "pdis") if "episode" in log.columns else ("snips", "ips"))
    sign, (low, high) = -1 if log.settings.get("goal") == "minimize" else 1, _bootstrap(log)

    def launches(estimate: Estimate, errors: float) -> bool:
        return candidate.ess >= 100 and sign * (estimate.value - candidate.logged_value) > errors * estimate.stderr

    return {
        "normal_covers": abs(usual.value - log.candidate_value) <= 1.96 * usual.stderr,
        "bootstrap_covers": low <= log.candidate_value <= high,
        "ess_launches": launches(usual, 0),
        "normal_launches": launches(usual, 1.645),
        "plain_launches": launches(plain, 1.645),
    }


def declared(log: Log, knowledge: str) -> Log | None:
    """The log with "nothing" declared of production, its "floor", or the whole "production"; None if there is none.

    With "no actions", their column is withheld too, so that the logs cannot prove what production was.
    """
    if knowledge == "no actions":
        columns = {name: column for name, column in log.columns.items() if name != "action"}
        return replace(log, columns=columns) if len(columns) < len(log.columns) else None
    if knowledge == "floor":
        return replace(log, settings=log.settings | {"exploration_floor": log.floor}) if log.floor else None
    if knowledge == "production":
        return log.with_production() if log.policies else None
    return log


def _trial(log: Log, knowledge: str) -> dict[str, float]:
    candidate, truth = evaluate(log).candidates["target"], log.candidate_value
    if candidate.value is None:
        return {"invalid": True, "launches": False, "rejects": False}
    usual = candidate.estimate("wpdis" if "episode" in log.columns else "snips")
    return (_rivals(log, candidate) if knowledge == "nothing" and "impressions" not in log.columns else {}) | {
        "covers": candidate.lower <= truth <= candidate.upper,
        "bounds_cover": candidate.bound_lower <= truth <= candidate.bound_upper,
        "width": (candidate.upper - candidate.lower) / (2 * 1.96 * usual.stderr) if usual.stderr else np.inf,
        "launches": candidate.verdict == "launch",
        "rejects": candidate.verdict == "reject",
        "invalid": candidate.verdict == "invalid",
    }


@dataclass(frozen=True)
class Cell:
    """A scenario at one size and true lift."""

    name: str
    scenario: Scenario
    size: int
    lift: float | None
    trials: int
    knowledge: str = "nothing"

    def logs(self) -> Iterator[Log]:
        rng = seeded(self.name, self.size, self.lift)
        return (self.scenario(self.size, rng, self.lift) for _ in range(self.trials))


def measure(cell: Cell) -> dict[str, float]:
    """The rate of each outcome, and the median width. Empty if the scenario lacks the cell's lift or knowledge."""
    outcomes = []
    try:
        for log in cell.logs():
            if not (log := declared(log, cell.knowledge)):
                return {}
            outcomes.append({key: float(value) for key, value in _trial(log, cell.knowledge).items()})
    except ImpossibleLift:
        return {}
    trials = pl.DataFrame(outcomes, infer_schema_length=None)
    return trials.select(pl.exclude("width").mean(), pl.col("^width$").median()).row(0, named=True)
