"""The estimator of sampled probabilities, against sums over every outcome of a tiny world."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from ope.tasks.candidates.pool import Positions, frequencies, paired
from ope.tasks.candidates.sampler import Draws

NAMES = pl.Series(["a", "b", "c", "d"])
APPEAL, SHARES = np.array([0.5, 0.3, 0.1, 0.8]), np.array([0.75, 0.25])
# For each value of the random numbers: its chance, production's slate, and the candidate's.
CHANCES = np.array([0.6, 0.3, 0.1])
OLD, NEW = np.array([[0, 1], [1, 0], [0, 2]]), np.array([[0, 1], [1, 3], [1, 0]])


def draws(slates):
    """From [decision, draw, position]."""
    return Draws(slates.transpose(0, 2, 1).reshape(-1, slates.shape[1]).astype(np.int32), NAMES)


def every_outcome(pool_size, pairs, new):
    """A decision for each way in which the pool and the pairs can fall. The pool's first member is the logged slate."""
    luck = np.array(list(product(range(3), repeat=pool_size + pairs)))
    in_pool, in_pairs, known = luck[:, :pool_size], luck[:, pool_size:], np.ones(len(luck), bool)
    positions = Positions(2 * np.arange(len(luck) + 1), np.tile(SHARES, len(luck)))
    pool = frequencies(draws(OLD[in_pool]), positions, known)
    estimate = paired(pool, draws(OLD[in_pairs]), draws(new[in_pairs]), positions, known)
    return CHANCES[luck].prod(axis=1), OLD[in_pool[:, 0]], pool, estimate


def table(distribution):
    return distribution.table(NAMES)[:, :-1]


def exposure(slates):
    return np.bincount(slates.ravel(), np.outer(CHANCES, SHARES).ravel(), len(NAMES))


@pytest.mark.parametrize(("pool_size", "pairs"), [(2, 2), (3, 3), (3, 4)])
def test_weighted_rewards_and_what_lies_outside_the_pool_add_up_to_the_candidates_value(pool_size, pairs):
    chance, logged, pool, estimate = every_outcome(pool_size, pairs, NEW)
    p, q = table(pool), table(estimate.distribution)
    weights = np.take_along_axis(q, logged, 1) / np.take_along_axis(p, logged, 1)
    weighted, outside = (weights * APPEAL[logged]) @ SHARES, (q * (p == 0)) @ APPEAL
    excess = chance @ (weighted + outside) - exposure(NEW) @ APPEAL
    forgone = chance @ estimate.forgone
    assert forgone > 0
    assert chance @ (weights @ SHARES + (q * (p == 0)).sum(axis=1)) - forgone == pytest.approx(1, abs=1e-12)
    assert forgone * APPEAL.min() - 1e-12 <= excess <= forgone * APPEAL.max() + 1e-12
    assert (chance @ q >= exposure(NEW) - 1e-12).all()  # so the total above pins each item to within `forgone`


def test_a_copy_gets_the_pools_own_probabilities_to_the_last_bit():
    _, _, pool, estimate = every_outcome(3, 4, OLD)
    assert (table(estimate.distribution) == table(pool)).all()
    assert not estimate.forgone.any()


def test_frequencies_by_hand():
    slates = draws(np.array([[[0, 1], [1, 0], [0, 2], [0, 1]]]))
    by_slate = frequencies(slates, Positions(np.array([0, 2]), SHARES), np.ones(1, bool))
    assert table(by_slate).tolist() == [[(3 * 0.75 + 0.25) / 4, (2 * 0.25 + 0.75) / 4, 0.25 / 4, 0]]
    by_position = frequencies(slates, Positions.alone(2), np.ones(2, bool))
    assert table(by_position).tolist() == [[0.75, 0.25, 0, 0], [0.25, 0.5, 0.25, 0]]
