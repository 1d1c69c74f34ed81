"""A quick slice of the combinations. `make combinations` runs thousands."""

import pytest

from tests.combinations import oracle
from tests.combinations.policies import FORMS
from tests.combinations.properties import faults, nights_equal_a_fresh_evaluation, same_rows_give_the_same_result
from tests.combinations.study import FEATURES, KINDS, WEIGHTINGS, Study

EVERYTHING = {*KINDS, *WEIGHTINGS, *FEATURES, *FORMS}
SEEDS_THAT_FAILED = [
    64,  # Rounding chose how episodes were read.
    522,  # Another candidate did.
    1050,  # A repeat's items were spelled 7 in one file and 7.0 in another.
    1199,  # The commas in a headerless file's lists were taken for its separator.
    1277,  # A day with next to no weight had a lift of -10^14.
    1295,  # Some rows lacked a spare column that the test of dependence read.
    1373,  # A copy of the incumbent took its skewness from rounding.
    5423,  # A column started while episodes without it were running.
    5606,  # Rounding chose which caps gave a ratio its range.
    6364,  # Another candidate chose the test by which two readings of episodes were compared.
    6579,  # A repeat's items were spelled [7] in one text file and ["7"] in another.
]


def seeds_that_cover(words):
    """Each seed in turn that brings one of the words for the first time."""
    seeds, missing = [], set(words)
    for seed in range(2000):
        if new := missing & Study(seed).words():
            seeds.append(seed)
            missing -= new
        if not missing:
            return seeds
    raise AssertionError(f"No seed draws {missing}.")


@pytest.mark.parametrize("seed", sorted({*seeds_that_cover(EVERYTHING), *SEEDS_THAT_FAILED}))
def test_the_same_rows_give_the_oracles_figures_however_they_are_stored(seed):
    assert not faults(Study(seed), same_rows_give_the_same_result), Study(seed)


@pytest.mark.parametrize("seed", seeds_that_cover({*KINDS, "events", "canary", "repeated_rows"}))
def test_nights_equal_a_fresh_evaluation(seed):
    assert not faults(Study(seed), nights_equal_a_fresh_evaluation), Study(seed)


def test_one_unit_too_few_is_noticed(monkeypatch):
    evaluated = oracle.evaluated
    monkeypatch.setattr(oracle, "evaluated", lambda *arguments: evaluated(*arguments)[1:])
    assert "against the oracle: rows is" in faults(Study(0), same_rows_give_the_same_result)[0]
