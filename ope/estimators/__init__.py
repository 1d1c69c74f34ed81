"""The estimators. None sees a cap or computes an error: `Terms` holds every cap, and `Mean` carries the error."""

from collections.abc import Callable

import numpy as np

from ope.aggregates.delta_method import Mean
from ope.estimators.terms import Terms

Estimator = Callable[[Terms], Mean]


def ips(terms: Terms) -> Mean:
    """Importance sampling: mean(W_last G), which for a bandit is mean(w r)."""
    return terms.ratio("final_return")


def snips(terms: Terms) -> Mean:
    """Self-normalised importance sampling: sum(W_last G) / sum(W_last)."""
    return terms.ratio("final_return", per="final_weight")


def pdis(terms: Terms) -> Mean:
    """Per-decision importance sampling: mean(sum_t gamma^t W_t r_t)."""
    return terms.weighted_reward


def wpdis(terms: Terms) -> Mean:
    """Weighted per-decision importance sampling: sum_t gamma^t sum(W_t r_t) / sum(W_t)."""
    return terms.normalised("weighted_reward")


def beta_ips(terms: Terms) -> Mean:
    """beta + mean(w (r - beta)), with the baseline of least variance, beta = cov(w, w r) / var(w)."""
    weight, rewards = terms.weight, terms.reward_range
    best = weight.covariance(terms.weighted_reward) / weight.covariance(weight)
    varies = weight.stderr > 1e-10 * terms.length
    beta = np.where(varies, best, terms.logged.value / terms.length).clip(rewards.low, rewards.high)
    return terms.weighted_reward - (weight - terms.length) * beta


def dm(terms: Terms) -> Mean:
    """The direct method: mean(v_0)."""
    return terms.ratio("model")


def dr(terms: Terms) -> Mean:
    """Doubly robust: mean(v_0 + sum_t gamma^t W_t (r_t - q_t + gamma v_(t+1)))."""
    return terms.ratio("model") + terms.ratio("weighted_residual")


def sndr(terms: Terms) -> Mean:
    """Doubly robust, with each step's weights normalised."""
    return terms.normalised("weighted_residual", plus="model")


SUITES: dict[str, dict[str, Estimator]] = {
    "row": {"ips": ips, "snips": snips, "beta_ips": beta_ips},
    "episode": {"ips": ips, "snips": snips, "pdis": pdis, "wpdis": wpdis, "beta_ips": beta_ips},
    "slate": {"ips": pdis, "snips": wpdis, "beta_ips": beta_ips},  # each position has a weight of its own
}
WITH_MODEL: dict[str, Estimator] = {"dm": dm, "dr": dr, "sndr": sndr}


def suite(unit: str, terms: Terms) -> dict[str, Estimator]:
    return SUITES[unit] | (WITH_MODEL if terms.has_model else {})
