import shutil

import polars as pl
import pytest

from ope.flows.check import check_logs, show
from ope.result import plain
from ope.tasks.validation import extents
from tests.nights import NO_USERS, Project, day, decisions, failed, morning_after, read_days, verdicts


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, NO_USERS.replace("days = 4", "days = 14"))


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
    assert failed(project.log(3, rows=700, hours=21).night(3)) == {"incomplete_day": "hold"}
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


def windowed(folder, days, timed=True):
    config = NO_USERS.replace("days = 4", f"days = {days}")
    return Project(folder, config if timed else config.replace('time = "ts"', ""))


@pytest.mark.parametrize("folder", ["", f"date={day(2)}/"])
def test_rows_without_a_time_do_not_take_the_day_of_their_neighbours(tmp_path, folder):
    project = windowed(tmp_path, 3).log(1, 2, 3)
    timeless = decisions(2, 5000, seed=1).with_columns(ts=pl.lit(None, pl.Datetime("us", "UTC")))
    project.write(f"logs/{folder}late.parquet", pl.concat([decisions(-9, 5), timeless]))
    for result in (project.night(3), project.night(3), project.scratch(3)):
        assert (result["counts"]["read"], verdicts(result)["good"]) == (11_000, "invalid")


@pytest.mark.parametrize("timed", [True, False])
def test_days_missing_at_the_start_of_the_window_hold(tmp_path, timed):
    assert failed(windowed(tmp_path, 4, timed).log(-1, 2, 3).night(3)) == {"missing_days": "hold"}


@pytest.mark.parametrize("timed", [True, False])
def test_one_earlier_day_is_enough_to_compare_with(tmp_path, timed):
    project = windowed(tmp_path, 7, timed).log(0, rows=8000)
    assert verdicts(project.log(1, rows=20).night(1))["good"] == "hold"
    assert failed(project.night(1))["missing_days"] == "hold"
    assert failed(project.log(1, rows=3000).night(1)) == {}


@pytest.mark.parametrize("layout", ["timed folders", "folders", "files"])
def test_a_short_window_is_compared_with_the_days_before_it(tmp_path, layout, monkeypatch):
    project = windowed(tmp_path, 1, layout != "folders")
    name = "logs/{}.csv" if layout == "files" else "logs/date={}/0.parquet"
    for number in range(3):
        project.write(name.format(day(number)), decisions(number, 6000))
        result = project.night(number)
        assert (failed(result), read_days(result)) == ({}, [number])
    project.write(name.format(day(3)), decisions(3, 2000, hours=8))
    result = project.night(3)
    assert (failed(result)["incomplete_day"], read_days(result)) == ("hold", [3])
    with monkeypatch.context() as patch:
        patch.setattr(extents, "_count", lambda logs, parts: pytest.fail("counted twice") if parts else {})
        assert project.night(3)["checks"] == result["checks"]
    shutil.rmtree(project.config.state)
    assert project.night(3)["checks"] == result["checks"]


@pytest.mark.parametrize("timed", [True, False])
def test_a_corrupt_file_before_a_short_window_does_no_harm(tmp_path, timed):
    project = windowed(tmp_path, 1, timed).log(0, 1, 2, 3)
    (project.folder / f"logs/date={day(2)}/0.parquet").write_bytes(b"PAR1 and no more")
    assert failed(project.night(3)) == {}


@pytest.mark.parametrize(("timed", "rows", "hours"), [(True, 30, 24), (False, 200, 24), (True, 660, 8)])
def test_a_cut_off_day_holds_until_it_is_repaired_or_leaves_the_window(tmp_path, timed, rows, hours):
    project = windowed(tmp_path, 3, timed).log(0, 1, 3, 4, 5).log(2, rows=rows, hours=hours)
    assert [failed(project.night(number)) for number in (3, 4, 5)] == [{"missing_days": "hold"}] * 2 + [{}]
    assert failed(project.log(2).night(4)) == {}


def test_a_day_that_is_quiet_throughout_is_only_a_warning(tmp_path):
    project = windowed(tmp_path, 7).log(*range(5), rows=3000).log(5, 6, rows=1200)
    assert [failed(project.night(number)) for number in (5, 6)] == [{"low_volume": "warning"}] * 2


def test_times_that_are_all_midnight_do_not_show_that_a_day_is_whole(tmp_path):
    project = windowed(tmp_path, 7).log(0, 1, 2, hours=1e-9).log(3, rows=600, hours=1e-9)
    assert failed(project.night(3)) == {"incomplete_day": "hold"}


@pytest.mark.parametrize("quiet", [60, 400])
def test_a_weekday_that_was_as_quiet_before_the_window_is_usual(tmp_path, quiet):
    project = windowed(tmp_path, 7, timed=False)
    for number in range(15):
        project.log(number, rows=quiet if day(number).weekday() > 4 else 1200)
    assert [failed(project.night(number)) for number in (13, 14)] == [{}] * 2


@pytest.mark.parametrize("days", [1, 4])
def test_decisions_that_await_rewards_do_not_make_a_day_end_early(tmp_path, days):
    project = windowed(tmp_path, days).log(0, 1, 2, 3)
    project.append('[rewards.click.events]\npath = "events"\ntime = "ts"\non = ["id"]\nwindow = "12h"\nvalue = 1')
    project.write("events/all.parquet", pl.concat(map(decisions, range(5))).filter(click=1).select("id", "ts"))
    result = project.night(3)
    assert result["counts"]["pending"] > 0
    assert "early_end" not in failed(result)


def test_a_check_of_old_logs_gives_the_date_to_run(project, capsys):
    for now, hinted in ((morning_after(40), True), (morning_after(1), False)):
        show(check_logs(project.log(0, 1).config, None, now))
        assert (f"ope run --date {day(1)}" in capsys.readouterr().out) == hinted


def test_a_day_without_rewards_holds_for_as_long_as_it_is_in_the_window(tmp_path):
    project = Project(tmp_path, NO_USERS).log(0, 1, 3, 4, 5, 6).log(2, rates=(0, 0))
    assert [failed(project.night(number)).get("no_rewards") for number in (3, 4, 5, 6)] == ["hold"] * 3 + [None]


def test_a_check_of_live_logs_does_not_fault_today_for_being_unfinished(project):
    outcome = check_logs(project.log(0, 1, 2).log(3, rows=200, hours=3).config, None, morning_after(2))
    assert (outcome.rows, failed(plain(outcome))) == (6200, {})


def test_each_days_files_without_episode_columns_are_named(tmp_path):
    project = Project(tmp_path, NO_USERS.replace('action = "action"', 'episode = "id"\nstep = "step"'))
    for number in range(-1, 4):
        project.write(f"logs/date={day(number)}/0.parquet", decisions(number).with_columns(step=0))
        project.write(f"logs/date={day(number)}/1.parquet", decisions(number, seed=1))
    result = project.night(3)
    assert (failed(result)["column"], verdicts(result)["good"]) == ("invalid", "invalid")


def test_one_rich_day_does_not_excuse_a_day_without_rewards(project):
    project.log(0, 1, 2, 4, rates=(0.1, 0.1)).log(5, rates=(0.9, 0.9)).log(3, rates=(0, 0))
    assert failed(project.night(5))["no_rewards"] == "hold"


@pytest.mark.parametrize("timed", [True, False])
def test_days_that_were_deleted_hold_until_they_leave_the_window(tmp_path, timed):
    project = windowed(tmp_path, 4, timed).log(0, 1, 2, 3)
    assert failed(project.night(3)) == {}
    for gone in ("logs/date=2024-03-04", "logs/date=2024-03-05", ".ope/studies/*/days"):
        shutil.rmtree(next(tmp_path.glob(gone)))
    assert f"{day(0)}, {day(1)}, which have gone" in project.night(3)["candidates"]["good"]["reasons"][0]["message"]
    assert [failed(project.log(number).night(number)) for number in (4, 5)] == [{"missing_days": "hold"}, {}]


@pytest.mark.parametrize("timed", [True, False])
def test_logs_that_are_kept_for_less_than_the_window_launch(tmp_path, timed):
    project = windowed(tmp_path, 9, timed).log(0, 1, 2, 3)

    def clean_up(number):
        shutil.rmtree(tmp_path / f"logs/date={day(number)}")

    assert failed(project.night(3)) == {}
    clean_up(0)
    assert failed(project.log(4).night(4)) == {"short_retention": "warning"}
    clean_up(1)  # later that day
    assert (project.gate(on=4), failed(project.night(4))) == ("launch", {"short_retention": "warning"})
    assert failed(project.log(5).night(5)) == {"short_retention": "warning"}
    for number in (2, 3, 4):  # more than routine
        clean_up(number)
    assert (project.gate(on=5), failed(project.log(6).night(6))["missing_days"]) == ("data_changed", "hold")


def stamped(number, year, rows=30):
    stamp = pl.when(pl.int_range(pl.len()) < rows).then(pl.datetime(year, 1, 1, time_zone="UTC")).otherwise("ts")
    return decisions(number).with_columns(ts=stamp)


@pytest.mark.parametrize("year", [1, 1900, 1970, 2000, 2099, 9999])
@pytest.mark.parametrize("name", ["logs/date={}/0.parquet", "logs/{}.parquet"])
def test_rows_with_a_stand_in_for_a_time_are_counted(tmp_path, name, year):
    project = windowed(tmp_path, 2)
    for number in range(4):
        project.write(name.format(day(number)), stamped(number, year, rows=30 * (number == 1)))
    for result in (project.night(2), project.night(2), project.scratch(2)):
        assert (failed(result), result["counts"]["misdated"], result["counts"]["read"]) == (
            {"misdated": "invalid"},
            30,
            4000,
        )
    assert failed(project.night(3)) == {}
    project.edit("[logs]", "[logs]\nmax_bad_fraction = 0.01")
    assert failed(project.night(2)) == {"misdated": "warning"}


@pytest.mark.parametrize("year", [1, 1970, 2000, 9999])
def test_a_stand_in_is_not_when_the_logs_began(tmp_path, year):
    project = windowed(tmp_path, 9).log(0, 1, 2, 3)
    project.edit("[logs]", "[logs]\nmax_bad_fraction = 0.01")
    for number in (2, 4):
        project.write(f"logs/date={day(number)}/0.parquet", stamped(number, year))
    project.write(f"logs/date={day(5)}/0.parquet", decisions(5)).write_bytes(b"PAR1 and no more")
    assert (failed(project.night(3)), project.gate()) == ({"misdated": "warning"}, "launch")


def test_rows_as_late_as_the_oldest_folders_are_not_misdated(tmp_path):
    project = windowed(tmp_path, 2).log(-120, -60, -1, 0, 1)
    project.write(f"logs/date={day(1)}/late.parquet", decisions(-100, 3))
    assert failed(project.night(1)) == failed(project.scratch(1)) == {}


def test_old_logs_in_the_same_file_and_late_rows_are_not_misdated(tmp_path):
    project = windowed(tmp_path, 2)
    project.write("logs/all.parquet", pl.concat(map(decisions, (-701, -700, -40, 0, 1))))
    assert failed(project.night(1)) == {}
