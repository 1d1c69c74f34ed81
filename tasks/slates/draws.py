"""The probabilities of policies that fill a slate from the top, and never show an item twice.

Each position follows a softmax of the remaining items' scores, which is the Plackett-Luce model (Plackett, 1975). At
temperature 0 it takes the best of them, with ties split. With probability epsilon it takes any of them instead.
A score of minus infinity means that the item is not available. A position for which no item remains has zeros.

Temperatures and epsilons have a number for each row of the scores. Only `conditional` takes both above 0 at once.
"""

from functools import partial

import numpy as np

from ope._base import Flags, Floats, Ints
from ope.data.compiled import compiled, read_only
from ope.data.groups import Codes
from ope.tasks.candidates.distribution import Scores
from ope.tasks.slates.race import add_plackett_luce

_FADED = 1e-100  # odds that sum to less are worked out again from the best remaining score


def conditional(
    scores: Scores, request: Ints, position: Ints, spent: Codes, temperatures: Floats, epsilons: Floats
) -> Floats:
    """Each item's probability given the items shown above it, for one slot after another.

    Slot i draws from row `request[i]` of the scores. Down a slate that may be one row or several. `spent` is the
    position at which each score's item is shown, or else a larger number.
    """
    lists = read_only(scores.values), scores.odds(temperatures), scores.sets.starts, spent
    return _conditional(*lists, read_only(request), position, temperatures, epsilons)


@partial(compiled, reorder=True)
def _conditional(
    scores: Floats,
    odds: Floats,
    starts: Ints,
    spent: Codes,
    request: Ints,
    position: Ints,
    temperatures: Floats,
    epsilons: Floats,
) -> Floats:
    cells = 0
    for own in request:
        cells += starts[own + 1] - starts[own]
    shares, cell = np.empty(cells), np.uint64(0)
    for slot in range(len(request)):
        first, here = np.uint64(starts[request[slot]]), position[slot]
        items, total = np.uint64(starts[request[slot] + 1]) - first, 0.0
        temperature, epsilon = temperatures[request[slot]], epsilons[request[slot]]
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


def exposures(scores: Floats, examination: Floats, temperatures: Floats, epsilons: Floats) -> Floats:
    """[slate, item]: the examination of the position that the item gets, on average. `scores` is [slate, item]."""
    seen = _examined(scores, examination, 1, np.ones(scores.shape, bool), temperatures, epsilons).reshape(scores.shape)
    filled = np.count_nonzero(scores > -np.inf, axis=1).clip(max=len(examination))
    return _summing_to(seen, np.r_[0, examination.cumsum()][filled, None])


def marginals(scores: Floats, positions: int, temperatures: Floats, epsilons: Floats) -> Floats:
    """[slate, item, position]: the probability that the item is shown there, whatever is shown elsewhere."""
    shares = placements(scores, positions, np.ones(scores.shape, bool), temperatures, epsilons)
    is_filled = np.arange(positions) < np.count_nonzero(scores > -np.inf, axis=1)[:, None, None]
    return _summing_to(shares.reshape(*scores.shape, positions), is_filled * 1.0)


def placements(scores: Floats, positions: int, wanted: Flags, temperatures: Floats, epsilons: Floats) -> Floats:
    """[wanted item, position]: the marginals of a few items, which take far less time than those of all."""
    only_the_last = np.eye(positions)[-1]
    return _examined(scores, only_the_last, positions, wanted, temperatures, epsilons)[:, ::-1]


def _summing_to(shares: Floats, totals: Floats) -> Floats:
    """Over the items. This takes out the part of the quadrature's error that they have in common."""
    sums = shares.sum(axis=1, keepdims=True)
    return np.asarray(shares * np.divide(totals, sums, out=np.zeros_like(sums), where=sums > 0))


def _examined(
    scores: Floats, examination: Floats, shifts: int, wanted: Flags, temperatures: Floats, epsilons: Floats
) -> Floats:
    """[wanted item, shift]: the mean of examination[the item's position + shift], which is 0 past the slate's end."""
    ranked, line = _by_score(scores, np.argsort(-scores, axis=1), wanted)
    seen = np.zeros((np.count_nonzero(wanted), shifts))
    if temperatures.any():
        add_plackett_luce(ranked, temperatures, examination, line, seen)
    if not temperatures.all():
        greedy = temperatures == 0
        _add_epsilon_greedy(ranked[greedy], epsilons[greedy], examination, line[greedy], seen)
    return seen


@compiled
def _by_score(scores: Floats, order: Ints, wanted: Flags) -> tuple[Floats, Ints]:
    """[slate, rank]: the scores, best first; and each item's number among the wanted ones, or -1."""
    ranked, line = np.empty(scores.shape), np.empty(scores.shape, np.intp)
    numbers, count = np.empty(scores.shape[1], np.intp), 0
    for slate in range(len(scores)):
        for item in range(len(numbers)):
            numbers[item] = count if wanted[slate, item] else -1
            count += wanted[slate, item]
        for rank in range(len(numbers)):
            ranked[slate, rank], line[slate, rank] = scores[slate, order[slate, rank]], numbers[order[slate, rank]]
    return ranked, line


@compiled
def _add_epsilon_greedy(ranked: Floats, epsilons: Floats, examination: Floats, line: Ints, seen: Floats) -> None:
    """Exact. Splitting ties at each slot is the same as ordering them at random first, so tied ranks are averaged."""
    shifts = seen.shape[1]
    by_rank, epsilon = np.zeros((shifts, 0)), -1.0
    for slate in range(len(ranked)):
        available, first = int(np.count_nonzero(ranked[slate] > -np.inf)), 0
        if available != by_rank.shape[1] or epsilons[slate] != epsilon:
            epsilon = epsilons[slate]
            by_rank = _by_rank(available, examination, shifts, epsilon)
        for end in range(1, available + 1):
            if end == available or ranked[slate, end] != ranked[slate, first]:
                for shift in range(shifts):
                    mean = by_rank[shift, first:end].mean()
                    for rank in range(first, end):
                        if line[slate, rank] >= 0:
                            seen[line[slate, rank], shift] = mean
                first = end


@compiled
def _by_rank(items: int, examination: Floats, shifts: int, epsilon: float) -> Floats:
    """[shift, rank]. At each slot an item that is still waiting is taken, or moves up a rank, or keeps its rank."""
    seen = np.zeros((shifts, items))
    for shift in range(shifts):
        below = np.zeros(items + 1)  # by rank among the items that are left at the next slot
        for slot in range(min(len(examination) - shift, items) - 1, -1, -1):
            left = items - slot
            for rank in range(left - 1, -1, -1):
                taken = epsilon / left + (1 - epsilon) * (rank == 0)
                stays = epsilon * (left - 1 - rank) / left
                moves_up = (1 - epsilon + epsilon * rank / left) * below[rank - 1] if rank else 0.0
                below[rank] = taken * examination[slot + shift] + stays * below[rank] + moves_up
        seen[shift] = below[:items]
    return seen
