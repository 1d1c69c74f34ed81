"""A verdict is bound to the rows that it was reached on, and to no others."""

import shutil
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from zlib import crc32

import polars as pl
import pytest

from ope.flows.gate import ask
from ope.tasks.state import input_files
from ope.tasks.state.window import plan_window
from tests.nights import (
    CONFIG,
    EVENTS,
    Project,
    assert_same_figures,
    clicks,
    day,
    decisions,
    morning_after,
    read_days,
    verdicts,
)
from tests.services import s3


def window(**options):
    return pl.concat(decisions(number, **options) for number in range(4))


def test_changed_logs_void_a_verdict_but_later_days_do_not(project):
    assert project.log(4).gate() == "launch"
    late = project.write(f"logs/date={day(2)}/late.parquet", decisions(2, 10))
    assert project.gate() == "data_changed"
    late.unlink()
    assert (project.gate(), project.log(1, seed=9).gate()) == ("launch", "data_changed")
    shutil.rmtree(project.folder / "logs")
    assert project.gate() == "data_changed"
    project.append("[watch]\nbind_files = false")
    assert project.gate() == "launch"


@pytest.mark.parametrize("layout", ["logs/{}-{}", "logs/date={}/{}"])
def test_late_rows_void_a_verdict_wherever_they_are_filed(tmp_path, layout):
    project = Project(tmp_path)
    for number in range(-3, 5):
        project.write(layout.format(day(number), "a.parquet"), decisions(number))
    project.night(3)
    assert project.gate() == "launch"
    new = project.write(layout.format(day(4), "b.parquet"), decisions(4, seed=1))
    assert project.gate() == "launch"
    new.write_bytes(new.read_bytes()[:500])
    assert project.gate() == "launch"
    new.unlink()
    for name in ("b.parquet", "a.parquet"):  # a new file, and one that had no rows of the window
        late = project.write(layout.format(day(4), name), pl.concat([decisions(3, 1), decisions(4, seed=1)]))
        assert project.gate() == "data_changed"
        late.unlink()


@pytest.mark.parametrize("time", [None, "garbage", "1970-01-01 00:00:00"])
def test_a_new_file_whose_rows_have_no_real_day_voids_a_verdict(tmp_path, time):
    project = Project(tmp_path)
    project.write("logs/all.parquet", window())
    project.night(3)
    late = project.write("logs/late.csv", decisions(3, 5, seed=1).with_columns(ts=pl.lit(time, pl.String)))
    assert project.gate() == "data_changed"
    project.edit("[logs]", "[logs]\nmax_bad_fraction = 0.01")
    project.night(3)
    late.touch()
    assert project.gate() == "launch"


@pytest.mark.parametrize("year", [1970, 2000, 9999])
def test_misdated_rows_that_are_added_to_a_file_void_a_verdict(tmp_path, year):
    project = Project(tmp_path, CONFIG.replace("[logs]", "[logs]\nmax_bad_fraction = 0.01"))
    stray = decisions(3, 5, seed=1).with_columns(ts=datetime(year, 1, 1, tzinfo=UTC))
    project.write("logs/all.csv", pl.concat([window(), stray]))
    project.night(3)
    for added, expected in ((decisions(4), "launch"), (stray, "data_changed")):
        project.write("logs/all.csv", pl.concat([window(), stray, added]))
        assert project.gate() == expected


@pytest.mark.parametrize("layout", ["events/{}-{}.csv", "events/date={}/{}.csv"])
def test_events_after_the_window_are_bound_once_their_day_is_over(tmp_path, layout):
    project = Project(tmp_path, EVENTS.replace('"1h"', '"2d"')).log(*range(-1, 6), hours=23)

    def write(number, name="a", rows=2000):
        return project.write(layout.format(day(number), name), clicks(decisions(number, hours=23)).head(rows))

    earliest, *_ = [write(number) for number in range(-1, 6)]
    project.night(3, morning_after(4))
    earliest.unlink()
    write(5, rows=9), write(5, "b")
    assert project.gate() == "launch"
    late = write(4, "b")
    assert project.gate() == "data_changed"
    late.unlink()
    write(4, rows=9)
    assert project.gate() == "data_changed"


def test_a_growing_file_that_starts_on_a_finished_day_voids_nothing(tmp_path):
    project = Project(tmp_path, EVENTS.replace('"1h"', '"2d"')).log(*range(6), hours=23)
    events = [clicks(decisions(number, hours=23)) for number in range(6)]
    project.write("events/old.csv", pl.concat(events[:4]))
    project.write("events/new.csv", pl.concat([events[4], events[5][:9]]))
    project.night(3, morning_after(4))
    project.write("events/new.csv", pl.concat(events[4:]))
    assert project.gate() == "launch"


def test_one_file_of_events_may_grow_but_not_change_within_reach(tmp_path):
    project = Project(tmp_path, EVENTS.replace('"1h"', '"2d"')).log(*range(6), hours=23)
    events = [clicks(decisions(number, hours=23)) for number in range(6)]
    project.write("events/all.csv", pl.concat([*events[:5], events[5][:9]]))
    project.night(3, morning_after(4))
    for changed, expected in ((events, "launch"), ([*events[:4], events[4][1:], events[5]], "data_changed")):
        project.write("events/all.csv", pl.concat(changed))
        assert project.gate() == expected


@pytest.mark.parametrize("layout", ["logs/%F.csv", "logs/date=%F/0.csv", "logs/date=%F/%H.csv"])
@pytest.mark.parametrize("setting", ["", 'id = "id"'])
def test_files_may_keep_another_zones_days(tmp_path, layout, setting):
    project = Project(tmp_path, CONFIG.replace("[logs]", f"[logs]\n{setting}") + 'timezone = "Asia/Tokyo"')
    rows = pl.concat(decisions(number, 500) for number in range(-1, 5)).with_columns(
        name=pl.col("ts").dt.strftime(layout)
    )
    evening = datetime.combine(day(3), time(18, 20), UTC)  # It is 03:20 on the next day in Tokyo.

    def write(rows):
        for (name,), each in rows.group_by("name"):
            project.write(name, each.drop("name"))

    write(rows.filter(pl.col("ts") < evening))
    for _ in range(2):  # The second night knows which days each file holds.
        project.night(3, evening)
    write(rows)
    assert project.gate() == "launch"
    for late in (decisions(3, 1, hours=1), decisions(3, 1).with_columns(ts=datetime(1970, 1, 1, tzinfo=UTC))):
        for hours in (0, 2):
            write(
                pl.concat([rows, late.with_columns(name=pl.lit((evening + timedelta(hours=hours)).strftime(layout)))])
            )
            assert project.gate() == "data_changed"


def test_the_order_of_rows_is_bound_where_it_makes_the_episodes(tmp_path):
    project = Project(tmp_path, CONFIG.replace("[logs]", '[logs]\nterminal = "done"'))
    rows = pl.concat([window(), decisions(4)]).with_columns(done=pl.int_range(pl.len()) % 2)
    project.write("logs/all.csv", rows[:8000])
    project.night(3)
    for changed, expected in ((rows, "launch"), (rows.sort("user"), "data_changed")):
        project.write("logs/all.csv", changed)
        assert project.gate() == expected


def test_with_no_new_file_the_gate_does_not_import_polars(project):
    project.log(-5, -1, 4).night(3)
    script = """if True:
        import datetime, sys
        from ope.tasks.config import load_config
        from ope.flows.gate import ask, recorded_here
        answer = ask(load_config(sys.argv[1]), "good", datetime.date(2024, 3, 7), datetime.datetime.now(datetime.UTC))
        print(answer.verdict, "polars" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script, project.path], text=True) == "launch False\n"


def test_the_same_bytes_keep_a_verdict(project, tmp_path):
    shutil.copytree(project.folder, tmp_path / "copy")
    copy = Project(tmp_path / "copy", project.path.read_text())
    assert copy.gate() == "launch"
    path = copy.folder / f"logs/date={day(2)}/0.parquet"
    path.write_bytes(path.read_bytes()[::-1])
    assert copy.gate() == "data_changed"


def test_only_new_files_are_hashed_and_only_while_they_are_small(project, monkeypatch):
    hashed, content = [], input_files._content
    monkeypatch.setattr(input_files, "_content", lambda part: hashed.append(part.day) or content(part))
    project.log(4).night(4)
    assert (project.gate(on=4), hashed) == ("launch", [day(4)])
    monkeypatch.setattr(input_files, "MOST_HASHED_BYTES", 1000)
    project.night(4)
    (project.folder / f"logs/date={day(2)}/0.parquet").touch()
    assert "may have changed" in ask(project.config, "good", None, morning_after(4)).reasons[0].message


def test_a_delta_table_may_grow_but_not_change_under_the_window(tmp_path):
    from deltalake import write_deltalake

    project, table = Project(tmp_path), tmp_path / "logs"
    for rows, mode, expected in (
        (decisions(4), "append", "launch"),
        (decisions(3, 5, seed=1), "append", "data_changed"),
        (window(rates=(0.6, 0.2)), "overwrite", "data_changed"),
    ):
        write_deltalake(table, window().to_arrow(), mode="overwrite")
        project.night(3)
        write_deltalake(table, rows.to_arrow(), mode=mode)
        assert project.gate() == expected


@pytest.mark.parametrize(("name", "write"), [("logs.csv", "write_csv"), ("logs.jsonl", "write_ndjson")])
def test_one_file_may_grow_but_not_change_under_the_window(tmp_path, name, write):
    project = Project(tmp_path, CONFIG.replace('"logs"', f'"{name}"'))
    rows = window().with_columns(note=pl.lit(None, pl.String))
    getattr(rows, write)(tmp_path / name)
    project.night(3)
    for changed, expected in (
        (pl.concat([rows, decisions(4).with_columns(note=pl.lit("new"))]), "launch"),
        (pl.concat([rows, decisions(3, 1, seed=1)], how="diagonal"), "data_changed"),
        (rows.with_columns(pl.col("click").reverse()), "data_changed"),
        (rows.rename({"good": "bad", "bad": "good"}), "data_changed"),
        (rows[1:], "data_changed"),
    ):
        getattr(changed, write)(tmp_path / name)
        assert project.gate() == expected


def test_several_files_may_grow_but_not_change_under_the_window(tmp_path):
    project, rows = Project(tmp_path), {seed: window(seed=seed) for seed in (0, 1)}
    for seed in rows:
        project.write(f"logs/server-{seed}.csv", rows[seed])
    project.night(3)
    for seed in rows:
        project.write(f"logs/server-{seed}.csv", pl.concat([rows[seed], decisions(4, seed=seed)]))
    assert project.gate() == "launch"
    project.write("logs/server-1.csv", pl.concat([rows[1], decisions(3, 1, seed=2)]))
    assert project.gate() == "data_changed"


def test_a_retired_file_does_not_stop_the_others_from_growing(tmp_path):
    project = Project(tmp_path)
    project.write("logs/retired.csv", decisions(-30, 50))
    for last in (3, 4, 5):
        for seed in (0, 1):
            project.write(f"logs/{seed}.csv", pl.concat(decisions(number, 500, seed) for number in range(last + 1)))
        assert project.gate(on=last - 1) == ("never_run" if last == 3 else "launch")
        project.night(last)


def test_only_the_newest_of_daily_files_is_expected_to_grow(tmp_path):
    project = Project(tmp_path)
    for number in range(5):
        project.write(f"logs/{number}.csv", decisions(number, 200))
    project.night(3)
    assert [*project.window(4).plan.listings[None].row_digests] == [str(tmp_path / "logs/4.csv")]


def test_a_cell_counts_as_it_is_written(tmp_path):
    """As numbers, the app versions 2.1 and 2.10 would be one."""
    project = Project(tmp_path, CONFIG.replace("[logs]", "[logs]\nwhere = \"app = '2.10'\""))

    def write(version, *later):
        others = window(seed=1, rates=(0.9, 0.1)).with_columns(app=pl.lit(version))
        project.write("logs/all.csv", pl.concat([window().with_columns(app=pl.lit("2.10")), others, *later]))

    write("2.1")
    project.night(3)
    write("2.1", decisions(4).with_columns(app=pl.lit("3.0-beta")))
    assert project.gate() == "launch"
    write("2.10")
    assert project.gate() == "data_changed"


def test_later_rows_may_widen_the_types_of_nested_json(tmp_path):
    project, path = Project(tmp_path, CONFIG.replace('"logs"', '"logs.jsonl"')), tmp_path / "logs.jsonl"
    rows = window().with_columns(context=pl.struct(age=pl.lit(3)), sizes=[1, 2])
    later = decisions(4).with_columns(context=pl.struct(age=pl.lit(3.5), city=pl.lit("Rome")), sizes=[0.5])
    rows.write_ndjson(path)
    project.night(3)
    path.write_text(rows.reverse().write_ndjson() + later.write_ndjson())
    assert project.gate() == "launch"
    path.write_text(rows.with_columns(sizes=[2, 1]).write_ndjson())
    assert project.gate() == "data_changed"


def test_digests_of_rows_are_the_same_in_every_release(tmp_path):
    (tmp_path / "logs.csv").write_text(f"ts,click,note\n{day(3)} 10:00:00,1.50,\n")
    plan = plan_window(Project(tmp_path, CONFIG.replace('"logs"', '"logs.csv"')).config, day(3), morning_after(3))
    by_hand = crc32(f"click=1.50\0ts={day(3)} 10:00:00".encode()) ** 2
    assert [*plan.listings[None].row_digests.values()] == [{day(3): (1, f"{by_hand:016x}")}]


def with_lookup(folder, keys=""):
    project = Project(folder).log(0, 1, 2, 3)
    project.edit('target = "good"', 'function = "policy.py:act"\nreturns = "action"\nfeatures = ["liked"]')
    project.append(f'[lookups.users]\npath = "users"\non = ["user"]\n{keys}')
    (folder / "policy.py").write_text("def act(rows): return rows['liked']")
    return project


def users(liked, number):
    return pl.DataFrame({"user": range(500), "liked": liked, "at": datetime.combine(day(number), time(), UTC)})


@pytest.mark.parametrize("name", ["users/all.parquet", f"users/date={day(9)}/0.parquet"])
def test_all_of_a_lookup_with_no_time_binds_the_verdict(tmp_path, name):
    project = with_lookup(tmp_path)
    assert verdicts(project.night(3)) == {"good": "invalid", "bad": "reject"}
    for liked, verdict in ((1, "launch"), (0, "reject")):
        project.write(name, users(liked, 0))
        assert project.gate() == "data_changed"
        project.night(3)
        assert project.gate() == verdict


def test_a_lookup_with_a_time_is_bound_up_to_the_windows_end(tmp_path):
    project = with_lookup(tmp_path, 'time = "at"')
    oldest = project.write("users/old.parquet", users(1, -50_000))
    project.night(3)
    project.write("users/4.parquet", users(1, 4))
    assert (project.gate(), read_days(project.log(4).night(4))) == ("launch", [4])
    project.write("users/3.parquet", users(0, 3))
    assert project.gate(on=4) == "data_changed"
    result = project.night(4)
    assert read_days(result) == [3, 4]
    assert_same_figures(result, project.scratch(4))
    oldest.unlink()
    assert project.gate(on=4) == "data_changed"


def test_a_database_is_checked_where_it_can_be_reached(tmp_path, monkeypatch):
    project = Project(tmp_path, CONFIG.replace('path = "logs"', 'format = "sql"\ntable = "logs"'))
    monkeypatch.setenv("OPE_DATABASE_URL", f"sqlite:///{tmp_path}/logs.db")
    rows = window().with_columns(pl.col("ts").dt.to_string("%F %T"))
    database = sqlite3.connect(tmp_path / "logs.db", isolation_level=None)
    rows.to_pandas().to_sql("logs", database, index=False)
    project.night(3)
    assert project.gate() == "launch"
    insert = "insert into logs select ?, id, user, action, propensity, 0.5, good, bad from logs limit 1"
    database.execute(insert, [f"{day(4)} 00:00:01"])
    assert project.gate() == "launch"
    database.execute(insert, [f"{day(3)} 23:59:59"])
    assert project.gate() == "data_changed"
    database.execute("delete from logs where click = 0.5")
    assert project.gate() == "launch"
    database.execute("update logs set click = 1 - click")
    database.close()
    assert project.gate() == "data_changed"
    monkeypatch.delenv("OPE_DATABASE_URL")
    (warning,) = ask(project.config, "good", None, morning_after(3)).warnings
    assert warning.check == "data_unchecked" and "OPE_DATABASE_URL" in warning.message


@pytest.mark.slow
def test_objects_in_a_store_are_bound_like_files(tmp_path, monkeypatch):
    import fsspec

    with s3() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

        def write(number, **options):
            with fsspec.open(f"s3://logs/feed/date={day(number)}/0.parquet", "wb", skip_instance_cache=True) as file:
                decisions(number, **options).write_parquet(file)

        for number in range(4):
            write(number)
        project = Project(tmp_path, CONFIG.replace('"logs"', '"s3://logs/feed"'))
        project.night(3)
        write(4)
        assert project.gate() == "launch"
        write(2, seed=1)
        assert project.gate() == "data_changed"
