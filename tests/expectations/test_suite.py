import json
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import great_expectations as gx
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ope.errors import Check
from ope.expectations.suite import judge
from ope.gate.checks import within_bounds
from ope.tasks.validation.window import exported_suite, validate_window
from tests.nights import NO_USERS, Project, day, decisions

CHECKS = st.builds(
    lambda name, observed, bounds: Check(check=name, observed=observed, low=bounds[0], high=bounds[1], message=""),
    st.sampled_from(["a", "<b>", "{$c}"]),
    st.sampled_from([0, 1, 1e-9, 1.0000001e-9, -1.5, 10**12, nan, inf, -inf]),
    st.sampled_from([(None, 0), (1, None), (None, 1e-9), (0, 1)]),
)


def passes(checks):
    return [check.passed for check in judge(checks, {}, {})[0]]


@settings(max_examples=15)
@given(st.lists(CHECKS, min_size=1, max_size=12))
def test_great_expectations_agrees_with_the_plain_judge(checks):
    judged, outcome = judge(checks, {}, {})
    assert [check.passed for check in judged] == within_bounds(checks)
    assert json.loads(json.dumps(outcome, allow_nan=False))["success"] == all(within_bounds(checks))


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: passes([Check(check="a", observed=n % 2, message="")]), range(12))
    assert list(answers) == [[True], [False]] * 6


def by_name(outcome):
    return {each["expectation_config"]["description"]: each for each in outcome["results"]}


def run_by_itself(document, rows):
    """Great Expectations on the rows, with none of our code."""
    asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("logs").add_dataframe_asset("rows")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": rows.to_pandas()})
    return batch.validate(gx.ExpectationSuite(**json.loads(json.dumps(document))), result_format="BASIC").to_json_dict()


@pytest.mark.parametrize(("column", "wrong"), [("id", 0), ("propensity", 0.0), ("click", 7), ("good", 2.0)])
def test_the_counts_are_those_that_the_exported_suite_gives_on_the_rows(tmp_path, column, wrong):
    row, project = pl.int_range(pl.len()), Project(tmp_path, NO_USERS).log(0)
    spoilt = pl.when(row < 30).then(wrong).when(row < 37).then(None).otherwise(column).alias(column)
    project.write(f"logs/date={day(1)}/0.parquet", decisions(1).with_columns(spoilt))
    (outcome,) = validate_window(project.window(1)).expectations
    rows = pl.read_parquet(tmp_path / "logs")
    ours, theirs = by_name(outcome), by_name(run_by_itself(exported_suite(project.config), rows))
    columns = {each["expectation_config"]["kwargs"]["column"] for each in theirs.values()}
    assert columns == {"ts", "action", "propensity", "click", "good", "bad"}
    for name, expected in theirs.items():
        del expected["result"]["partial_unexpected_list"]
        assert ours[name]["success"] == expected["success"], name
        if name.startswith("logs") or column in ("id", "good"):  # A candidate sees the rows that the logs' rules kept.
            assert ours[name]["result"] == pytest.approx(expected["result"]), name
    failed = sorted(each["result"]["unexpected_count"] for each in ours.values() if not each["success"])
    assert failed == ([] if column == "id" else [7, 30])
    assert all(bool(each["meta"]) != each["success"] for each in ours.values())  # Only a failure is described.


@pytest.mark.parametrize("tolerance", [0, 0.5])
@pytest.mark.parametrize("column", ["ts", "action", "propensity", "click", "good"])
def test_a_column_with_no_values_does_not_pass_for_want_of_rows(tmp_path, column, tolerance):
    project = Project(tmp_path, NO_USERS.replace("[rewards", f"max_bad_fraction = {tolerance}\n[rewards"))
    project.write(f"logs/date={day(0)}/0.parquet", decisions(0, 50).with_columns(pl.when(False).then(column)))
    checks = validate_window(project.window(0)).checks
    assert [check.passed for check in checks] == within_bounds(checks)
    assert any(check.column == column and check.severity == "invalid" and not check.passed for check in checks)


def test_a_rule_that_compares_rows_counts_them_too(tmp_path):
    project = Project(tmp_path, NO_USERS.replace("[rewards", 'episode = "user"\nstep = "step"\n[rewards'))
    steps = pl.Series([0, 1] * 99 + [0, 0])
    project.write("logs/0.parquet", decisions(0, 200).with_columns(user=pl.int_range(200) // 2, step=steps))
    (outcome,) = validate_window(project.window(0)).expectations
    repeated = by_name(outcome)["logs: step must not repeat within one episode"]
    assert not repeated["success"]
    assert (repeated["result"]["element_count"], repeated["result"]["unexpected_count"]) == (200, 1)


def test_rows_that_lack_a_column_do_not_pass_for_having_it(tmp_path):
    project = Project(tmp_path, NO_USERS).log(0)
    project.write(f"logs/date={day(1)}/0.parquet", decisions(1, 500).drop("click"))
    results = by_name(validate_window(project.window(1)).expectations[0])
    assert results["logs: column (click)"]["result"] == {"observed_value": 500}
    assert results["logs: click must not be empty"]["result"]["element_count"] == 2000
