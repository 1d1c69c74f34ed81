"""The product's bounds and verdicts match the plain version of the rule, on logs that reach each of its branches."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ope
from ope.inference.bounds import tail_per_look
from ope.inference.evidence import Evidence
from tests import launch_rule

ACTIONS = 6


def softmax(scores):
    odds = np.exp(scores)
    return odds / odds.sum(axis=1, keepdims=True)


def study(seed):
    """Few or many rows, near or far candidates, rare or heavy-tailed rewards, and sometimes missing support."""
    rng = np.random.default_rng(seed)
    rows, scores = rng.choice([40, 300, 3000]), rng.normal(size=ACTIONS) * rng.choice([0.5, 2])
    scores, news = scores + rng.normal(size=(rows, ACTIONS)), rng.normal(size=ACTIONS)
    p = softmax(scores + np.where(np.arange(ACTIONS) < rng.choice([0, 0, 1]), -np.inf, 0))
    q = softmax(scores + rng.choice([0.3, 1, 3]) * news - rng.choice([0, 5]) * (p == 0))
    action = (rng.random((rows, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1)
    mean = rng.choice([0.03, 0.3, 0.8]) * (1 + 0.2 * rng.choice([-1, 1]) * np.tanh(news))[action]
    reward = np.minimum(rng.gamma(2, mean / 2), 4) if seed % 3 == 0 else (rng.random(rows) < mean) * 1.0
    reward[:2] = 0, max(reward.max(), 1)
    return p, q, action, reward, (0, 4 if seed % 3 == 0 else 1)


def matching_verdict(support, p, q, action, reward, ends, goal="maximize", alpha=0.05, margin=0.0):
    """The product's, once its bounds and its verdict have been found equal to the plain rule's."""
    propensity, target = (policy[np.arange(len(action)), action] for policy in (p, q))
    logs = pl.DataFrame({"reward": reward, "propensity": propensity, "target": target})
    keys, given, sign = {}, {}, 1 if goal == "maximize" else -1
    if support == "known":
        logs = logs.with_columns(action=action, p=p, q=q)
        keys = {"production": {"probabilities": "p"}, "candidates": {"target": {"probabilities": "q"}}}
        keys, given = keys | {"action": "action"}, {"policies": (p, q)}
    elif support == "floor":
        keys, given = {"exploration_floor": p[p > 0].min()}, {"floor": p[p > 0].min()}
    result = ope.evaluate(logs, reward_range=ends, goal=goal, alpha=alpha, margin=margin, caps=[], **keys)
    candidate = result.candidates["target"]

    arguments = sign * reward, target / propensity, sorted(sign * np.array(ends)), alpha
    expected = sorted(sign * launch_rule.bound(side, *arguments, **given) for side in (1, -1))
    assert sorted([candidate.lift_lower, candidate.lift_upper]) == pytest.approx(expected, rel=1e-6)
    assert candidate.verdict == launch_rule.verdict(*arguments, margin, **given)
    return candidate.verdict


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
@pytest.mark.parametrize("support", ["known", "floor", "unknown"])
def test_the_product_matches_the_plain_rule(support, goal):
    settings = [{"alpha": 0.002, "margin": 0.01}, {}]
    verdicts = {matching_verdict(support, *study(seed), goal, **settings[seed % 2]) for seed in range(40)}
    assert verdicts == {"launch", "hold", "reject"}


@pytest.mark.parametrize("support", ["known", "floor", "unknown"])
def test_they_match_as_heavy_rows_grow_too_few_to_bear_out_the_support(support, monkeypatch):
    """Of 1,000 rows, 100 should be heavy. The counts cross each level at which the rule changes its mind.

    The audit, which the plain rule leaves out, would charge a bias for so few.
    """
    monkeypatch.setattr(Evidence, "_bias", 0.0)
    p, q = np.tile([0.9, 0.1], (1000, 1)), np.tile([0.5, 0.5], (1000, 1))
    reward = np.random.default_rng(0).random(1000) / 4
    for heavy in range(66 if support == "known" else 58, 80):
        matching_verdict(support, p, q, (np.arange(1000) < heavy) * 1, reward, (0, 1))


@pytest.mark.parametrize("support", ["known", "unknown"])
def test_they_match_where_the_range_says_more_than_the_weights(support):
    """On these few rows, the upper bound is that of earning the best reward every time."""
    matching_verdict(support, *study(157))


@pytest.mark.parametrize(("looks", "days"), [(30, 14), (30, 1), (5, 3)])
def test_the_level_of_one_look_spends_alpha_by_hunters_bound(looks, days):
    z, overlap = stats.norm.isf(tail_per_look(0.05, looks, days)), 1 - 1 / days
    neither = stats.multivariate_normal(cov=[[1, overlap], [overlap, 1]]).cdf([z, z])
    assert stats.norm.sf(z) + (looks - 1) * (stats.norm.cdf(z) - neither) == pytest.approx(0.05, rel=0.01)


def test_candidates_share_alpha():
    p, q, action, reward, ends = study(1)
    propensity, target = (policy[np.arange(len(action)), action] for policy in (p, q))
    logs = pl.DataFrame({"reward": reward, "propensity": propensity, "a": target, "b": propensity})
    candidate = ope.evaluate(logs, candidates=["a", "b"], reward_range=ends).candidates["a"]
    assert candidate.lift_lower == pytest.approx(launch_rule.bound(1, reward, target / propensity, ends, 0.025))
