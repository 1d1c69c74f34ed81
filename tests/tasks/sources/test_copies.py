import shutil

import polars as pl
import pytest

import ope
from tests.nights import Project, day, decisions, failed, verdicts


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
    rows.with_columns(rows["click"].scatter(499, 1 - rows["click"][499])).write_csv(original.with_name("b.csv"))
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
