"""A short seeded slice of `tests.calibration.families`."""

import pytest
from scipy.stats import binom

from tests.calibration.families import accuracy, looks, rates
from tests.calibration.families_scenarios import DECIDING

TRIALS = 15
UNLUCKY = binom.ppf(0.999, TRIALS, 0.05) / TRIALS  # the most that a true rate of 5% plausibly shows


@pytest.mark.parametrize("family", [family for family, holds in DECIDING if holds])
def test_under_a_true_assumption_ties_seldom_launch_and_real_gains_do(family):
    tie = rates(family, True, 0.0, TRIALS)
    assert max(tie["launch"], tie["reject"], 1 - tie["covers"]) <= UNLUCKY
    assert rates(family, True, 0.2, 3)["launch"] > 0.5


@pytest.mark.parametrize("family", [family for family, holds in DECIDING if not holds])
def test_a_false_assumption_launches_a_tie_only_if_it_is_declared(family):
    assert rates(family, False, 0.0, 3)["launch"] > 0
    for _, outcome in looks(family, False, 0.0, 3, assume=[], max_slope=None):
        assert (outcome.verdict, outcome.reasons[0].check) == ("hold", "assumption")


@pytest.mark.parametrize(
    ("estimator", "sound", "unsound"),
    [
        ("switch_dr", "right model", "wrong model"),
        ("weighted_ips", "both loggers explore", "one logger never explores"),
        ("state_ips", "Markov state", "hidden state"),
        ("cvar", "full support", "worst action never logged"),
    ],
)
def test_reported_figures_are_right_only_under_their_assumption(estimator, sound, unsound):
    assert abs(accuracy(sound, 5)[estimator]["bias"]) < 0.02 < abs(accuracy(unsound, 2)[estimator]["bias"])
