"""Small inputs worked by hand, each modelled on a fault of another tool."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope

EPISODES = {"episode": "episode", "step": "step"}
FOUR = pl.DataFrame({"item": list("abcd"), "target": [0.8, 0.2, 1, 0], "propensity": 0.5, "reward": [1, 0, 1, 1]})


def only(logs, **keywords):
    result = ope.evaluate(logs, **keywords)
    json.dumps(result.to_dict(), allow_nan=False)
    return result.candidates["target"]


def episodes(*ratios):
    rows = [(i, t, ratio / 4) for i, each in enumerate(ratios) for t, ratio in enumerate(each)]
    frame = pl.DataFrame(rows, schema=["episode", "step", "target"], orient="row")
    return frame.with_columns(propensity=0.25, reward=1.0)


@pytest.mark.parametrize("logs", [FOUR, FOUR.lazy(), pd.DataFrame(FOUR.to_dict(as_series=False))])
def test_string_ids_need_no_encoding(logs):
    outcome = only(logs, action="item")
    assert outcome.estimate("ips").value == pytest.approx(0.9)
    assert outcome.estimate("snips").value == pytest.approx(0.9)
    assert outcome.ess == pytest.approx(2.381, abs=1e-3)


@pytest.mark.parametrize("repeats", [1, 150_000])
def test_one_step_episodes(repeats):
    logs = FOUR[np.tile(np.arange(4), repeats)].with_row_index("episode").with_columns(step=0)
    outcome = only(logs, **EPISODES)
    assert [outcome.estimate(name).value for name in ("ips", "snips", "pdis", "wpdis")] == pytest.approx([0.9] * 4)


@pytest.mark.parametrize("keywords", [{}, EPISODES, {"user": "episode"}])
def test_a_candidate_equal_to_the_logger_has_no_lift(keywords):
    rng = np.random.default_rng(0)
    logs = pl.DataFrame({"propensity": rng.uniform(0.1, 1, 3000), "reward": rng.random(3000)})
    logs = logs.with_columns(target="propensity", episode=pl.row_index() // 3, step=pl.row_index() % 3)
    outcome, steps = only(logs, **keywords), 3 if "step" in keywords else 1
    assert (outcome.lift, outcome.ess, outcome.verdict) == (0, 3000 / steps, "hold")
    assert outcome.value == pytest.approx(logs["reward"].mean() * steps)


def test_episodes_of_unequal_length():
    outcome = only(episodes([2], [0.5, 2, 1]), **EPISODES)
    assert [outcome.estimate(name).value for name in ("pdis", "ips", "snips")] == pytest.approx([2.25, 2.5, 5 / 3])
    assert outcome.estimate("wpdis").value == pytest.approx(1 + 1 / 3 + 1 / 3)  # the ended one keeps its weight of 2
    assert outcome.ess == pytest.approx(1.8)
    assert outcome.ess_by_step == pytest.approx([2.5**2 / 4.25, 1.8, 1.8])


def test_long_and_short_episodes_average():
    outcome = only(episodes([1] * 10, [1] * 30), **EPISODES)
    assert [estimate.value for estimate in outcome.estimates] == pytest.approx([20] * len(outcome.estimates))


@pytest.mark.parametrize("ratio", [4, 0.01])
def test_weights_that_overflow_or_underflow(ratio):
    logs = episodes([ratio] * 1500, [ratio] * 1499 + [ratio / 2])
    outcome = only(logs.with_columns(reward=pl.col("episode") + 1.0), **EPISODES)
    assert outcome.estimate("snips").value == pytest.approx(1500 * (2 * 1 + 1 * 2) / 3)
    assert outcome.estimate("wpdis").value == pytest.approx(1499 * 1.5 + 4 / 3)
    assert outcome.estimate("wpdis", 2).value is not None
    assert (outcome.ess, outcome.verdict) == (pytest.approx(1.8), "hold")


def test_high_ess_without_support_is_held():
    logs = pl.DataFrame({"reward": [1.0] * 300 + [0.0] * 700, "propensity": 1.0, "target": 0.5})
    outcome = only(logs)
    assert (outcome.ess, outcome.mean_weight, outcome.verdict) == (1000, 0.5, "hold")
    assert (outcome.bound_lower, outcome.bound_upper) == pytest.approx((0.15, 0.65), abs=0.03)
    assert {"deterministic_logger", "support"} <= {warning.check for warning in outcome.warnings}


def test_ess_is_taken_before_capping():
    logs = pl.DataFrame({"reward": [0] * 999 + [1], "propensity": 0.001, "target": [0.001] * 999 + [1.0]})
    outcome = only(logs, caps=[10])
    assert (outcome.estimate("ips").value, outcome.estimate("snips").value) == pytest.approx((1, 1000 / 1999))
    assert (outcome.ess, outcome.verdict) == (pytest.approx(3.99, abs=0.005), "hold")
    capped = outcome.sweep[0]
    assert (capped.rows_clipped, capped.weight_lost) == pytest.approx((0.001, 990 / 1999))
    assert capped.ess == pytest.approx(926, abs=0.5)


def test_the_logged_action_decides_the_weight():
    logs = pl.DataFrame({"reward": [0, 1], "propensity": 0.5, "target": [0.9, 0.1]})
    assert only(logs).estimate("ips").value == pytest.approx(0.1)


def test_a_log_probability_is_refused_until_declared():
    logs = pl.DataFrame({"reward": [1.0], "propensity": 0.5, "target": -0.22314})
    with pytest.raises(ope.InputError, match='scale = "log"'):
        ope.evaluate(logs)
    assert only(logs, target_scale="log").mean_weight == pytest.approx(1.6, abs=1e-4)


@pytest.mark.parametrize("keywords", [{}, EPISODES])
def test_every_weight_is_zero(keywords):
    outcome = only(episodes([0, 0], [0, 0], [0]), **keywords)
    assert (outcome.ess, outcome.verdict, outcome.estimate("snips").value) == (0, "hold", None)
    assert any("Every weight is 0" in reason.message for reason in outcome.reasons)


def test_down_sampled_rows_stand_for_the_dropped_ones():
    logs = pl.DataFrame({"reward": [1, 0], "pdrop": [0.9, 0], "propensity": 0.5, "target": 0.5})
    result = ope.evaluate(logs, drop_probability="pdrop")
    outcome = result.candidates["target"]
    assert (result.logged_value, outcome.estimate("ips").value) == pytest.approx((10 / 11, 10 / 11))
    assert outcome.ess == pytest.approx(1.198, abs=1e-3)
    with pytest.raises(ope.InputError, match=r"'pdrop' must lie in \[0, 1\)"):
        ope.evaluate(logs.with_columns(pdrop=1.0), drop_probability="pdrop")


def test_dropping_all_rows_alike_changes_no_share_and_no_interval():
    logs = pl.concat([FOUR] * 400)
    whole, sampled = (only(logs.with_columns(drop=drop), drop_probability="drop") for drop in (0.0, 0.99))
    assert (sampled.max_weight, sampled.max_weight_share) == pytest.approx((2, 2 / 1600))
    assert sampled.largest_shares == pytest.approx(whole.largest_shares)
    assert (sampled.lower, sampled.upper) == pytest.approx((whole.lower, whole.upper))


def test_quantiles_that_share_a_cap_are_all_reported():
    outcome = only(FOUR, caps=[], quantiles=[0.8, 0.9])
    assert [(each.cap, each.quantile) for each in outcome.sweep] == [(2, 0.8), (2, 0.9), (None, None)]


@pytest.mark.parametrize("down_sampled", [False, True])
def test_a_large_batch_gives_the_formulas_values_and_errors_at_every_cap(down_sampled):
    rng, rows = np.random.default_rng(0), 140_001
    reward, q, v = 1000 + rng.normal(size=(3, rows))
    weight, mass = rng.lognormal(-0.5, 1, rows), rng.choice([1, 4], rows) if down_sampled else np.ones(rows)
    logs = pl.DataFrame(
        {"reward": reward, "q": q, "v": v, "propensity": 1e-4, "target": weight * 1e-4, "drop": 1 - 1 / mass}
    )
    keywords = {"drop_probability": "drop"} if down_sampled else {}
    outcome = only(logs, q_logged="q", v_target="v", caps=[0.5, 1, 3], **keywords)
    for cap in (0.5, 1, 3, None):
        clipped = np.minimum(weight, cap or np.inf)
        for name, term in (("ips", clipped * reward), ("dr", v + clipped * (reward - q))):
            value = np.average(term, weights=mass)
            stderr = np.sqrt(np.sum((mass * (term - value)) ** 2) * rows / (rows - 1)) / mass.sum()
            assert (outcome.estimate(name, cap).value, outcome.estimate(name, cap).stderr) == pytest.approx(
                (value, stderr), rel=1e-9
            )
