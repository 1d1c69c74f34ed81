"""Kernel weights for actions that are numbers."""

import numpy as np
import polars as pl
import pytest
from scipy.integrate import quad

import ope
from ope.weights.continuous import KERNELS
from tests.calibration.families_scenarios import continuous
from tests.ope.families_kit import MODEL, close, only, reference

LOGS, PEER = reference("continuous")
KERNEL = {"action": "action", "candidates": "target_action", "kernel": "gaussian", "bandwidth": 0.1}


@pytest.mark.parametrize("kernel", KERNELS)
def test_values_and_the_bandwidth_sweep_match_obp(kernel):
    outcome = only(LOGS, **KERNEL | {"kernel": kernel}, **MODEL, bandwidths=[0.5], choose=["slope", "mse"])
    for name in ("ips", "snips", "dr"):
        assert outcome.estimate(name).value == close(PEER[f"{name}_{kernel}_0.1"]["value"])
        for bandwidth in (0.1, 0.5):
            assert outcome.variant(f"kernel_{name}", bandwidth).value == close(
                PEER[f"{name}_{kernel}_{bandwidth}"]["value"]
            )
    assert sorted(each.chosen_by for each in outcome.variants if each.estimator == "kernel_ips") == [[], ["slope"]]


@pytest.mark.parametrize("kernel", KERNELS.values())
def test_a_kernel_is_a_density_with_the_stated_mean_distance(kernel):
    with np.errstate(divide="ignore"):
        moments = [
            2 * quad(lambda u, n=n: u**n * np.exp(kernel.log_density(np.array(u))), 0, 9, points=[1])[0] for n in (0, 1)
        ]
    assert moments == close([1, kernel.mean_distance])


def test_densities_may_be_logarithms_or_a_constant_above_one():
    plain = only(LOGS, **KERNEL)
    assert only(LOGS.with_columns(pl.col("propensity").log()), **KERNEL, scale="log").ess == close(plain.ess)
    logs = {"action": [0.1, 0.2], "target_action": [0.1, 0.25], "reward": [1.0, 2.0]}
    outcome = only(logs, **KERNEL | {"kernel": "triangular"}, propensity=4.0)  # weights 2.5 and 1.25
    assert outcome.estimate("ips").value == close(2.5)


def test_episodes_multiply_their_kernel_ratios_and_never_decide():
    logs = {"episode": [0, 0], "step": [0, 1], "action": [0.1, 0.2], "target_action": [0.1, 0.25], "reward": [1.0, 2.0]}
    outcome = only(logs, **KERNEL | {"kernel": "triangular"}, propensity=4.0, episode="episode", step="step")
    assert outcome.estimate("pdis").value == close(2.5 + 2.5 * 1.25 * 2)
    assert outcome.reasons[0].check == "assumption"


@pytest.mark.parametrize(("lift", "verdict"), [(0.13, "launch"), (-0.15, "reject")])
def test_a_verdict_must_clear_the_bias_that_the_declared_slope_allows(lift, verdict):
    log = continuous(100_000, np.random.default_rng(0), lift, max_slope=0.2)
    gentle, steep, unknown = (only(log.columns, **log.keywords | {"max_slope": slope}) for slope in (0.2, 5, None))
    assert gentle.verdict == verdict
    assert [(outcome.verdict, outcome.reasons[0].check) for outcome in (steep, unknown)] == [
        ("hold", "smoothing_bias"),
        ("hold", "assumption"),
    ]
    assert (unknown.lift_lower - steep.lift_lower, steep.upper - unknown.upper) == close((5 * 0.1 * 3 / 8,) * 2)


def test_a_candidate_with_a_density_of_its_own_is_not_smoothed():
    logs = LOGS.with_columns(density=pl.col("propensity"))
    outcome = only(logs, **KERNEL | {"candidates": {"same": {"target": "density", "scale": "density"}}})
    assert (outcome.ess, outcome.lift) == (logs.height, 0)
    assert "assumption" not in [reason.check for reason in outcome.reasons]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"bandwidth": None}, "go together"),
        ({"bandwidth": 0}, "above 0"),
        ({"kernel": "box"}, "epanechnikov"),
        ({"exploration_floor": 0.01}, "discrete actions"),
        ({"candidates": {"even": {"uniform": 3}}}, "candidate's action"),
        ({"kernel": None, "bandwidth": None, "bandwidths": [1]}, "continuous actions"),
    ],
)
def test_settings_that_cannot_work_are_refused(change, says):
    with pytest.raises(ope.InputError, match=says):
        only(LOGS, **KERNEL | change)


@pytest.mark.parametrize("column", ["action", "target_action"])
def test_an_action_that_is_no_number_is_named(column):
    with pytest.raises(ope.InputError, match=f"'{column}' must be a finite number.*left"):
        only(LOGS.head(2).with_columns(pl.Series(column, ["1.5", "left"])), **KERNEL)


def peaked():
    """The reward is 1 at the action 0.5, which `point` takes. `near` earns 0.6, and a wide kernel hides that."""
    action = np.random.default_rng(0).random(4000)
    near, reward = np.where(abs(action - 0.5) < 0.1, 5.0, 0), np.clip(1 - 8 * abs(action - 0.5), 0, 1)
    return pl.DataFrame({"action": action, "reward": reward, "propensity": 1.0, "point": 0.5, "near": near, "all": 1})


def test_nothing_launches_over_a_baseline_whose_smoothing_bias_is_unknown():
    candidates = {"point": "point", "near": {"target": "near", "scale": "density"}}
    result = ope.evaluate(peaked(), kernel="epanechnikov", bandwidth=0.4, candidates=candidates, baseline="point")
    assert [reason.check for reason in result.candidates["near"].reasons] == ["baseline"]


def test_segments_allow_for_the_smoothing_bias():
    keywords = {"kernel": "epanechnikov", "bandwidth": 0.4, "candidates": ["point"], "segments": ["all"]}
    flat, steep = (only(peaked(), **keywords, max_slope=slope).segments[0] for slope in (0, 8))
    assert flat.lift_lower - steep.lift_lower == close(8 * 0.4 * 3 / 8)  # the kernel's mean distance is 3/8


def test_a_reward_in_other_units_has_a_slope_of_its_own():
    log = continuous(100_000, np.random.default_rng(0), 0.13, max_slope=0.2)
    columns = log.columns | {"cents": 100 * log.columns["reward"]}

    def outcome(shared, **own):
        return only(
            columns, **log.keywords | {"max_slope": shared}, rewards={"reward": {}, "cents": {"margin": 0} | own}
        )

    both = outcome(0.2, max_slope=20)
    assert both.verdict == "launch"
    assert both.rewards["cents"].lift_lower == pytest.approx(100 * both.lift_lower)
    assert outcome(20).reasons[0].check == "smoothing_bias"
    assert "Declare rewards.reward.max_slope," in outcome(None, max_slope=20).reasons[0].remedy
