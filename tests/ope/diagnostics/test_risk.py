"""The distribution of returns, its quantiles and CVaR."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope
from ope.diagnostics import risk
from ope.weights.units import RowWeights, Units
from tests.ope.families_kit import close, in_days, only, reference, same

LOGS, PEER = reference("trajectories")
EPISODES = {"episode": "episode", "step": "step"}
FOUR = {"reward": [-10.0, 0.0, 1.0, 5.0], "propensity": [0.5] * 4, "target": [0.1, 0.2, 0.3, 0.4]}


@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_cvar_and_the_distribution_match_the_reference(discount):
    cvar, cdf = PEER[f"cvar_sntis_g{discount}"], PEER[f"cdf_sntis_g{discount}"]
    outcome = only(LOGS, **EPISODES, discount=discount, risk=cvar["params"]["alphas"])
    shares = [
        max((point.share for point in outcome.distribution if point.value <= limit), default=0)
        for limit in cdf["params"]["reward_scale"]
    ]
    assert [each.cvar for each in outcome.risk] == close(cvar["direct"])
    assert shares == close(cdf["direct"])
    if first := cdf.get("usable_from_index"):  # from there on, SCOPE-RL's own answer is right
        assert shares[first:] == close(cdf["value"][first:])
        unnormalised = np.minimum(np.multiply(shares, outcome.mean_weight), 1)
        assert unnormalised[first:] == close(PEER[f"cdf_tis_g{discount}"]["value"][first:])


def test_by_hand():
    (outcome,) = only(FOUR, risk=[0.25]).risk
    assert (outcome.quantile, outcome.cvar, outcome.logged_quantile, outcome.logged_cvar) == close((0, -4, -10, -10))
    assert outcome.tail_ess == close(0.3**2 / 0.05)


def test_the_worst_costs_are_the_highest():
    (outcome,) = only(FOUR, risk=[0.5], goal="minimize").risk
    assert (outcome.quantile, outcome.cvar) == close((1, (0.4 * 5 + 0.1 * 1) / 0.5))


def test_cvar_of_everything_is_snips():
    outcome = only(LOGS, **EPISODES, risk=[1])
    (whole,), snips = outcome.risk, outcome.estimate("snips")
    assert (whole.cvar, whole.cvar_stderr) == close((snips.value, snips.stderr * (199 / 200) ** 0.5))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_large_logs_stay_small_close_and_free_of_order(tmp_path, offset):
    rng = np.random.default_rng(0)
    reward, target = offset + rng.standard_t(3, 60_000), rng.random(60_000)
    logs = pl.DataFrame({"reward": reward, "target": target, "propensity": 0.5})
    whole, split = (only(each, risk=[0.01, 0.5]) for each in (logs, in_days(logs, tmp_path, 0)))
    same(whole.risk, split.risk)
    assert len(whole.distribution) <= risk.SHOWN
    for outcome in whole.risk:
        quantile = np.quantile(reward, outcome.level, weights=target, method="inverted_cdf")
        cvar = quantile + np.average(np.minimum(reward - quantile, 0), weights=target) / outcome.level
        assert (outcome.quantile, outcome.cvar) == (pytest.approx(quantile, abs=0.01), pytest.approx(cvar, abs=1e-4))


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=40), st.randoms())
def test_bins_do_not_depend_on_how_rows_are_merged(values, random):
    def of(rewards):
        return risk.Returns.of(Units(RowWeights(weight=np.ones(len(rewards))), np.array(rewards)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(risk, "MAX_BINS", 6)
        first, *rest = (of([value]) for value in random.sample(values, len(values)))
        merged, whole = sum(rest, first), of(values)
    assert len(whole.keys) <= 6
    assert (merged.keys.tolist(), merged.sums[0].tolist()) == (whole.keys.tolist(), whole.sums[0].tolist())


def test_weights_that_overflow_or_vanish():
    steps = pl.DataFrame({"episode": np.repeat([0, 1], 400), "step": np.tile(np.arange(400), 2), "propensity": 0.01})
    logs = steps.with_columns(reward=pl.col("episode") * 1.0, target=1.0)
    assert only(logs, **EPISODES, risk=[0.75]).risk[0].cvar == close(400 / 3)
    (outcome,) = only(logs.with_columns(target=0.0), **EPISODES, risk=[0.75]).risk
    assert (outcome.cvar, outcome.quantile, outcome.logged_quantile) == (None, None, 400)


def test_position_weights_cannot_give_a_distribution():
    with pytest.raises(ope.InputError, match="whole slate"):
        only(LOGS, slate="episode", position="step", weighting="independent", risk=[0.1])
