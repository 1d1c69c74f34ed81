import shutil

import numpy as np
import polars as pl
import pytest

import ope
from tests.nights import CONFIG, Project, day, decisions, failed, verdicts


def evaluate(folder, **keywords):
    return ope.evaluate(folder, reward="click", candidates="good", **keywords)


@pytest.fixture
def original(tmp_path):
    decisions(0, 500).select("click", "propensity", "good").write_csv(tmp_path / "a.csv")
    return tmp_path / "a.csv"


def test_backups_are_not_logs(original):
    for name in ("a.csv.bak", "a.csv.orig", "#a.csv#"):
        shutil.copy(original, original.with_name(name))
    assert evaluate(original.parent).rows == 500


@pytest.mark.parametrize("name", ["a (1).csv", "a.csv.old", "a.parquet"])
def test_a_copy_is_refused_by_name(original, name):
    rows = pl.read_csv(original)
    (rows.write_parquet if name == "a.parquet" else rows.write_csv)(original.with_name(name))
    with pytest.raises(ope.InputError, match="repeats the rows of") as refusal:
        evaluate(original.parent)
    assert name in str(refusal.value)


def test_the_same_size_or_name_with_other_rows_is_no_copy(original):
    rows = pl.read_csv(original)
    rows.sample(fraction=1, shuffle=True, seed=0).write_csv(original.with_name("b.csv"))
    rows.reverse().write_parquet(original.with_name("a.parquet"))
    assert evaluate(original.parent).rows == 1500


@pytest.mark.parametrize("rows", [decisions(0, 20), pl.concat([decisions(0, 4)] * 100)])
def test_files_that_chance_could_make_alike_pass(tmp_path, rows):
    for name in "ab":
        rows.write_parquet(tmp_path / f"{name}.parquet")
    assert evaluate(tmp_path).rows == 2 * rows.height


def test_folders_tell_copies_apart_only_if_they_give_the_day(tmp_path):
    for number in (0, 1):
        decisions(0, 500).write_parquet(tmp_path / f"date={day(number)}/a.parquet", mkdir=True)
    assert evaluate(tmp_path).rows == 1000
    with pytest.raises(ope.InputError, match="repeats the rows of"):
        evaluate(tmp_path, time="ts")


def test_a_copy_spoils_only_the_nights_whose_window_holds_it(tmp_path):
    project = Project(tmp_path).log(*range(5))
    project.night(3)
    copy = project.write("logs/again.parquet", decisions(0))
    assert failed(project.night(3))["copied_file"] == "invalid"
    assert verdicts(project.night(4))["good"] == verdicts(project.scratch(4))["good"] == "launch"
    copy.unlink()
    assert project.night(3)["rows"] == 8000


def test_an_undated_file_among_dated_ones_is_refused(tmp_path):
    project = Project(tmp_path).log(2, 3)
    project.edit('time = "ts"', "")
    project.write("logs/february.parquet", decisions(-20))
    assert verdicts(project.night(3))["good"] == "invalid"
    with pytest.raises(ope.InputError, match=r"february\.parquet is not in a date= folder"):
        evaluate(tmp_path / "logs", trained_until=day(9))


def test_an_unreadable_file_is_not_also_reported_as_a_lack_of_rows(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"PAR1 cut off")
    with pytest.raises(ope.InputError) as refusal:
        evaluate(tmp_path)
    assert len(refusal.value.findings) == 1


def coarse(rows, every):
    return rows.with_columns(pl.col("ts").dt.truncate(every))


@pytest.mark.parametrize(
    "written",
    [
        lambda rows: rows.drop("id", "user"),
        lambda rows: rows.drop("id").sample(fraction=1, shuffle=True),
        lambda rows: coarse(rows, "1d").drop("id", "user"),
        lambda rows: coarse(rows, "1d").sample(fraction=1, shuffle=True),
    ],
)
def test_overlapping_exports_are_refused(tmp_path, written):
    for first in range(3):
        written(pl.concat([decisions(first), decisions(first + 1)])).write_parquet(tmp_path / f"{first}.parquet")
    with pytest.raises(ope.InputError, match="would count twice"):
        evaluate(tmp_path, time="ts")
    assert evaluate(tmp_path, time="ts", id=False).rows == 12_000


def test_repeats_within_one_frame_are_refused():
    rows = decisions(0).drop("id")
    with pytest.raises(ope.InputError, match="repeat each other"):
        evaluate(pl.concat([rows, rows.head(500)]), time="ts")


@pytest.mark.parametrize("copies", [2, 4])
def test_copies_within_one_frame_show_without_a_time_or_an_id(copies):
    rows = pl.concat([decisions(0, 600).select("click", "propensity", "good")] * copies)
    held = evaluate(rows).candidates["good"]
    assert (held.verdict, held.reasons[0].check) == ("hold", "repeated_rows")
    assert evaluate(rows, id=False).candidates["good"].verdict == "launch"
    assert evaluate(rows.with_columns(user=pl.row_index() % 600)).candidates["good"].verdict == "launch"


def test_a_resample_is_no_copy():
    rows = decisions(0, 600).select("click", "propensity", "good").sample(3000, with_replacement=True, seed=0)
    assert evaluate(rows).candidates["good"].verdict == "launch"


@pytest.mark.parametrize("rate", [0.001, 0.03, 0.1, 0.14, 0.2, 0.5])
def test_arms_that_take_turns_are_no_copies(rate):
    clicks = np.random.default_rng(0).random(200_000) < rate
    rows = pl.DataFrame({"click": clicks, "propensity": 0.5, "good": [0.1, 0.9] * 100_000})
    assert "repeated_rows" not in failed(evaluate(rows).to_dict())


@pytest.mark.parametrize("every", ["1s", "1m", "1h", "1d"])
@pytest.mark.parametrize("rate", [0.003, 0.5])
def test_rows_that_are_alike_by_chance_pass(tmp_path, every, rate):
    for part in range(4):
        rows = coarse(decisions(0, 5000, seed=part, rates=(rate, rate)), every).drop("id", "user")
        (rows.sort("action", "click") if part > 1 else rows).write_parquet(tmp_path / f"{part}.parquet")
    assert not {"copied_file", "repeated_rows"} & failed(evaluate(tmp_path, time="ts").to_dict()).keys()


def test_an_id_counts_once_across_files_and_spills(tmp_path, monkeypatch):
    monkeypatch.setattr("ope.tasks.sources.shuffle.ROWS_IN_MEMORY", 2000)
    monkeypatch.setattr("ope.tasks.sources.readers.FULL_ROWS", 500)
    rows = decisions(0, 6000)
    for part, start in enumerate(range(0, 6000, 1000)):
        piece = rows.slice(start, 1500)
        piece.write_csv(tmp_path / f"{part}.csv") if part % 2 else piece.write_parquet(tmp_path / f"{part}.parquet")
    result = evaluate(tmp_path, id="id")
    assert result.counts == {"read": 8500, "repeated": 2500, "evaluated": 6000}
    assert result.candidates["good"].value == pytest.approx(evaluate(rows).candidates["good"].value)


def test_an_id_counts_once_across_nights(tmp_path):
    project = Project(tmp_path, CONFIG.replace("[logs]", '[logs]\nid = "id"')).log(0, 1, 2)
    project.night(2)

    def resent(number, days):
        return decisions(number).head(600).with_columns(pl.col("ts").dt.offset_by(f"{days}d"))

    project.write(f"logs/date={day(3)}/0.parquet", pl.concat([decisions(3), resent(2, 1), resent(1, 0)]))
    for result in (project.night(3), project.scratch(3)):
        assert (result["rows"], result["counts"]["repeated"], verdicts(result)["good"]) == (8000, 1200, "launch")
    project.write(f"logs/date={day(3)}/1.parquet", resent(0, 3))
    assert verdicts(project.night(3))["good"] == "invalid"
    project.edit("[logs]", "[logs]\nid_days = 3")
    assert project.night(3)["rows"] == 8000


def test_an_id_that_names_different_decisions_is_refused():
    rows = pl.concat([decisions(0), decisions(1)]).with_columns(id=np.arange(4000) % 2000)
    with pytest.raises(ope.InputError, match="names two decisions"):
        evaluate(rows, id="id", action="action", time="ts")
    assert evaluate(rows, id="id", action="action", time="ts", id_days=0).rows == 4000


@pytest.mark.parametrize("layout", ["logs/all.parquet", "logs/date=%F/0.parquet", "logs/%F.csv"])
def test_a_window_sees_repeats_whose_originals_lie_before_it(tmp_path, layout):
    project = Project(tmp_path, CONFIG.replace("[logs]", '[logs]\nid = "id"'))
    logs = pl.concat(decisions(number, 1000) for number in range(-6, 4))

    def write(rows):
        for (name,), each in rows.group_by(pl.col("ts").dt.strftime(layout)):
            project.write(name, each)

    write(logs)
    assert "copied_file" not in failed(project.night(3))
    write(pl.concat([logs, decisions(-5, 1000).filter(click=1).with_columns(pl.col("ts") + pl.duration(days=7))]))
    for result in (project.night(3), project.night(3), project.scratch(3)):
        (reason,) = result["candidates"]["good"]["reasons"]
        assert verdicts(result)["good"] == "invalid" and "id_days" in reason["remedy"]
    project.edit("[logs]", "[logs]\nid_days = 7")
    result = project.night(3)
    assert (verdicts(result)["good"], result["rows"]) == ("launch", 4000)
