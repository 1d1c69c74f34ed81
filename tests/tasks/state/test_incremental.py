from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ope.tasks.scan.evaluate import conclude, evaluate_logs
from ope.tasks.state import incremental
from ope.tasks.state.storage import study_folder
from tests.nights import (
    CONFIG,
    EVENTS,
    Project,
    assert_same_figures,
    clicks,
    day,
    decisions,
    failed,
    morning_after,
    read_days,
    verdicts,
)
from tests.services import postgres

EPISODES = CONFIG.replace('action = "action"', 'episode = "episode"\nstep = "step"')


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path).log(0, 1, 2, 3)
    assert read_days(project.night(3)) == [0, 1, 2, 3]
    return project


@pytest.fixture
def passes(monkeypatch):
    """The files and candidates of each pass over the logs."""
    seen, real = [], incremental.summarise

    def spy(config, job, candidates):
        seen.append(([part.name.partition("/logs/")[2] for part in job.parts], list(candidates)))
        return real(config, job, candidates)

    monkeypatch.setattr(incremental, "summarise", spy)
    return seen


def test_a_night_reads_only_its_new_day(project, passes):
    result = project.log(4).night(4)
    assert (read_days(result), passes) == ([4], [([f"date={day(4)}/0.parquet"], ["good", "bad"])])
    assert_same_figures(result, project.scratch(4))
    assert read_days(project.night(4)) == []


def test_late_rows_are_added_to_their_day_without_reading_it_again(project, passes):
    project.write(f"logs/date={day(3)}/late.parquet", decisions(1, 50, seed=1))
    result = project.night(3)
    assert (read_days(result), result["rows"]) == ([1], 8050)
    assert passes == [([f"date={day(3)}/late.parquet"], ["good", "bad"])]


def test_a_rewritten_or_deleted_file_reopens_its_day(project):
    extra = project.write(f"logs/date={day(2)}/extra.parquet", decisions(2, 50, seed=1))
    project.night(3)
    extra.unlink()
    result = project.log(1, seed=5).night(3)
    assert read_days(result) == [1, 2]
    assert_same_figures(result, project.scratch(3))


def test_a_new_candidate_costs_only_its_own_work(project, passes):
    project.append("[candidates.even]\nuniform = 2")
    assert_same_figures(project.night(3), project.scratch(3))
    assert [candidates for _, candidates in passes] == [["even"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[window]", "[gate]\nmin_ess = 1e6\nalpha = 0.01\n[watch]\nmin_volume = 0.1\n[window]"),
        ("range = [0, 1]", 'range = [0, 1]\nmargin = 0.1\ngoal = "minimize"'),
        ("[rewards", "max_bad_fraction = 0.1\n[rewards"),
        ("days = 4", 'days = 2\n[schedule]\ncron = "0 5 * * *"'),
    ],
)
def test_a_changed_threshold_reads_nothing(project, passes, old, new):
    project.edit(old, new)
    assert_same_figures(project.night(3), project.scratch(3))
    assert passes == []


@pytest.mark.parametrize(
    ("old", "new"), [("[rewards", 'user = "user"\n[rewards'), ("days = 4", 'days = 4\ntimezone = "Asia/Tokyo"')]
)
def test_a_changed_meaning_reads_everything(project, old, new):
    project.edit(old, new)
    result = project.night(3)
    assert read_days(result) == [0, 1, 2, 3]
    assert_same_figures(result, project.scratch(3))


def test_repeating_an_earlier_night_forgets_nothing(tmp_path):
    project = Project(tmp_path, CONFIG.replace('time = "ts"', "")).log(*range(6))
    assert [read_days(project.night(number)) for number in (5, 3, 5)] == [[2, 3, 4, 5], [0, 1], []]


def test_old_folders_and_todays_half_written_file_are_not_in_the_way(project):
    for number in (-9, -1, 4):
        project.write(f"logs/date={day(number)}/0.parquet", decisions(number)).write_bytes(b"PAR1 and no more")
    assert verdicts(project.night(3)) == {"good": "launch", "bad": "reject"}


def test_a_half_written_file_counts_when_folders_spill_into_the_window(project):
    project.edit("days = 4", 'days = 4\ntimezone = "America/Los_Angeles"')
    project.write(f"logs/date={day(4)}/0.parquet", decisions(4)).write_bytes(b"PAR1 and no more")
    assert failed(project.night(3, morning_after(4)))["unreadable"] == "invalid"


def test_a_folder_that_begins_before_the_window_may_hold_its_days(tmp_path):
    project = Project(tmp_path)
    for monday in (0, 7):
        project.write(f"logs/date={day(monday)}/0.parquet", pl.concat(decisions(monday + n, 50) for n in range(7)))
    result = project.night(8)
    assert (result["rows"], read_days(result)) == (200, [5, 6, 7, 8])


@pytest.fixture
def database(monkeypatch):
    with postgres() as url:
        monkeypatch.setenv("OPE_DATABASE_URL", url)
        yield url


@pytest.mark.slow
def test_a_database_is_read_a_day_at_a_time(tmp_path, database):
    project, read = Project(tmp_path, CONFIG.replace('path = "logs"', 'format = "sql"\ntable = "logs"')), []
    for numbers in (range(4), [4], [2]):
        rows = pl.concat(decisions(number, 200, seed=len(read)) for number in numbers)
        rows.to_pandas().to_sql("logs", database, if_exists="append", index=False)
        result = project.night(4)
        read.append(read_days(result))
    assert (read, result["rows"]) == ([[1, 2, 3], [4], [2]], 1000)
    assert_same_figures(result, project.scratch(4))


def test_a_day_with_a_fitted_model_is_read_whole(tmp_path, passes):
    project = Project(tmp_path, f'{CONFIG}[models.reward]\nfeatures = ["user"]').log(2, 3, rows=300)
    project.edit('target = "good"', "uniform = 2")
    project.edit('target = "bad"', "always = 1")
    project.night(3)
    project.write(f"logs/date={day(3)}/late.parquet", decisions(3, 100, seed=1))
    assert_same_figures(project.night(3), project.scratch(3))
    assert passes[-1][0] == [f"date={day(3)}/0.parquet", f"date={day(3)}/late.parquet"]


def test_a_truncated_log_is_invalid_until_it_is_whole(project):
    path = project.write(f"logs/date={day(3)}/1.parquet", decisions(3, 500, seed=1))
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert [set(verdicts(project.night(3)).values()) for _ in range(2)] == [{"invalid"}] * 2
    path.write_bytes(whole)
    assert_same_figures(project.night(3), project.scratch(3))


def test_any_truncated_state_file_is_worked_out_again(project):
    for path in sorted((study_folder(project.config) / "days").iterdir()):
        path.write_bytes(path.read_bytes()[:-20])
        assert_same_figures(project.night(3), project.scratch(3))


def test_a_broken_candidate_is_not_stored(project):
    project.append('[candidates.table]\ntable = "table.csv"\non = ["action"]')
    assert verdicts(project.night(3)) == {"good": "launch", "bad": "reject", "table": "invalid"}
    project.write("table.csv", pl.DataFrame({"action": [0, 1], "probability": [0.1, 0.9]}))
    assert verdicts(project.night(3))["table"] == "launch"


def test_logs_without_time_are_one_window_that_grows(tmp_path, passes):
    project = Project(tmp_path, CONFIG.replace('time = "ts"', ""))
    for number in range(2):
        project.write(f"logs/{number}.csv", decisions(-50 * number))
        result = project.night(3)
    assert (result["rows"], verdicts(result)["good"], read_days(project.night(4))) == (4000, "launch", [])
    assert [files for files, _ in passes] == [["0.csv"], ["1.csv"]]
    assert_same_figures(result, evaluate_logs(project.config).to_dict())


def test_days_follow_the_time_zone_when_the_clocks_change(tmp_path):
    project = Project(tmp_path, CONFIG.replace("days = 4", 'days = 1\ntimezone = "America/New_York"'))
    hours = pl.datetime_range(datetime(2024, 3, 9, tzinfo=UTC), datetime(2024, 3, 13, tzinfo=UTC), "1h", eager=True)
    project.write("logs/all.parquet", decisions(0, len(hours)).with_columns(ts=hours))
    assert [project.night(number, morning_after(20))["rows"] for number in (5, 6, 7)] == [24, 23, 24]


def test_the_stored_days_do_not_grow(tmp_path):
    project, sizes = Project(tmp_path), []
    for number in range(15):
        project.log(number, rows=20).window(number).plan.keep_only_recent(day(number))
        sizes.append(len(list((study_folder(project.config) / "days").iterdir())))
    assert sizes[-1] == sizes[-4] == 4 + 7 + 1


def test_late_events_reopen_the_days_within_their_reach(tmp_path):
    project = Project(tmp_path, EVENTS.replace("days = 4", "days = 6")).log(*range(6))
    for number in range(7):
        project.write(f"events/{number}.parquet", clicks(decisions(number)))
    before = project.night(5, morning_after(7))
    assert read_days(project.night(5, morning_after(7))) == []
    project.write(
        "events/late.parquet", clicks(decisions(1, hours=24).head(1000).with_columns(click=1 - pl.col("click")))
    )
    after = project.night(5, morning_after(7))
    assert read_days(after) == [0, 1, 2]
    added = 1000 - decisions(1).head(1000)["click"].sum()
    assert after["logged_value"] == pytest.approx(before["logged_value"] + added / 12_000)
    assert_same_figures(after, project.scratch(5))


def test_a_day_with_pending_decisions_is_not_final(tmp_path):
    project = Project(tmp_path, EVENTS).log(2, 3)
    project.write("events/all.parquet", pl.concat(clicks(decisions(number)) for number in (2, 3, 4)))
    early = project.night(3, morning_after(3) - timedelta(hours=2, minutes=50))
    later = project.night(3, morning_after(4))
    assert early["counts"]["pending"] > 0
    assert (read_days(later), later["rows"]) == ([3], 4000)


@pytest.mark.parametrize(("silent", "rows"), [((3, 4), 8000), ((-2, -1, 0), 6000)])
def test_a_silence_is_as_long_as_it_was_whichever_days_are_read(tmp_path, silent, rows):
    project = Project(tmp_path, EVENTS.replace("value = 1", 'value = 1\nmax_silence = "60h"'))
    project.log(*range(-3, 8), hours=23)
    for number in {*range(-3, 8)} - {*silent}:
        project.write(f"events/date={day(number)}/0.parquet", clicks(decisions(number, hours=23)))
    result = project.night(3, morning_after(8))
    assert result["rows"] == pytest.approx(rows, abs=100)  # A silence ends with the next event, not at midnight.
    assert_same_figures(result, project.scratch(3))


@pytest.mark.parametrize("name", ["logs/date={}/0.parquet", "logs/{}.parquet"])
def test_a_later_file_without_users_does_not_hide_those_of_the_window(tmp_path, name):
    project = Project(tmp_path)
    for number in range(4):
        project.write(name.format(day(number)), decisions(number).with_columns(user_id=pl.col("user") % 3).drop("user"))
    project.write(name.format(day(4)), decisions(4).drop("user"))
    assert [verdicts(each)["good"] for each in (project.night(3), project.scratch(3))] == ["hold", "hold"]


STEPS = st.one_of(
    st.tuples(st.just("write"), st.integers(0, 3), st.lists(st.integers(0, 5), min_size=1, max_size=3, unique=True)),
    st.tuples(st.just("delete"), st.integers(0, 3), st.none()),
    st.tuples(st.just("candidate"), st.sampled_from(["good", "bad", "propensity"]), st.none()),
)


@pytest.mark.parametrize("config", [CONFIG, EPISODES, EVENTS], ids=["bandit", "episodes", "events"])
@settings(max_examples=5, phases=[Phase.generate])
@given(st.lists(st.tuples(st.lists(STEPS, min_size=1, max_size=2), st.integers(2, 5)), min_size=3, max_size=4))
def test_any_history_gives_the_result_of_a_run_from_scratch(config, history):
    def write(name, numbers, seed):
        first = pl.concat(decisions(number, 30, seed) for number in numbers).with_columns(episode="id", step=0)
        second = first.with_columns(pl.col("ts") + timedelta(hours=5), step=1, id=pl.col("id") + 1)
        project.write(f"logs/{name}a.parquet", first)
        project.write(f"logs/{name}b.parquet", second)
        project.write(f"events/{name}.parquet", clicks(first))

    with TemporaryDirectory() as folder:
        project = Project(folder, config)
        write("base", range(8), 0)
        for seed, (steps, last) in enumerate(history, 1):
            for action, subject, numbers in steps:
                if action == "write":
                    write(subject, numbers, 10 * seed + subject)
                elif action == "delete":
                    for path in project.folder.glob(f"*/{subject}*.parquet"):
                        path.unlink()
                else:
                    project.path.write_text(f'{config}\n[candidates.third]\ntarget = "{subject}"')
            window = project.window(last, morning_after(20))
            assert_same_figures(conclude(window.plan.study, window.scan).to_dict(), project.scratch(last))
