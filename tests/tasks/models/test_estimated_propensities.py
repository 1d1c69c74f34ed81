import numpy as np
import polars as pl
import pytest

import ope
from ope.errors import ConfigError
from tests.calibration.fitted_models import TRUTH, contextual

ENTROPY = (np.log(4) - 0.7 * np.log(0.7) - 0.3 * np.log(0.1)) / 2  # of the logger


@pytest.fixture(scope="module")
def logs():
    return contextual(10_000, np.random.default_rng(0)).drop("propensity")


def evaluate(logs, **model):
    return ope.evaluate(logs, action="action", reward_range=(-3, 7), models={"propensity": {"features": ["z"]} | model})


def test_they_recover_the_logger_and_show_their_calibration(logs):
    result = evaluate(logs)
    fit, snips = result.models["propensity"], result.candidates["target"].estimate("snips")
    assert snips.value == pytest.approx(TRUTH, abs=3 * snips.stderr)
    assert fit["log_loss"] == pytest.approx(ENTROPY, abs=0.02)
    assert fit["log_loss"] < fit["log_loss_without_features"] - 0.05
    assert [each["observed"] for each in fit["calibration"]] == pytest.approx(
        [each["predicted"] for each in fit["calibration"]], abs=0.04
    )


@pytest.mark.parametrize(("may_launch", "verdict"), [(False, "hold"), (True, "launch")])
def test_they_are_always_labelled_and_launch_only_by_declaration(logs, may_launch, verdict):
    candidate = evaluate(logs, may_launch=may_launch).candidates["target"]
    assert candidate.verdict == verdict
    assert "estimated_propensities" in [warning.check for warning in candidate.warnings]


def test_no_row_is_scored_by_a_model_that_saw_its_user():
    user = np.arange(6000) % 100
    action = np.random.default_rng(0).integers(2, size=100)[user]
    logs = pl.DataFrame({"user": user, "z": user.astype(str), "action": action, "reward": 1, "target": 0.5})
    keywords = {"action": "action", "models": {"propensity": {"features": ["z"]}}}
    assert ope.evaluate(logs, user=False, **keywords).models["propensity"]["log_loss"] < 0.1
    assert ope.evaluate(logs, user="user", **keywords).models["propensity"]["log_loss"] > 0.65


def test_they_are_never_used_unasked_or_over_logged_ones(logs):
    with pytest.raises(ope.InputError, match="'propensity' is missing"):
        ope.evaluate(logs, action="action")
    with pytest.raises(ConfigError, match="for logs without propensities"):
        ope.evaluate(logs, action="action", propensity="x", models={"propensity": {}})


def test_too_many_actions_are_refused(logs):
    with pytest.raises(ope.InputError, match="more than 100 actions"):
        evaluate(logs.with_columns(action=pl.int_range(pl.len())))


def test_both_models_together_with_a_rare_action(logs):
    logs = logs.head(2000).with_columns(
        action=pl.when(pl.int_range(pl.len()) == 5).then(9).otherwise("action"), target=0.2
    )
    result = ope.evaluate(logs, action="action", features=["x"], models={"propensity": {"features": ["z"]}})
    assert result.models.keys() == {"reward", "propensity"}
    assert np.isfinite(result.candidates["target"].estimate("dr").value)


def test_true_and_1_are_one_action(tmp_path):
    logs = pl.DataFrame({"action": [0, 1] * 2000, "reward": [0, 1, 1, 1] * 1000, "target": 0.5, "z": 0})
    logs.write_parquet(tmp_path / "0.parquet")
    logs.with_columns(pl.col("action") == 1).write_parquet(tmp_path / "1.parquet")
    result = ope.evaluate(tmp_path, action="action", id=False, models={"propensity": {"features": ["z"]}})
    assert result.candidates["target"].mean_weight == pytest.approx(1, abs=0.01)
