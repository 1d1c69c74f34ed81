import json
from datetime import UTC, datetime

import great_expectations as gx
import polars as pl
import pytest

from ope.errors import ConfigError
from ope.tasks.state.storage import study_folder
from tests.nights import NO_USERS, Project, day, decisions, failed, read_days, verdicts

IN_RANGE = {"column": "user", "min_value": 0, "max_value": 499}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, NO_USERS).log(0, 1)
    project.append('[watch]\nsuite = "suite.json"')
    return project


def declare(project, *expectations):
    gx.get_context(mode="ephemeral")
    suite = gx.ExpectationSuite("ours", list(expectations))
    (project.folder / "suite.json").write_text(json.dumps(suite.to_json_dict()))


def test_the_suite_sees_each_days_rows_once_and_keeps_none(project):
    declare(project, gx.expectations.ExpectColumnValuesToBeBetween(**IN_RANGE))
    assert failed(project.night(1)) == {}
    user = pl.when(pl.int_range(pl.len()) < 3).then(987654321).otherwise("user")
    project.write(f"logs/date={day(2)}/0.parquet", decisions(2).with_columns(user=user))
    result = project.night(2)
    assert (read_days(result), verdicts(result)["good"]) == ([2], "invalid")
    assert f"on {day(2)} 3 of 2,000 rows fail" in result["candidates"]["good"]["reasons"][0]["message"]
    assert not any(b"987654321" in p.read_bytes() for p in study_folder(project.config).rglob("*") if p.is_file())


def test_a_changed_suite_voids_the_verdict_and_its_severity_counts(project):
    declare(project, gx.expectations.ExpectColumnValuesToBeBetween(**IN_RANGE))
    project.night(1)
    declare(project, gx.expectations.ExpectTableRowCountToEqual(value=5, severity="warning"))
    assert project.gate(on=1) == "config_changed"
    result = project.night(1)
    assert (failed(result), verdicts(result)["good"]) == ({"suite": "warning"}, "launch")


def test_a_misdated_row_does_not_stop_the_suite(project):
    declare(project, gx.expectations.ExpectColumnValuesToBeBetween(**IN_RANGE))
    stand_in = pl.when(pl.int_range(pl.len()) == 5).then(datetime(1970, 1, 1, tzinfo=UTC)).otherwise("ts")
    project.write(f"logs/date={day(1)}/0.parquet", decisions(1).with_columns(ts=stand_in))
    assert failed(project.night(1)) == {"misdated": "invalid"}


def test_a_missing_column_fails(project):
    declare(project, gx.expectations.ExpectColumnValuesToNotBeNull(column="absent"))
    assert failed(project.night(1)) == {"suite": "invalid"}


@pytest.mark.parametrize("text", ["", "[]", '{"expectations": []}', '{"expectations": [{"type": "x", "kwargs": {}}]}'])
def test_a_file_that_is_no_suite_is_refused(project, text):
    (project.folder / "suite.json").write_text(text)
    with pytest.raises(ConfigError, match=r"watch\.suite"):
        project.night(1)
