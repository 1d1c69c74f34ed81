import json
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import great_expectations as gx
import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from ope.errors import Check
from ope.expectations.suite import exported, judge, names_of, validate
from ope.gate.checks import within_bounds
from ope.tasks.validation.window import validate_window
from tests.nights import NO_USERS, Project, day, decisions

CHECKS = st.builds(
    lambda name, observed, bounds: Check(check=name, observed=observed, low=bounds[0], high=bounds[1], message=""),
    st.sampled_from(["a", "<b>", "{$c}"]),
    st.sampled_from([0, 1, 1e-9, 1.0000001e-9, -1.5, 10**12, nan, inf, -inf]),
    st.sampled_from([(None, 0), (1, None), (None, 1e-9), (0, 1)]),
)


def passes(checks):
    return [check.passed for check in judge(checks, {})[0]]


@settings(max_examples=15)
@given(st.lists(CHECKS, min_size=1, max_size=12))
def test_great_expectations_agrees_with_the_plain_judge(checks):
    judged, outcome = judge(checks, {})
    assert [check.passed for check in judged] == within_bounds(checks)
    assert json.loads(json.dumps(outcome, allow_nan=False))["success"] == all(within_bounds(checks))


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: passes([Check(check="a", observed=n % 2, message="")]), range(12))
    assert list(answers) == [[True], [False]] * 6


def test_results_have_readable_names_and_the_counts_of_the_logs(tmp_path):
    project = Project(tmp_path, NO_USERS).log(0)
    good = pl.when(pl.int_range(pl.len()) < 30).then(2.0).otherwise("good")
    project.write(f"logs/date={day(1)}/0.parquet", decisions(1).with_columns(good=good))
    (outcome,) = validate_window(project.window(1)).expectations
    results = {each["expectation_config"]["kwargs"]["column"]: each for each in outcome["results"]}
    ((name, broken),) = [(name, each["result"]) for name, each in results.items() if not each["success"]]
    assert name.startswith("good: ") and "of good" in name
    assert (broken["element_count"], broken["unexpected_count"], broken["unexpected_percent"]) == (4000, 30, 0.75)
    assert {each["result"].get("element_count", 4000) for each in results.values()} == {4000}
    assert not any(each["result"].get("missing_count") for each in results.values())


def test_the_exported_suite_runs_in_great_expectations_alone():
    checks = [Check(check="range", column="click", observed=n, message="") for n in (0, 3)]
    document = json.loads(json.dumps(exported(checks), allow_nan=False))
    outcome = validate(
        pd.DataFrame([[0, 3]], columns=names_of(checks)), lambda: gx.ExpectationSuite(**document), "BASIC"
    )
    passed = {each["expectation_config"]["kwargs"]["column"]: each["success"] for each in outcome["results"]}
    assert passed == {"logs: range of click": True, "logs: range of click #2": False}
