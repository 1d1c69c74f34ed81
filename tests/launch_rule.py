"""The launch rule for independent single decisions, in plain NumPy. docs/reference/statistics.md explains each line.

It shares no code with the product, which must match it. Rewards are to be maximised: for a cost, negate them and their
range. A side is 1 for the lower bound on the lift, and -1 for the upper.
"""

import numpy as np
from scipy import stats


def reach(se, skewness, g, n, t):
    """How far a bound lies from its mean, at level t, if one missed unit could cost g."""
    z = stats.t.isf(t, n - 1)
    z += (min(g / se, 1) if skewness is None else max(-skewness, 0)) * (2 * z**2 + 1) / 6
    return np.cbrt((z * se) ** 3 + (np.log(1 / t) * g) ** 3)


def falls_short(weight, target, level, quantile, heaviest=1):
    """Whether the mean weight is below the target by more than chance, and a few missed units, explain."""
    return weight.mean() + quantile(level) * stats.sem(weight) + np.log(1 / level) * heaviest / len(weight) < target


def bound(side, r, w, reward_range, t, policies=None, floor=None):
    """r and w are the rows' rewards and weights. `policies` is production and the candidate, each as [row, action]."""
    n, b, (worst, best) = len(r), r.mean(), reward_range
    extreme, seen = {1: worst, -1: best}, {1: r.min(), -1: r.max()}

    def lost(cap):
        return np.maximum(policies[1] - cap * policies[0], 0).sum(axis=1) if policies else np.zeros(n)

    def g(anchor, favoured):
        """The most that one missed unit could cost: one that is avoided, a user, or one that is favoured."""
        shortfall, bad = np.maximum(1 - w, 0), worst if side == 1 else seen[side]
        avoided = np.mean(shortfall**2) / shortfall.mean() * max(side * (seen[-side] - anchor), 0)
        user = shortfall.mean() * min(2 * r.std(), best - worst)
        return max(avoided, user, favoured * max(side * (anchor - bad), 0)) / n

    # Which support the logs bear out, and what lost probability earns.
    caps = [2.0**k for k in range(1, 15) if k == 1 or 2.0 ** (k - 1) < w.max()] if policies else [np.inf]
    whole = np.minimum(w, caps[-1]) + lost(caps[-1])
    is_known = (policies or floor) and not falls_short(whole, 1, 0.001 if policies else 0.01, stats.norm.isf)
    if policies:
        is_missing = (policies[1] * (policies[0] == 0)).sum(axis=1).mean() > 0.001
    else:
        is_missing = not is_known and falls_short(w, 0.999, 0.0001, stats.t(n - 1).isf, 1 / floor - 1 if floor else 1)
    price = worst if side == 1 else min(worst + 5 * (b - worst), best if is_missing else seen[side])

    def known(cap):
        capped = np.minimum(w, cap)
        term = side * ((capped - 1) * (r - b) - lost(cap) * (b - price))
        se, typical = stats.sem(term), (stats.sem(capped) ** 2 * n + (capped.mean() - 1) ** 2) / abs(capped - 1).mean()
        if policies:  # Heavy rows that drew no rare event, or were not drawn, show too little variance.
            short = max(1 - np.mean(capped + lost(cap)), 0)
            se = max(se, r.std() * np.sqrt(stats.sem(capped) ** 2 + short * min(cap, w.max()) / n))
        favoured = typical if policies else max(typical, 1 / floor - 1)
        return term.mean(), reach(se, stats.skew(term) / np.sqrt(n), g(b, favoured), n, t)

    def unknown(cap, x, favoured):
        term = side * (np.minimum(w, cap) - 1) * (r - x)
        return term.mean(), reach(stats.sem(term), None, g(x, favoured), n, t)

    if is_known and (policies or known(np.inf)[1] <= unknown(np.inf, price, w.max() - 1)[1]):
        by_cap = [np.subtract(*known(cap)) for cap in caps]
    else:  # It must hold at x = b too, which cancels a uniform error in the propensities.
        by_cap = [
            min(np.subtract(*unknown(cap, price, w.max() - 1)), np.subtract(*unknown(cap, b, 0)))
            for cap in [*2.0 ** np.arange(15), np.inf]
        ]
    # A lower cap is sound only if what it clips earns the extreme reward.
    tested = max(by_cap) if price == extreme[side] else by_cap[-1]
    at_the_extreme = side * (extreme[side] - b) - reach(stats.sem(r), None, (best - worst) / n, n, t)
    return side * max(tested, at_the_extreme)


def verdict(r, w, reward_range, t=0.05, margin=0, min_ess=100, **support):
    lower, upper = (bound(side, r, w, reward_range, t, **support) for side in (1, -1))
    if upper < -margin:
        return "reject"
    return "launch" if lower > -margin and w.sum() ** 2 / (w**2).sum() >= min_ess else "hold"
