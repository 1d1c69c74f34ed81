from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ope.inference.ab_tests import LiftInterval, judgement, lift_in_rate

ARMS = st.integers(1, 10_000).flatmap(lambda trials: st.tuples(st.integers(0, trials), st.just(trials)))


@given(ARMS)
def test_against_a_control_known_to_be_zero_the_interval_is_wilsons(arm):
    outcome, wilson = lift_in_rate(arm, (0, 10**15)), binomtest(*arm).proportion_ci(method="wilson")
    assert (outcome.lift_lower, outcome.lift_upper) == pytest.approx(wilson, abs=1e-9)


def test_both_arms_widen_the_interval():
    # Wilson gives 56/70 the interval 0.6918 to 0.8770, and 48/80 the interval 0.4905 to 0.7004.
    assert astuple(lift_in_rate((56, 70), (48, 80))) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(
    ("predicted", "observed", "ending"),
    [
        (LiftInterval(2, 1, 3), LiftInterval(2, 1, 4), "within the predicted bounds."),
        (LiftInterval(2, 1, 3), LiftInterval(4, 2, 6), "its interval reaches them."),
        (LiftInterval(2, 1, 3), LiftInterval(0, -0.5, 0.5), "whole interval is outside its bounds."),
        (LiftInterval(2, 1, 3), LiftInterval(0), "that may be noise."),
        (LiftInterval(2, -1, 3), LiftInterval(2, 1, 4), "The logs could not tell the direction."),
        (LiftInterval(2, 1, 3), LiftInterval(2, -1, 5), "The test could not tell the direction."),
        (LiftInterval(None), LiftInterval(2), "no prediction to test."),
    ],
)
def test_the_reading_claims_no_more_than_the_intervals_show(predicted, observed, ending):
    assert judgement(predicted, observed).endswith(ending)
