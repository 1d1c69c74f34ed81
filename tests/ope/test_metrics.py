"""A metric is one entry in a table. Its figures are checked against the delta method, worked by hand."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import ope
from ope import metrics
from ope.config.candidates import Candidate
from ope.config.logs import Logs
from ope.config.rewards import Reward
from ope.config.study import Study
from ope.tasks.scan.evaluate import evaluate_logs

ROWS, STEPS = 6000, 3
LAYOUTS = {"decisions": {}, "episodes": {"episode": "episode", "step": "step"}}


@dataclass(frozen=True, kw_only=True)
class NetRate(Reward):
    hides: str | None = None


@pytest.fixture
def net_rate(monkeypatch):
    companions = {"hides": "It counts hides", "per": "It counts impressions"}
    metric = metrics.Metric(
        companions=companions, value=lambda reward, hides, per: (reward - hides) / per, keeps_sign=False
    )
    monkeypatch.setattr("ope.config.rewards.METRICS", [metric, *metrics.METRICS])


@pytest.fixture(scope="module")
def logs():
    rng = np.random.default_rng(0)
    action, shown = rng.integers(2, size=ROWS), rng.integers(1, 6, ROWS)
    counts = {"clicks": rng.binomial(shown, 0.2 + 0.2 * action), "hides": rng.binomial(shown, 0.1), "shown": shown}
    places = {"episode": np.arange(ROWS) // STEPS, "step": np.arange(ROWS) % STEPS}
    return pl.DataFrame(counts | places | {"action": action, "propensity": 0.5, "target": 0.3 + 0.4 * action})


@pytest.mark.usefixtures("net_rate")
@pytest.mark.parametrize("production", [None, Candidate(probabilities={0: 0.5, 1: 0.5})])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_new_metric_of_three_totals_gets_estimates_bounds_and_a_verdict(logs, layout, production):
    keys = {"episode": False} | LAYOUTS[layout]
    study = Study(
        logs=Logs(action="action", **keys),
        rewards={"net": NetRate(column="clicks", hides="hides", per="shown")},
        candidates={"new": Candidate(probabilities={0: 0.3, 1: 0.7})},
        production=production,
    )
    result = evaluate_logs(study, logs)
    steps = STEPS if layout == "episodes" else 1
    weight = (logs["target"] / 0.5).to_numpy().reshape(-1, steps).cumprod(axis=1)
    net, shown = (
        (weight * each.to_numpy().reshape(-1, steps)).sum(axis=1)
        for each in (logs["clicks"] - logs["hides"], logs["shown"])
    )
    value = net.sum() / shown.sum()
    candidate = result.candidates["new"]
    uncapped = next(each for each in candidate.estimates if each.cap is None)
    assert uncapped.value == pytest.approx(value)
    assert uncapped.stderr == pytest.approx((net - value * shown).std(ddof=1) / shown.mean() / np.sqrt(len(net)))
    assert result.logged_value == pytest.approx((logs["clicks"] - logs["hides"]).sum() / logs["shown"].sum())
    assert candidate.lift_lower < 0.04 < candidate.lift_upper  # The truth is 0.2 more clicks on 0.2 more of the rows.
    assert candidate.verdict == "launch"


def test_regularised_estimates_of_a_ratio_are_ratios_too(logs):
    result = ope.evaluate(logs, rewards={"clicks": {"per": "shown"}}, sub_gaussian=[0.5], episode=False)
    weight = 1 / (0.5 * 0.5 / logs["target"] + 0.5)
    expected = (weight * logs["clicks"]).sum() / (weight * logs["shown"]).sum()
    assert [each.value for each in result.candidates["target"].variants][:1] == pytest.approx([expected])


def test_a_ratio_of_counts_has_no_negative_limit(logs):
    rare = logs.with_columns(target=pl.when(pl.col("episode") < 3).then(0.5).otherwise(0))
    candidate = ope.evaluate(rare, rewards={"clicks": {"per": "shown"}}, episode=False).candidates["target"]
    assert 0 <= candidate.bound_lower <= candidate.lower < candidate.upper
