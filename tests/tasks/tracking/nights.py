"""Small real results, dressed as nights."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl

import ope
from ope.tasks.services.mlflow import connect
from ope.tasks.state.run_record import RunRecord

# The probability that each candidate gives to the four actions, whose click rates rise.
POLICIES = {
    "ranker-v7": [0.2, 0.2, 0.55, 0.05],
    "ranker-v6": [0.44, 0.33, 0.229, 0.001],
    "popularity": [0.8, 0.15, 0.049, 0.001],
    "long-shot": [0.02, 0.02, 0.06, 0.9],
}
LOGGER = np.array([0.45, 0.33, 0.219, 0.001])


def logs(rows=4000, seed=0, last=date(2026, 3, 7)):
    rng = np.random.default_rng(seed)
    action = rng.choice(4, rows, p=LOGGER)
    return pl.DataFrame(
        {
            "ts": [
                datetime(last.year, last.month, last.day, 9) - timedelta(int(n)) for n in rng.integers(7, size=rows)
            ],
            "country": rng.choice(["DE", "FR", "US"], rows),
            "reward": (rng.random(rows) < np.array([0.1, 0.2, 0.4, 0.5])[action]).astype(float),
            "propensity": LOGGER[action],
            **{name: np.array(policy)[action] for name, policy in POLICIES.items()},
        }
    )


def night(day=1, attempt=0, candidates=("ranker-v7", "popularity"), rows=2000, **settings):
    """A later `attempt` finishes later, and has other figures."""
    when = date(2026, 3, 1) + timedelta(day - 1)
    result = ope.evaluate(
        logs(rows, 100 * day + attempt, when), candidates=candidates, time="ts", date=when, name="feed", **settings
    )
    return RunRecord(
        attempt=f"{day}-{attempt}",
        date=when,
        finished=datetime(2027, 6, 1, tzinfo=UTC) + timedelta(minutes=attempt),
        result=result,
        config_version="c1",
        candidate_versions=dict.fromkeys(candidates, "v1"),
        data_fingerprint=f"data-{day}-{attempt}",
        parameters={"gate.min_ess": "100"},
        origin="logs on production",
        expectations=[{"success": True}],
    )


def search(config, query="tags.verdict != ''", **options):
    """As a user would. By default, every run that a reader can find."""
    with connect(config) as mlflow:
        return mlflow.client.search_runs([mlflow.experiment.experiment_id], query, **options)


def current(config):
    """The candidate, day, data and `latest` of each run that a reader can find."""
    tags = [run.data.tags for run in search(config)]
    return sorted((tag["candidate"], int(tag["date"][-2:]), tag["data_fingerprint"], tag["latest"]) for tag in tags)


def history(config, run, metric):
    with connect(config) as mlflow:
        return sorted((point.step, point.value) for point in mlflow.client.get_metric_history(run.info.run_id, metric))
