import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.fitted_models import cart_pole, chain_errors
from tests.calibration.scenarios import SCENARIOS

KEYWORDS = {"episode": "episode", "step": "step", "action": "action", "features": ["state"]}


@pytest.mark.parametrize("discount", [1, 0.5])
def test_a_deterministic_world_is_solved_exactly(discount):
    """The state is the last action. A step earns its state, and 10 for action 1."""
    action = np.random.default_rng(0).integers(2, size=(400, 3))
    state, (episode, step) = np.pad(action, ((0, 0), (1, 0)))[:, :3], np.indices(action.shape)
    columns = {"episode": episode, "step": step + 1, "state": state, "action": action, "reward": state + 10 * action}
    logs = pl.DataFrame({name: each.ravel() for name, each in columns.items()}).sample(fraction=1, shuffle=True, seed=0)
    candidates = {"mostly": {"always": 1, "epsilon": 0.4, "actions": 2}, "column": "action"}
    by_name = ope.evaluate(logs, propensity=0.5, discount=discount, candidates=candidates, **KEYWORDS).candidates
    for name, chance in (("mostly", 0.8), ("column", 1)):
        truth = chance * (10 + 11 * discount + 11 * discount**2)
        assert [by_name[name].estimate(each).value for each in ("dm", "dr", "sndr")] == pytest.approx(
            [truth] * 3, rel=1e-4
        )


def test_episodes_of_any_length():
    log = SCENARIOS["variable_length"](4000, np.random.default_rng(0))
    result = ope.evaluate(pl.DataFrame(log.columns), **KEYWORDS)
    candidate = result.candidates["target"]
    assert candidate.estimate("dr").value == pytest.approx(log.candidate_value, abs=3 * candidate.estimate("dr").stderr)
    assert candidate.estimate("dm").value == pytest.approx(log.candidate_value, rel=0.05)
    assert 0.02 < result.models["reward"]["r2"] < 0.1  # the rest is the rewards' own noise


@pytest.mark.parametrize("episodes", [1, 2, 5])
@pytest.mark.parametrize("features", [[], ["state"]])
def test_very_few_episodes(episodes, features):
    logs = pl.DataFrame(SCENARIOS["variable_length"](episodes, np.random.default_rng(0)).columns)
    assert np.isfinite(
        ope.evaluate(logs, **KEYWORDS | {"features": features}).candidates["target"].estimate("dr").value
    )


def test_broken_rows_and_candidates_are_reported_as_without_a_model():
    logs = pl.DataFrame(SCENARIOS["chain_10"](50, np.random.default_rng(0)).columns)
    candidates = {"sound": "target", "absent": "nowhere", "raises": lambda batch: 1 / 0}
    by_name = ope.evaluate(logs, candidates=candidates, **KEYWORDS).candidates
    assert [each.verdict for each in by_name.values()] == ["hold", "invalid", "invalid"]
    with pytest.raises(ope.InputError, match="a step is missing"):
        ope.evaluate(logs.filter(pl.int_range(pl.len()) != 3), **KEYWORDS)
    with pytest.raises(ope.InputError, match="'propensity' is missing"):
        ope.evaluate(logs.drop("propensity"), **KEYWORDS)


@pytest.mark.slow
def test_at_fifty_steps_it_is_far_nearer_than_pdis():
    errors = chain_errors("chain_50", 0.6, runs=20, episodes=500).filter(candidate="policy")
    rmse = dict(errors.select("estimator", "rmse").iter_rows())
    assert rmse["dm"] < rmse["pdis"] / 4
    assert max(rmse["dr"], rmse["sndr"]) < rmse["pdis"] / 2


def test_a_sample_shorter_than_an_episode_still_gives_a_model():
    logs = pl.DataFrame({"episode": np.arange(9000) // 3000, "step": np.arange(9000) % 3000, "reward": 1, "target": 1})
    keywords = {"episode": "episode", "step": "step", "propensity": 1, "models": {"reward": {"sample": 100}}}
    assert ope.evaluate(logs, **keywords).candidates["target"].estimate("dr").value == pytest.approx(3000)


@pytest.mark.parametrize("epsilon", [0.2, 0, 0.8])
def test_dm_is_near_the_truth_on_cart_pole(epsilon):
    """Production lasts about 90 steps. The candidates last about 410, 500 and 38."""
    outcome, truth = cart_pole(epsilon, seed=0)
    assert outcome.estimate("dm").value == pytest.approx(truth, rel=0.2)
    assert (outcome.ess == 0) == (epsilon == 0)


def test_a_candidate_that_matches_no_logged_action_has_no_dm():
    logs = pl.DataFrame(SCENARIOS["chain_10"](50, np.random.default_rng(0)).columns).with_columns(target=0.0)
    assert "dm" not in {each.estimator for each in ope.evaluate(logs, **KEYWORDS).candidates["target"].estimates}
