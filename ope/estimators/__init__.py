"""The estimators. None sees a cap or computes an error: `Terms` holds every cap, and `Mean` carries the error."""

from collections.abc import Callable

import numpy as np

from ope.aggregates.delta_method import Mean
from ope.config.logs import Logs
from ope.estimators.terms import Terms
from ope.weights import layout_of

Estimator = Callable[[Terms], Mean]


def ips(terms: Terms) -> Mean:
    """Importance sampling: mean(W_last G), which for a bandit is mean(w r) (Horvitz and Thompson, 1952)."""
    return terms.ratio("final_reward")


def snips(terms: Terms) -> Mean:
    """Self-normalised importance sampling: sum(W_last G) / sum(W_last) (Swaminathan and Joachims, 2015)."""
    return terms.ratio("final_reward", per="final_weight")


def pdis(terms: Terms) -> Mean:
    """Per-decision importance sampling: mean(sum_t gamma^t W_t r_t) (Precup, Sutton and Singh, 2000)."""
    return terms.weighted_reward


def wpdis(terms: Terms) -> Mean:
    """Weighted per-decision importance sampling: sum_t gamma^t sum(W_t r_t) / sum(W_t) (Thomas, 2015)."""
    return terms.normalised("weighted_reward")


def beta_ips(terms: Terms) -> Mean:
    """beta + mean(w (r - beta)), at the beta of least variance, cov(w, w r) / var(w) (Gupta et al., 2024)."""
    weight, rewards = terms.weight, terms.reward_range
    best = weight.covariance(terms.weighted_reward) / weight.covariance(weight)
    varies = weight.stderr > 1e-10 * terms.length
    beta = np.where(varies, best, terms.logged.value / terms.length).clip(rewards.low, rewards.high)
    return terms.weighted_reward - (weight - terms.length) * beta


def dm(terms: Terms) -> Mean:
    """The direct method: mean(v_0) (Beygelzimer and Langford, 2009)."""
    return terms.ratio("model")


def dr(terms: Terms) -> Mean:
    """Doubly robust: mean(v_0 + sum_t gamma^t W_t (r_t - q_t + gamma v_(t+1))).

    Dudik, Langford and Li (2011); for episodes, Jiang and Li (2016).
    """
    return terms.ratio("model") + terms.ratio("weighted_residual")


def sndr(terms: Terms) -> Mean:
    """Doubly robust, with each step's weights normalised (Thomas and Brunskill, 2016)."""
    return terms.normalised("weighted_residual", plus="model")


_BY_NAME: dict[str, Estimator] = {each.__name__: each for each in (ips, snips, pdis, wpdis, beta_ips)}
WITH_MODEL: dict[str, Estimator] = {"dm": dm, "dr": dr, "sndr": sndr}


def suite(logs: Logs, terms: Terms) -> dict[str, Estimator]:
    """The estimators that fit these logs, by their labels in the results."""
    if terms.metric.companions:  # A function of several totals is self-normalised by its nature.
        return dict.fromkeys(("pdis", "wpdis") if logs.episode else ("ips", "snips"), wpdis)
    named = {label: _BY_NAME[name] for label, name in layout_of(logs).estimators.items()}
    return named | WITH_MODEL if terms.has_model else named
