"""The probabilities of policies that fill a slate from the top, and never show an item twice.

Each slot follows a softmax of the remaining items' scores, which is the Plackett-Luce model (Plackett, 1975). At
temperature 0 it takes the best of them, with ties split. With probability epsilon it takes any of them instead.
A score of minus infinity means that the item is not available. A position for which no item remains has zeros.
"""

from functools import partial

import numpy as np

from ope._base import Floats, Ints
from ope.data.compiled import compiled, read_only
from ope.data.exponential import exp
from ope.data.groups import Codes
from ope.tasks.candidates.distribution import Scores

_FADED = 1e-100  # odds that sum to less are worked out again from the best remaining score
_WIDEST_GAP = 40.0  # between neighbouring log odds; a wider one changes a probability by under 1e-17
_NODES = 32  # of the quadrature, taken at a time


def conditional(
    scores: Scores, source: Ints, position: Ints, spent: Codes, temperature: float, epsilon: float
) -> Floats:
    """Each item's probability given the items shown above it, for one slot after another.

    Slot i draws from row `source[i]` of the scores. Down a slate that may be one row or several. `spent` is the
    position at which each score's item is shown, or else a larger number.
    """
    lists = read_only(scores.values), scores.odds(temperature), scores.sets.starts, spent
    return _conditional(*lists, source, position, temperature, epsilon)


@partial(compiled, reorder=True)
def _conditional(
    scores: Floats,
    odds: Floats,
    starts: Ints,
    spent: Codes,
    source: Ints,
    position: Ints,
    temperature: float,
    epsilon: float,
) -> Floats:
    cells = 0
    for own in source:
        cells += starts[own + 1] - starts[own]
    shares, cell = np.empty(cells), np.uint64(0)
    for slot in range(len(source)):
        first, here = np.uint64(starts[source[slot]]), position[slot]
        items, total = np.uint64(starts[source[slot] + 1]) - first, 0.0
        for item in range(items):
            total += odds[first + item] * (spent[first + item] >= here)
        if total < _FADED:
            best, total = -np.inf, 0.0
            for item in range(first, first + items):
                best = max(best, scores[item] if spent[item] >= here else -np.inf)
            for item in range(first, first + items):
                score = scores[item] if spent[item] >= here else -np.inf
                odds[item] = (best > -np.inf) * 1.0 if score == best else np.exp((score - best) / temperature)
                total += odds[item]
        scale = (1 - epsilon) / total if total else 0.0
        for item in range(items):
            shares[cell + item] = odds[first + item] * (spent[first + item] >= here) * scale
        if epsilon:
            left = 0
            for item in range(first, first + items):
                left += spent[item] >= here and scores[item] > -np.inf
            for item in range(items):
                if spent[first + item] >= here and scores[first + item] > -np.inf:
                    shares[cell + item] += epsilon / left
        cell += items
    return shares


def marginal(scores: Floats, positions: int, temperature: float, epsilon: float) -> Floats:
    """[slate, position, item]: the probability, whatever is shown elsewhere. `scores` is [slate, item]."""
    assert not (temperature and epsilon), "such a mixture has no marginals short of listing the slates"
    order = np.argsort(-scores, axis=1)
    if temperature:
        return _plackett_luce(scores, order, positions, temperature)
    return _epsilon_greedy(scores, order, positions, epsilon)


@compiled
def _epsilon_greedy(scores: Floats, order: Ints, positions: int, epsilon: float) -> Floats:
    """Exact. Splitting ties at each slot is the same as ordering them at random first, so tied ranks are averaged."""
    shares, by_rank = np.zeros((len(scores), positions, scores.shape[1])), np.zeros((positions, 0))
    for slate in range(len(scores)):
        own, ranked, first = scores[slate], order[slate], 0
        available = int(np.count_nonzero(own > -np.inf))
        if available != by_rank.shape[1]:
            by_rank = _by_rank(available, positions, epsilon)
        for end in range(1, available + 1):
            if end == available or own[ranked[end]] != own[ranked[first]]:
                for position in range(positions):
                    share = by_rank[position, first:end].mean()
                    for rank in range(first, end):
                        shares[slate, position, ranked[rank]] = share
                first = end
    return shares


@compiled
def _by_rank(items: int, positions: int, epsilon: float) -> Floats:
    """[position, rank]. A slot takes the item, or a better one, which moves it up a rank among the rest, or a worse."""
    shares, below = np.zeros((positions, items)), np.zeros((positions, 0))
    for left in range(max(items - positions, 0) + 1, items + 1):  # It runs from the last slot up to the first.
        shares = np.zeros((positions, left))
        for rank in range(left):
            shares[0, rank] = epsilon / left + (1 - epsilon) * (rank == 0)
            if below.shape[1] and rank > 0:
                shares[1:, rank] += (1 - epsilon + epsilon * rank / left) * below[:-1, rank - 1]
            if below.shape[1] and rank < left - 1:
                shares[1:, rank] += epsilon * (left - 1 - rank) / left * below[:-1, rank]
        below = shares
    return shares


@np.errstate(invalid="ignore", over="ignore")
def _plackett_luce(scores: Floats, order: Ints, positions: int, temperature: float) -> Floats:
    """By quadrature, to about six significant digits.

    The draw is a race in which item i arrives after an exponential time of rate w_i, its odds (Yellott, 1977). So

        P(i is at position k) = integral of w_i exp(-w_i t) P(exactly k of the others have arrived by t) dt.

    With log t = v - exp(-v - 1) the integrand dies doubly exponentially at both ends, and the trapezoid rule in v
    converges geometrically (Takahasi and Mori, 1974). Later positions are sharper, and need a finer step.
    """
    ranked = np.take_along_axis(scores, order, axis=1)
    gaps = np.nan_to_num(-np.diff(ranked, prepend=ranked[:, :1]) / temperature).clip(max=_WIDEST_GAP)
    log_odds = np.where(ranked > -np.inf, -gaps.cumsum(axis=1), -np.inf)
    from_here = np.logaddexp.accumulate(log_odds[:, ::-1], axis=1)[:, ::-1]
    # Until the slate is full, items arrive at least at the slowest rate. Little is left after 24 + 2k such waits.
    slowest = np.where(ranked > -np.inf, from_here, 0)[:, :positions].min(axis=1)
    total = from_here[:, 0].clip(min=0)
    ends = np.log(24 + 2 * positions) + total - slowest
    step = 1 / (1.6 + 0.6 * np.sqrt(positions))
    runs = 1 + int((ends.max() + 5) / step / _NODES)
    nodes = (step * np.arange(runs * _NODES) - 3.9).reshape(runs, _NODES)
    log_times, widths = nodes - np.exp(-nodes - 1), step * (1 + np.exp(-nodes - 1))
    return _integrate(log_odds - total[:, None], order, positions, log_times, widths, ends)


@partial(compiled, reorder=True)
def _integrate(
    log_odds: Floats, order: Ints, positions: int, log_times: Floats, widths: Floats, ends: Floats
) -> Floats:
    """Sum over the nodes, a run of them at a time, until each slate's end. `log_odds` is [slate, rank].

    `before[rank, k]` is the probability that k - 1 of the better items have arrived, and `after[k]` that k - 1 of the
    worse have: two Poisson-binomial recursions, which only add and multiply, and so lose no precision.
    """
    (slates, items), nodes = log_odds.shape, log_times.shape[1]
    shares, times = np.zeros((slates, positions, items)), np.exp(log_times - log_times[:, :1])
    waits, came, density = np.empty((items, nodes)), np.empty((items, nodes)), np.empty((items, nodes))
    before, after = np.zeros((items + 1, positions + 1, nodes)), np.zeros((positions + 1, nodes))
    before[0, 1], exactly = 1, np.zeros(nodes)
    for slate in range(slates):
        for run in range(np.count_nonzero(log_times[:, 0] < ends[slate])):
            for rank in range(items):
                rate = np.exp(min(log_odds[slate, rank] + log_times[run, 0], 6.0))
                for t in range(nodes):
                    hazard = min(rate * times[run, t], 400.0)
                    waits[rank, t] = waiting = exp(-hazard)
                    # The series keeps the digits that the subtraction would lose.
                    came[rank, t] = 1 - waiting if hazard > 1e-5 else hazard * (1 - hazard / 2)
                    density[rank, t] = widths[run, t] * hazard * waiting
                for k in range(positions):
                    for t in range(nodes):
                        stays, joins = before[rank, k + 1, t] * waits[rank, t], before[rank, k, t] * came[rank, t]
                        before[rank + 1, k + 1, t] = stays + joins
            for k in range(positions + 1):
                for t in range(nodes):
                    after[k, t] = k == 1
            for rank in range(items - 1, -1, -1):
                for k in range(positions, 0, -1):
                    for better in range(1, min(k, rank + 1) + 1):
                        for t in range(nodes):
                            exactly[t] += before[rank, better, t] * after[k + 1 - better, t]
                    share = 0.0
                    for t in range(nodes):
                        share += exactly[t] * density[rank, t]
                        exactly[t] = 0
                    shares[slate, k - 1, order[slate, rank]] += share
                    for t in range(nodes):
                        after[k, t] = after[k, t] * waits[rank, t] + after[k - 1, t] * came[rank, t]
    return shares
