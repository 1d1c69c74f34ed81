"""Scenarios with both policies known that played no part in choosing the rule: real contexts, models, ratios, users."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.special import softmax

from tests.calibration.scenarios import MILD, TOP3, UNIFORM, Floats, Log, Rng, Scenario, _bernoulli, _solve, bandit

_PERSONAL, _OLD, _NEW = np.random.default_rng(7).normal(size=(3, 300, 10))


def _drawn(probabilities: Floats, rng: Rng) -> np.ndarray:
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


@cache
def _digit_policies() -> tuple[Floats, Floats, Floats]:
    """Two classifiers of scikit-learn's digits (Alpaydin and Kaynak, 1998), on images that neither was fitted to."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    images, labels = load_digits(return_X_y=True)
    old, new = (
        softmax(
            0.5 * LogisticRegression(max_iter=500).fit(images[part], labels[part]).decision_function(images[400:]), 1
        )
        for part in (np.s_[:100], np.s_[100:400])
    )
    return 0.98 * old + 0.002, new, np.eye(10)[labels[400:]]


def digits(n: int, rng: Rng, lift: float | None = None) -> Log:
    """The action is a guess at a handwritten digit, and pays 1 if right. For a set lift, the better classifier is mixed
    with random guessing until it has that lift."""
    old, fitted, right = _digit_policies()

    def values(noise: float) -> tuple[float, float]:
        return float((((1 - noise) * fitted + noise / 10) * right).sum(1).mean()), float((old * right).sum(1).mean())

    noise, image = _solve(values, 0.0, lift), rng.integers(len(old), size=n)
    old_rows, new_rows = old[image], ((1 - noise) * fitted + noise / 10)[image]
    taken = np.arange(n), _drawn(old_rows, rng)
    columns = {"reward": right[image][taken], "propensity": old_rows[taken], "target": new_rows[taken]}
    return Log(columns | {"action": taken[1]}, *values(noise), floor=0.002, policies=(old_rows, new_rows))


def with_model(n: int, rng: Rng, lift: float | None = None, *, leak: float = 0, error: float = 0) -> Log:
    """Contexts differ in their base rate. The model has seen `leak` of each reward, and flatters by `error`."""
    old, new, base = softmax(_OLD, 1), softmax(_OLD + 0.5 * _NEW, 1), 0.5 + 0.3 * np.tanh(_PERSONAL[:, :1])

    def values(theta: float) -> tuple[float, float]:
        return tuple(float((policy * (base + theta * np.tanh(_NEW))).sum(1).mean()) for policy in (new, old))

    theta, context = _solve(values, 0.1, lift), rng.integers(len(old), size=n)
    taken = np.arange(n), _drawn(old[context], rng)
    reward = _bernoulli((base + theta * np.tanh(_NEW))[context][taken], rng)
    model = (base + error * np.tanh(_NEW))[context]
    model[taken] += leak * (reward - model[taken])
    columns = {"reward": reward, "propensity": old[context][taken], "target": new[context][taken], "action": taken[1]}
    columns |= {"q_logged": model[taken], "v_target": (new[context] * model).sum(1)}
    return Log(columns, *values(theta), policies=(old[context], new[context]))


def ratio(n: int, rng: Rng, lift: float | None = None, *, more_shown: float) -> Log:
    """Clicks per impression. The candidate's favourites get `more_shown` times the impressions, and so the clicks."""
    shown = 1 + 3 * np.where(TOP3, more_shown, 1)

    def values(theta: float) -> tuple[float, float]:
        return tuple(float(p @ (shown * (0.2 + theta * TOP3)) / (p @ shown)) for p in (MILD, UNIFORM))

    theta, action = _solve(values, 0.05, lift), rng.integers(10, size=n)
    impressions = 1 + rng.poisson(shown[action] - 1)
    columns = {"reward": rng.binomial(impressions, (0.2 + theta * TOP3)[action]) * 1.0, "impressions": impressions}
    columns |= {"propensity": UNIFORM[action], "target": MILD[action], "action": action}
    settings = {"rewards": {"reward": {"per": "impressions"}}}
    return Log(columns, *values(theta), None, 0.1, settings, (UNIFORM, MILD))


def sticky_rare_cost(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Users keep their arm, a few are heavy, and one in thirty complains on half of their rows."""

    def values(theta: float) -> tuple[float, float]:
        return (1 + 0.6 * theta) / 60, (1 + 0.3 * theta) / 60

    theta, users = _solve(values, -0.5, lift and -lift), n // 5
    traffic = np.arange(1.0, users + 1) ** -0.6
    user, arm = rng.choice(users, n, p=traffic / traffic.sum()), rng.integers(10, size=users)
    complains = _bernoulli((1 + theta * TOP3[arm]) / 30, rng)
    action = arm[user]
    columns = {"reward": _bernoulli(complains[user] / 2, rng), "propensity": UNIFORM[action], "target": MILD[action]}
    columns |= {"action": action, "user": user}
    return Log(columns, *values(theta), floor=0.1, settings={"goal": "minimize"}, policies=(UNIFORM, MILD))


def _latency(mean: Floats, rng: Rng) -> Floats:
    """About 100 ms, and whatever the mean has beyond that comes from time-outs of 10 s."""
    timed_out = _bernoulli((mean - 100) / 9900, rng)
    return np.where(timed_out, 10_000, rng.gamma(10, 10, mean.size))


def time_outs(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Only some twenty time-outs tell the policies apart."""
    extra = 20 * 9900 / n
    log = bandit(n, rng, lift and -lift, base=100 + extra, knob=TOP3, theta=-extra / 2, draw=_latency, bounds=(0, 1e4))
    return replace(log, settings={"goal": "minimize"})


def nearly_unsupported(n: int, rng: Rng, lift: float | None = None) -> Log:
    """Production gives 1 in a million to an action that pays nothing, and the candidate gives it 2%."""
    logger, candidate = np.r_[1e-6, np.full(9, (1 - 1e-6) / 9)], np.r_[0.02, 0.98 * MILD[1:] / MILD[1:].sum()]
    return bandit(n, rng, lift, logger=logger, candidate=candidate, base=0.7 * (logger > 1e-3), knob=TOP3, theta=0.2)


LATER: dict[str, Scenario] = {
    "digits": digits,
    "true_model": with_model,
    "wrong_model": partial(with_model, error=0.3),
    "leaky_model": partial(with_model, leak=0.5),
    "memorising_model": partial(with_model, leak=1),
    "ratio": partial(ratio, more_shown=1),
    "ratio_moving_denominator": partial(ratio, more_shown=2),
    "sticky_rare_cost": sticky_rare_cost,
    "time_outs": time_outs,
    "nearly_unsupported": nearly_unsupported,
}
