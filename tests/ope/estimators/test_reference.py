"""Against the answers of obp, SCOPE-RL and vw-estimators, and the textbook example."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ope

REFERENCE = Path(__file__).parents[2] / "reference"
MODEL = {"q_logged": "q_logged", "v_target": "v_target"}


def answers(name):
    document = json.loads((REFERENCE / f"{name}.json").read_text())
    return document, {entry["id"]: entry for entry in document["values"]}


def test_bandit_values_match_obp_plain_and_clipped():
    document, peer = answers("bandit")
    clipped = {
        (entry["id"].split("_")[0], entry["params"]["lambda_"]): entry["value"]
        for entry in peer.values()
        if "_clip_" in entry["id"] and "tuned" not in entry["id"]
    }
    outcome = ope.evaluate(REFERENCE / "bandit.csv", caps=[cap for _, cap in clipped], **MODEL).candidates["target"]
    assert len(clipped) >= 4
    for (name, cap), value in clipped.items():
        assert outcome.estimate(name, cap).value == pytest.approx(value, rel=1e-9)
    for name in ("ips", "snips", "dm", "dr", "sndr"):
        assert outcome.estimate(name).value == pytest.approx(peer[name]["value"], rel=1e-9)
    for name in ("ess", "max_weight", "mean_weight"):
        assert getattr(outcome, name) == pytest.approx(document["diagnostics"][name], rel=1e-9)


def test_the_error_of_ips_matches_the_gaussian_interval_of_vw():
    low, high = answers("bandit")[1]["vw_gaussian_ci_0.05"]["value"]
    outcome = ope.evaluate(REFERENCE / "bandit.csv").candidates["target"].estimate("ips")
    assert outcome.stderr == pytest.approx((high - low) / 2 / stats.norm.ppf(0.975), rel=1e-9)


@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_episode_values_match_scope_rl(discount):
    document, peer = answers("trajectories")
    peer = {key.rsplit("_g", 1)[0]: entry for key, entry in peer.items() if entry["params"]["gamma"] == discount}
    result = ope.evaluate(REFERENCE / "trajectories.csv", episode="episode", step="step", discount=discount, **MODEL)
    outcome = result.candidates["target"]
    ours = {"tis": "ips", "sntis": "snips", "pdis": "pdis", "snpdis": "wpdis", "dm": "dm", "dr": "dr", "sndr": "sndr"}
    for theirs, name in ours.items():
        assert outcome.estimate(name).value == pytest.approx(peer[theirs]["value"], rel=1e-8)
    assert outcome.ess == pytest.approx(document["diagnostics_final_weight"]["ess"], rel=1e-9)


def test_the_textbook_example():
    rng = np.random.default_rng(0)
    actions = rng.choice(10, size=2000, p=np.full(10, 0.1))
    rewards = np.linspace(0.1, 1, 10)[actions] + rng.normal(0, 0.1, size=2000)
    logs = pl.DataFrame({"reward": rewards, "propensity": 0.1, "target": np.where(actions == 9, 0.91, 0.01)})
    outcome = ope.evaluate(logs).candidates["target"]
    assert outcome.estimate("ips").value == pytest.approx(0.9506625011746144, rel=1e-12)
    assert outcome.estimate("snips").value == pytest.approx(0.9549598203662624, rel=1e-12)
    assert outcome.ess == pytest.approx(240.28810949736962, rel=1e-12)
    assert outcome.lower < 0.955 < outcome.upper


@pytest.mark.parametrize("scale", ["density", "log_density"])
def test_densities_estimate_a_mean_under_a_shifted_gaussian(scale):
    x = np.random.default_rng(0).normal(0, 0.3, 50_000)
    density = stats.norm.pdf if scale == "density" else stats.norm.logpdf
    logs = pl.DataFrame({"reward": x**2, "propensity": density(x, 0, 0.3), "target": density(x, 0.15, 0.3)})
    outcome = ope.evaluate(logs, scale=scale).candidates["target"]
    ips = outcome.estimate("ips")
    assert ips.value == pytest.approx(0.15**2 + 0.3**2, abs=3 * ips.stderr)
    assert ips.stderr < 0.002
    assert outcome.ess_fraction == pytest.approx(np.exp(-0.25), rel=0.02)
