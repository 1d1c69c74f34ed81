import json
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

from hypothesis import given, settings
from hypothesis import strategies as st

from ope.errors import Check
from ope.gate.checks import within_bounds
from ope.tasks.validation.judge import ProfileJudge

CHECKS = st.builds(
    lambda name, observed, bounds: Check(check=name, observed=observed, low=bounds[0], high=bounds[1], message=""),
    st.sampled_from(["a", "<b>"]),
    st.sampled_from([0, 1, 1e-9, 1.0000001e-9, -1.5, 10**12, nan, inf, -inf]),
    st.sampled_from([(None, 0), (1, None), (None, 1e-9), (0, 1)]),
)


@settings(max_examples=15)
@given(st.lists(CHECKS, min_size=1, max_size=12))
def test_great_expectations_agrees_with_the_plain_judge(checks):
    judge = ProfileJudge()
    assert judge(checks) == within_bounds(checks)
    assert json.loads(json.dumps(judge.results, allow_nan=False))[0]["success"] == all(within_bounds(checks))


def test_candidates_share_an_expectation():
    judge = ProfileJudge()
    passed = judge([Check(check="range", candidate=str(n), observed=n == 7, message="") for n in range(50)])
    assert (passed.index(False), passed.count(False), len(judge.results[0]["results"])) == (7, 1, 1)


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: ProfileJudge()([Check(check="a", observed=n % 2, message="")]), range(12))
    assert list(answers) == [[True], [False]] * 6
