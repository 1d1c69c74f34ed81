"""Ranking policies' probabilities, against a listing of every slate."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.distribution import Scores
from ope.tasks.slates import draws


def marginal(scores, positions, temperature, epsilon):
    """[slate, position, item]"""
    ones = np.ones(len(scores))
    return draws.marginals(scores, positions, temperature * ones, epsilon * ones).transpose(0, 2, 1)


def conditional(scores, shown, temperature, epsilon):
    """[slate, position, item], from scores that are [slate, 1, item] or [slate, position, item]."""
    (slates, lists, items), positions = scores.shape, shown.shape[1]
    spent = np.full((slates, items), positions, np.int32)
    np.put_along_axis(spent, shown, np.arange(positions)[None], axis=1)
    slots, given = (
        np.arange(slates * positions),
        Scores(ActionSets.numbered(np.full(slates * lists, items)), scores.ravel()),
    )
    laid = given, slots * lists // positions, slots % positions, spent.repeat(lists, axis=0).ravel()
    ones = np.ones(slates * lists)
    return draws.conditional(*laid, temperature * ones, epsilon * ones).reshape(slates, positions, items)


def slot(scores, above, temperature, epsilon):
    left = np.array([-np.inf if item in above else score for item, score in enumerate(scores)])
    if left.max() == -np.inf:
        return np.zeros(len(scores))
    odds = np.exp((left - left.max()) / temperature) if temperature else left == left.max()
    return (1 - epsilon) * odds / odds.sum() + epsilon * (left > -np.inf) / (left > -np.inf).sum()


def listed(scores, positions, temperature, epsilon):
    shares = np.zeros((positions, len(scores)))
    for position in range(positions):
        for above in permutations(range(len(scores)), position):
            chance = np.prod([slot(scores, above[:k], temperature, epsilon)[above[k]] for k in range(position)])
            shares[position] += chance * slot(scores, above, temperature, epsilon)
    return shares


def some_scores(spread):
    """With ties, an item that is not available, and a slate that runs out of items."""
    scores = np.random.default_rng(0).normal(size=(5, 5)) * spread
    scores[1], scores[2, 3], scores[3, :3], scores[4] = scores[1].round(), -np.inf, -np.inf, -np.inf
    return scores


def test_hand_arithmetic():
    scores = np.log([[1.0, 2, 3]])
    assert conditional(scores[:, None], np.array([[2, 0]]), 1.0, 0.0)[0] == pytest.approx(
        np.array([[1 / 6, 2 / 6, 3 / 6], [1 / 3, 2 / 3, 0]])
    )
    assert marginal(scores, 2, 1.0, 0.0)[0, 1] == pytest.approx([1 / 4, 2 / 5, 7 / 20])


@pytest.mark.parametrize("spread", [0, 1, 5, 2000])
@pytest.mark.parametrize(("temperature", "epsilon"), [(1.0, 0.0), (0.3, 0.0), (0.0, 0.0), (0.0, 0.2), (0.0, 1.0)])
def test_marginals_match_the_listing(spread, temperature, epsilon):
    scores = some_scores(spread)
    expected = np.array([listed(row, 4, temperature, epsilon) for row in scores])
    assert marginal(scores, 4, temperature, epsilon) == pytest.approx(expected, rel=1e-6, abs=1e-15)


@pytest.mark.parametrize("spread", [0, 1, 2000])
@pytest.mark.parametrize(("temperature", "epsilon"), [(0.5, 0.0), (0.5, 0.1), (0.0, 0.0), (0.0, 0.2)])
@pytest.mark.parametrize("by_position", [False, True])
def test_conditionals_leave_out_the_items_above(spread, temperature, epsilon, by_position):
    rng = np.random.default_rng(1)
    scores = some_scores(spread)[:, None] + (rng.normal(size=(5, 4, 5)) if by_position else 0)
    shown = np.array([rng.permutation(5)[:4] for _ in scores])
    expected = [
        [slot(own[k % len(own)], slate[:k], temperature, epsilon) for k in range(4)]
        for own, slate in zip(scores, shown, strict=True)
    ]
    assert conditional(scores, shown, temperature, epsilon) == pytest.approx(np.array(expected))


def test_ten_of_a_hundred_items():
    rng = np.random.default_rng(2)
    scores = np.vstack([np.zeros(100), 2 * rng.normal(size=100)])
    shares = marginal(scores, 10, 1.0, 0.0)
    assert shares[0] == pytest.approx(np.full((10, 100), 0.01), rel=1e-6)
    assert shares.sum(axis=2) == pytest.approx(np.ones((2, 10)), rel=1e-6)
    drawn = np.argsort(-(scores[1] + rng.gumbel(size=(40_000, 100))))[:, :10]
    assert shares[1] == pytest.approx(np.array([np.bincount(at, minlength=100) for at in drawn.T]) / 40_000, abs=0.01)


def test_an_infinite_score_pins_an_item_to_the_top():
    expected = [[0, 1, 0], [0.5, 0, 0.5]]
    scores = np.array([[0, np.inf, 0]])
    assert marginal(scores, 2, 1.0, 0.0)[0] == pytest.approx(np.array(expected), abs=1e-7)
    assert conditional(scores[:, None], np.array([[1, 0]]), 1.0, 0.0)[0].tolist() == expected


def by_size(odds, sizes, positions):
    """[group, position]: one item's exact marginals where items come in groups of equal odds, by counting them."""
    shares, chances = np.zeros((len(odds), positions)), {tuple(sizes): 1.0}
    for position in range(positions):
        following = Counter()
        for left, chance in chances.items():
            taken = chance * odds * left / (odds @ left)
            shares[:, position] += taken / sizes
            following.update({tuple(left - np.eye(len(odds))[g]): taken[g] for g in np.flatnonzero(taken)})
        chances = following
    return shares


@pytest.mark.parametrize("positions", [1, 4, 10, 20])
@pytest.mark.parametrize(
    ("odds", "sizes"),
    [
        ([30, 4, 1], [3, 40, 197]),
        ([1, 0.9, 1e-3], [15, 35, 190]),
        ([1e4, 30, 1], [8, 10, 222]),
        ([3, 2, 1], [9, 9, 40]),
    ],
)
def test_long_offers_are_within_the_stated_error(positions, odds, sizes):
    exact = by_size(np.array(odds), np.array(sizes), positions).repeat(sizes, axis=0)
    scores, examination, one = np.log(odds).repeat(sizes)[None], 1 / np.arange(1, positions + 1), np.ones(1)
    assert draws.exposures(scores, examination, one, 0 * one)[0] == pytest.approx(exact @ examination, rel=2e-4)
    assert draws.marginals(scores, positions, one, 0 * one)[0] == pytest.approx(exact, abs=3e-5)
    wanted = np.arange(sum(sizes)) % 7 == 0
    assert draws.placements(scores, positions, wanted[None], one, 0 * one) == pytest.approx(exact[wanted], abs=3e-5)
