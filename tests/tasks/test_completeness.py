import polars as pl
import pytest

from tests.nights import CONFIG, Project, day, decisions, failed, morning_after, verdicts


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, CONFIG.replace("days = 4", "days = 14"))


def test_logs_that_begin_inside_the_window_give_ordinary_verdicts(project):
    project.write("logs/first.parquet", decisions(0).tail(100))
    result = project.log(1, 2, 3).night(3)
    assert (failed(result), verdicts(result)) == ({}, {"good": "launch", "bad": "reject"})


@pytest.mark.parametrize(("present", "absent"), [((0, 1, 3), 2), ((0, 1, 2), 3), ((-20, 3), -10)])
def test_a_missing_day_holds_and_is_named(project, present, absent):
    good = project.log(*present).night(3)["candidates"]["good"]
    assert (good["verdict"], good["reasons"][0]["check"]) == ("hold", "missing_days")
    assert str(day(absent)) in good["reasons"][0]["message"]


def test_a_tolerated_missing_day_is_still_reported(project):
    project.append("[watch]\nmax_missing_days = 1")
    result = project.log(0, 1, 3).night(3)
    assert (failed(result), verdicts(result)["good"]) == ({"missing_days": "warning"}, "launch")


def test_an_empty_window_points_to_the_newest_logs(project):
    result = project.log(0).night(100)
    assert verdicts(result)["good"] == "invalid"
    assert any(f"--date {day(0)}" in check["remedy"] for check in result["checks"])


def test_a_day_that_is_not_over_holds(project):
    assert failed(project.log(2, 3).night(3, morning_after(2))) == {"incomplete_day": "hold"}


def test_a_last_day_that_stops_early_or_is_thin_holds(project):
    assert failed(project.log(0, 1, 2).log(3, rows=1400, hours=17).night(3)) == {"early_end": "hold"}
    assert failed(project.log(3, rows=500).night(3)) == {"incomplete_day": "hold"}
    assert failed(project.log(4).night(4)) == {"low_volume": "warning"}


def test_a_folder_without_its_success_file_holds(project):
    project.log(0, 1, 2)
    for number in (0, 1):
        (project.folder / f"logs/date={day(number)}/_SUCCESS").touch()
    assert failed(project.night(2)) == {"unmarked_day": "hold"}
    (project.folder / f"logs/date={day(2)}/_SUCCESS").touch()
    assert failed(project.night(2)) == {}


def test_quiet_weekends_are_usual(project):
    for number in range(13):
        project.log(number, rows=200 if day(number).weekday() > 4 else 1000)
    assert "hold" not in failed(project.night(12)).values()


def test_days_are_compared_with_the_earlier_ones(project):
    project.log(0, 1, 2)
    assert failed(project.log(3, rates=(0.05, 0.2)).night(3)) == {"reward_rate": "warning"}
    assert failed(project.log(3, rates=(0, 0)).night(3)) == {"no_rewards": "hold"}
    assert failed(project.log(3, rows=6000).night(3)) == {"high_volume": "warning"}
    rare = decisions(3, 4000).filter((pl.col("action") == 1) | (pl.col("id") % 4 == 0))
    project.write(f"logs/date={day(3)}/0.parquet", rare.with_columns(propensity=0.2 + 0.6 * pl.col("action")))
    assert failed(project.night(3))["propensity_shift"] == "warning"
