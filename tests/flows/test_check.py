import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ope.flows.cli import app
from tests.feeds import Feed
from tests.nights import Project, day, decisions


def check(project, *arguments):
    return CliRunner().invoke(app, ["check", "--config", str(project.path), *arguments])


def test_it_says_what_the_logs_can_support_and_records_nothing(tmp_path):
    project = Project(tmp_path).log(*range(6), rows=500)
    project.append("[candidates.even]\nuniform = 2\n[gate]\nmin_ess = 4900")
    done = check(project, "--json")
    outcome = json.loads(done.stdout)
    assert (done.exit_code, outcome["valid"], outcome["rows"], len(outcome["days"])) == (0, True, 3000, 6)
    even = outcome["candidates"]["even"]
    assert (even["ess"], even["ess_per_window"], even["days_for_min_ess"]) == pytest.approx((3000, 2000, 10))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logs", "ope.toml"]


def test_it_names_every_fault_in_all_the_logs_or_in_one_window(tmp_path):
    project = Project(tmp_path).log(*range(1, 6), rows=100)
    project.write(f"logs/date={day(0)}/0.parquet", decisions(0, 100).with_columns(propensity=0.0, click=pl.lit(2)))
    done = check(project)
    assert done.exit_code == 5
    assert "INVALID logs: Column 'propensity'" in done.stdout
    assert "INVALID logs: Column 'click'" in done.stdout
    assert check(project, "--date", str(day(5))).exit_code == 0


def test_absent_logs_are_invalid(tmp_path):
    done = check(Project(tmp_path))
    assert (done.exit_code, "No log files were found" in done.stdout) == (5, True)


def test_rows_dated_after_today_are_reported(tmp_path):
    done = check(Project(tmp_path).log(0, 1, 40_000, rows=100))
    assert f"WARNING logs: Rows dated after today, from {day(40_000)}" in done.stdout


def test_on_a_feed_it_compares_weightings_says_what_it_can_detect_and_exports_its_suite(tmp_path):
    policy = 'scores = "{}_scores"\nactions = "offered"\ntemperature = 1\n'
    config = '[logs]\npath = "feed.parquet"\nshown = "shown"\n[rewards.clicks]\nrange = [0, 1]\n'
    project = Project(tmp_path, f"{config}[production]\n{policy.format('production')}")
    project.append(f"[candidates.v7]\n{policy.format('candidate')}")
    project.write("feed.parquet", Feed.build(sharper=1.5).draw(2000, np.random.default_rng(0)))
    outcome = json.loads(check(project, "--json", "--suite", str(tmp_path / "suite.json")).stdout)
    ess = {each["weighting"]: each["ess"] for each in outcome["weightings"]}
    assert ess["whole"] == pytest.approx(outcome["candidates"]["v7"]["ess"])
    assert ess["whole"] < ess["independent"]
    assert 0 < outcome["candidates"]["v7"]["detectable_relative_lift"] < 1
    exported = json.loads((tmp_path / "suite.json").read_text())["expectations"]
    assert "logs: clicks must not be empty" in [each["description"] for each in exported]
    assert {each["kwargs"]["column"] for each in exported} <= {*pl.read_parquet_schema(tmp_path / "feed.parquet")}
    shown = check(project).stdout
    assert "What each weighting would buy" in shown


def test_a_threshold_that_no_logs_can_reach_takes_no_number_of_days(tmp_path):
    project = Project(tmp_path).log(0, 1, rows=100)
    project.append("[gate]\nmin_ess = inf")
    assert json.loads(check(project, "--json").stdout)["candidates"]["good"]["days_for_min_ess"] is None
