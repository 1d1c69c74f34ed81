"""Slates, under each weighting."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ope
from tests.calibration.families_scenarios import DECIDING
from tests.ope.families_kit import MODEL, close, in_days, only, reference, same

SLATE = {"slate": "slate", "position": "position"}
WEIGHTINGS = ["whole", "cascade", "independent", "pseudo_inverse"]


def slates(ratios, rewards=None):
    rows = [(slate, at, ratio / 100) for slate, each in enumerate(ratios) for at, ratio in enumerate(each)]
    frame = pl.DataFrame(rows, ["slate", "position", "target"], orient="row")
    return frame.with_columns(propensity=0.01, reward=pl.lit(1.0) if rewards is None else pl.Series(rewards))


@pytest.mark.parametrize(
    ("weighting", "theirs"), [("whole", "standard"), ("cascade", "reward_interaction"), ("independent", "independent")]
)
def test_values_match_obp(weighting, theirs):
    logs, peer = reference("slates")
    marginal = "_marginal" * (weighting == "independent")
    outcome = only(
        logs, **SLATE, weighting=weighting, propensity=f"propensity{marginal}", candidates=f"target{marginal}"
    )
    assert outcome.estimate("ips").value == close(peer[theirs]["value"])
    assert outcome.estimate("snips").value == close(peer[f"sn_{theirs}"]["value"])


def test_pseudo_inverse_and_its_error_match_vw():
    logs, peer = reference("slates_factored")
    outcome = only(logs, **SLATE, weighting="pseudo_inverse").estimate("ips")
    low, high = peer["pseudo_inverse_ci"]["value"]
    assert outcome.value == close(peer["pseudo_inverse"]["value"])
    assert outcome.stderr == close((high - low) / 2 / stats.norm.ppf(0.975))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_slates_of_one_position_are_a_bandit(weighting):
    logs = reference("bandit")[0].with_row_index("slate").with_columns(position=1)
    plain, outcome = only(logs), only(logs, **SLATE, weighting=weighting)
    assert (outcome.verdict, outcome.ess, outcome.max_weight) == (
        plain.verdict,
        close(plain.ess),
        close(plain.max_weight),
    )
    same(outcome.estimates, plain.estimates)


def test_independent_positions_are_as_weak_as_the_weakest():
    outcome = only(slates([[4, 1], [0, 1], [0, 0.5], [0, 0.5]]), **SLATE, weighting="independent", caps=[0.5])
    assert (outcome.ess, outcome.max_weight, outcome.mean_weight) == close((1, 4, 7 / 8))
    assert outcome.ess_by_step == close([1, 3.6])
    assert [cap.ess for cap in outcome.sweep] == close([1, 1])
    assert outcome.reward_ess == close(7**2 / (25 + 1 + 0.25 + 0.25))


def test_one_mislogged_position_is_not_averaged_away():
    ratios = np.random.default_rng(0).uniform(0.5, 1.5, (2000, 10)) * np.r_[1, 1.3, np.ones(8)]
    outcome = only(slates(ratios), **SLATE, weighting="independent")
    assert (outcome.verdict, outcome.reasons[0].check) == ("invalid", "position_weight")
    assert [reason.check for reason in outcome.reasons[1:]] == ["constant_reward"]  # These slates all earn the same.
    assert "place 2" in outcome.reasons[0].message


def test_negative_weights_are_counted_and_never_inflate_ess():
    outcome = only(slates([[0, 0, 0], [2, 1, 1], [1, 1, 1.5]]), **SLATE, weighting="pseudo_inverse")  # -2, 2 and 1.5
    assert (outcome.negative_share, outcome.ess, outcome.mean_weight) == close((1 / 3, 1.5**2 / 10.25, 0.5))
    outcome = only(slates([[0, 0, 0]] * 200), **SLATE, weighting="pseudo_inverse")
    assert (outcome.verdict, outcome.ess, outcome.max_weight) == ("hold", 0, close(2))


@pytest.mark.parametrize("weighting", ["cascade", "independent", "pseudo_inverse"])
def test_dr_is_exact_on_every_slate_once_although_its_model_is_wrong(weighting):
    chance, pays, guess = np.array([0.8, 0.2]), np.array([[0.9, 0.1], [0.3, 0.6]]), np.array([[0.2, 0.7], [0.5, 0.1]])
    rows = [
        (slate, at, pays[at, item], 0.5, chance[item], guess[at, item], guess[at] @ chance)
        for slate, items in enumerate(product(range(2), repeat=2))
        for at, item in enumerate(items)
    ]
    logs = pl.DataFrame(rows, [*SLATE, "reward", "propensity", "target", *MODEL], orient="row")
    outcome = only(logs, **SLATE, **MODEL, weighting=weighting)
    assert [outcome.estimate(name).value for name in ("dr", "sndr")] == close([(pays @ chance).sum()] * 2)


def test_cascade_dr_equals_the_episode_dr_of_scope_rl():
    logs, peer = reference("trajectories")
    outcome = only(logs, slate="episode", position="step", weighting="cascade", **MODEL)
    assert outcome.estimate("dr").value == close(peer["dr_g1.0"]["value"])


def test_a_model_with_whole_slate_weights_is_refused():
    with pytest.raises(ope.InputError, match='Use "cascade"'):
        only(slates([[1, 1]]).with_columns(q_logged=0.5, v_target=0.5), **SLATE, **MODEL)


@pytest.mark.parametrize(("lift", "verdict"), [(0.2, "launch"), (-0.2, "reject")])
def test_no_verdict_either_way_until_every_assumption_is_declared(lift, verdict):
    log = DECIDING["pseudo_inverse", True](3000, np.random.default_rng(0), lift)
    assert only(log.columns, **log.keywords).verdict == verdict
    outcome = only(log.columns, **log.keywords | {"assume": ["additive_rewards"]})
    assert (outcome.verdict, len(outcome.reasons)) == ("hold", 1)
    assert "independent_draws" in outcome.reasons[0].remedy


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_slates_of_unequal_length_give_the_same_figures_however_split(tmp_path, weighting):
    rng = np.random.default_rng(1)
    logs = slates([rng.uniform(0, 2, length) for length in rng.integers(1, 6, 60)])
    logs = logs.with_columns(reward=rng.random(logs.height))
    whole, split = (only(each, **SLATE, weighting=weighting) for each in (logs, in_days(logs, tmp_path, 0, "slate")))
    same(whole.estimates + whole.sweep, split.estimates + split.sweep)
    assert whole.mean_weight == close(split.mean_weight)


def test_a_few_slates_that_all_took_the_usual_item_are_not_invalid():
    outcome = only(slates([[1 / 0.9] * 3] * 20), **SLATE, weighting="independent")
    assert outcome.verdict == "hold"
