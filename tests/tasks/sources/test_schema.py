"""Users' code sees a column in one type, which holds all its values wherever they lie."""

import json

import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.sources import schema
from ope.tasks.sources.formats import text
from tests.nights import NO_USERS, Project, day, decisions, figures
from tests.tasks.sources.reading import RAW, batches


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 400)
    monkeypatch.setattr(text, "_HEAD", 100)


@pytest.mark.parametrize(
    ("usual", "odd", "dtype", "values"),
    [
        ("10115", "01067", pl.String, {"10115", "01067"}),
        ("2.10", "2.x", pl.String, {"2.10", "2.x"}),
        ("+49", "none", pl.String, {"+49", "none"}),
        ("1", "0.5", pl.Float64, {1, 0.5}),
        ("", "7", pl.Int64, {None, 7}),
        ("True", "", pl.Boolean, {True, None}),
    ],
)
@pytest.mark.parametrize("place", [0, 150, 299])
def test_one_odd_cell_types_its_whole_column(tmp_path, small_blocks, usual, odd, dtype, values, place):
    (tmp_path / "a.csv").write_text("n,x\n" + "".join(f"1,{odd if n == place else usual}\n" for n in range(300)))
    (batch,) = batches(tmp_path, x=RAW)
    assert (batch["x"].dtype, set(batch["x"])) == (dtype, values)


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        (pl.Series([1], dtype=pl.Int8), [0.5], [1.0, 0.5]),
        ([7], ["a"], ["7", "a"]),
        (pl.Series(["a"], dtype=pl.Categorical), ["b"], ["a", "b"]),
        ([[1]], [[0.5]], [[1.0], [0.5]]),
        ([{"a": 1}], [{"b": "x", "a": 0.5}], [{"a": 1.0, "b": None}, {"a": 0.5, "b": "x"}]),
    ],
)
def test_files_may_type_a_column_differently(tmp_path, one, other, both):
    pl.DataFrame({"x": one}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"x": other}).write_parquet(tmp_path / "b.parquet")
    (batch,) = batches(tmp_path, x=RAW)
    assert batch["x"].to_list() == both


def test_a_key_that_most_lines_leave_out_is_empty_there(tmp_path, small_blocks):
    lines = [{"judge": 1, "propensity": 0.5, "target": 0.5} | ({"human": 0} if n == 70 else {}) for n in range(100)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert ope.evaluate(tmp_path, expression="coalesce(human, judge)").logged_value == pytest.approx(0.99)
    assert batches(tmp_path, everything=True)[0]["human"].count() == 1
    with pytest.raises(ope.InputError, match="there is no column 'humna'"):
        ope.evaluate(tmp_path, expression="coalesce(humna, judge)")


def by_zip(batch):
    return batch["zip"].str.starts_with("1").cast(pl.Float64) * 0.5


def test_a_pass_starts_again_when_a_late_cell_outgrows_the_types(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "ROWS_LOOKED_AT", 1)
    for name, code in (("a", "10115"), ("b", "01067")):
        logs = pl.DataFrame({"zip": [code] * 50, "reward": np.arange(50) % 2, "propensity": 0.5})
        logs.write_csv(tmp_path / f"{name}.csv", separator="," if name == "a" else "\t")
    (candidate,) = ope.evaluate(tmp_path, candidates={"c": by_zip}).candidates.values()
    assert candidate.estimate("ips").value == pytest.approx(0.25)


def test_nights_settle_on_the_types_of_one_look(tmp_path):
    """The function favours the better action only while it gets the column as text."""
    project = Project(tmp_path, NO_USERS.replace('target = "good"', 'function = "policy.py:act"'))
    (tmp_path / "policy.py").write_text("def act(b):\n    return b['bad' if b['zip'].dtype.is_numeric() else 'good']\n")

    def lift_after(number, code, last):
        logs = decisions(number).with_columns(zip=pl.lit(code))
        project.write(f"logs/date={day(number)}/0.csv", logs)
        night = project.night(last)
        assert figures(night) == pytest.approx(figures(project.scratch(last)))
        return night["candidates"]["good"]["lift"]

    lift_after(0, "10115", 0)
    assert lift_after(1, "10115", 1) < 0
    assert lift_after(2, "01067", 2) > 0
    assert lift_after(2, "10115", 2) < 0


def test_a_key_that_one_nights_lines_all_leave_out_is_empty_there(tmp_path):
    project = Project(tmp_path, NO_USERS.replace("[logs]", '[logs]\nwhere = "bot is null"'))
    for number, logs in enumerate([decisions(0).with_columns(bot=pl.lit("crawler")), decisions(1)]):
        (folder := tmp_path / f"logs/date={day(number)}").mkdir(parents=True)
        logs.write_ndjson(folder / "0.jsonl")
        night = project.night(number)
    assert night["counts"]["evaluated"] == len(logs)
    assert figures(night) == pytest.approx(figures(project.scratch(1)))
