"""Logs that go through `prepare` give what the prepared logs would."""

import json
import tomllib

import polars as pl
import pytest

import ope
from ope.flows.init import propose
from ope.tasks.sources import schema
from tests.nights import NO_USERS, Project, day, decisions, figures

SESSIONS = pl.DataFrame(
    {"kind": ["view", "ping", "view"], "clicks": ["1 0", None, "1 1 0"], "propensity": 0.5, "target": 0.5}
)


def flatten(rows):
    views = rows.filter(kind="view")
    return views.with_columns(reward=pl.col("clicks").str.split(" ")).explode("reward")


@pytest.mark.parametrize("write", [None, "write_csv", "write_parquet", "write_ndjson"])
def test_it_may_drop_split_and_explode(tmp_path, write):
    for name in "ab" if write else "":
        getattr(SESSIONS, write)(tmp_path / name)
    result = ope.evaluate(tmp_path if write else pl.concat([SESSIONS] * 2), prepare=flatten, id=False)
    assert (result.rows, result.logged_value) == (10, pytest.approx(0.6))
    assert result.notes == {"rows before prepare": 6, "rows after prepare": 10}


@pytest.mark.parametrize(
    ("prepare", "said"),
    [
        (flatten, r"logs\.csv row 4: x\)"),
        (lambda rows: flatten(rows).select("reward", "propensity", "target"), r"logs\.csv x\)"),
        (
            lambda rows: rows.select("propensity", "target", reward=pl.col("clicks").str.tail(1).fill_null(0)),
            "row 4: x",
        ),
    ],
)
def test_a_fault_names_the_row_that_it_came_from_where_that_is_known(tmp_path, prepare, said):
    SESSIONS.with_columns(clicks=pl.Series(["1 0 0 0", None, "1 x"])).write_csv(tmp_path / "logs.csv")
    with pytest.raises(ope.InputError, match=said):
        ope.evaluate(tmp_path, prepare=prepare)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda rows: rows.select(reward=pl.sum_horizontal(pl.all()), target=0.5),
        lambda rows: rows.select(reward=pl.sum_horizontal(pl.selectors.numeric()), target=0.5),
        lambda rows: pl.DataFrame({"reward": rows.to_numpy().sum(axis=1), "target": 0.5}),
        lambda rows: rows.lazy().select(reward=pl.concat_list(pl.all()).list.sum(), target=0.5),
    ],
)
def test_the_row_numbers_do_not_leak_into_a_sum(prepare):
    assert ope.evaluate({"a": [1, 2], "b": [10, 20]}, prepare=prepare, propensity=0.5).logged_value == 16.5


def test_slates_made_from_one_row_stay_apart():
    logs = {"pages": [[[0, 1], [1, 0]], [[1, 0]]], "click": [[[1, 0], [1, 1]], [[0, 0]]]}
    policy = {"uniform": 2}
    keywords = {"shown": "pages", "reward": "click", "production": policy, "candidates": {"c": policy}}
    result = ope.evaluate(logs, prepare=lambda rows: rows.explode("pages", "click"), **keywords)
    assert (result.rows, result.logged_value) == (3, 1)


@pytest.mark.parametrize(
    ("prepare", "said"),
    [
        (
            lambda rows: rows["clciks"],
            r"prepare raised ColumnNotFoundError.*test_prepare.py, line \d+(.|\n)*kind \(String",
        ),
        (lambda rows: None, "returned nothing"),
        (lambda rows: rows.to_pandas(), "returned a pandas DataFrame"),
        (lambda rows: rows.clear(), "0 rows to evaluate"),
        (lambda rows: rows.rename({"kind": "rewards"}), "Did you mean 'rewards'"),
        ("absent.py:flatten", "Loading absent.py:flatten"),
        ("flatten", "file.py:function"),
    ],
)
def test_a_mistake_is_named(prepare, said):
    with pytest.raises(ope.InputError, match=said):
        ope.evaluate(SESSIONS, prepare=prepare)


def test_events_take_it_too():
    logs = {"id": [1, 2], "ts": ["2024-05-01 09:00"] * 2, "propensity": 0.5, "target": 0.5}
    clicks = {"ids": [[0], [1, 7], [0]], "ts": ["2024-05-01 08:00", "2024-05-01 09:05", "2024-05-01 12:00"]}
    events = {"path": clicks, "time": "ts", "on": ["id"], "window": "1h", "value": 1}
    events["prepare"] = lambda rows: rows.explode("ids").rename({"ids": "id"})
    result = ope.evaluate(logs, time="ts", rewards={"click": {"events": events}})
    assert result.logged_value == 0.5
    assert [result.notes[f"click event rows {when} prepare"] for when in ("before", "after")] == [3, 4]


def test_a_late_value_widens_what_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "ROWS_LOOKED_AT", 1)
    (tmp_path / "a.csv").write_text("code,propensity,target\n10,0.5,0.5\n")
    (tmp_path / "b.csv").write_text("code;propensity;target\n01;0.5;0.5\n")
    result = ope.evaluate(tmp_path, prepare=lambda rows: rows.with_columns(reward=rows["code"].dtype == pl.String))
    assert result.logged_value == 1


PREPARE = """import polars as pl

def flatten(rows):
    return rows.filter(pl.col("bot").is_null()).unnest("decision")
"""


def test_nights_work_through_it_and_its_version_binds_the_verdict(tmp_path):
    """Only the first day has the key `bot`, and the time itself is prepared."""
    project = Project(tmp_path, NO_USERS.replace("[logs]", '[logs]\nprepare = "prepare.py:flatten"'))
    (tmp_path / "prepare.py").write_text(PREPARE)
    (tmp_path / "logs").mkdir()
    for number in range(4):
        rows = decisions(number, 1000).select(decision=pl.struct(pl.all()))
        rows = rows.with_columns(bot=pl.when(pl.row_index() < 10).then(True)) if number == 0 else rows
        rows.write_ndjson(tmp_path / "logs" / f"{day(number)}.jsonl")
        night = project.night(number)
    scratch = project.scratch(3)
    assert night["notes"] == scratch["notes"] == {"rows before prepare": 4000, "rows after prepare": 3990}
    assert figures(night) == pytest.approx(figures(scratch))
    assert project.gate() == "launch"
    (tmp_path / "prepare.py").write_text(PREPARE.replace('"decision")', '"decision").with_columns(good="bad")'))
    assert project.gate() not in ("launch", "hold", "reject")
    assert project.night(3)["candidates"]["good"]["verdict"] == "reject"


def test_init_works_through_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (f"u{n}\t{json.dumps({'action': n % 2, 'click': n % 3 // 2, 'propensity': 0.5})}\n" for n in range(60))
    (tmp_path / "logs.tsv").write_text("".join(lines).replace('"', "'"))
    (tmp_path / "prepare.py").write_text(
        "def flatten(rows):\n"
        "    return rows.hstack(rows['body'].str.replace_all(\"'\", '\"').str.json_decode().struct.unnest())\n"
    )
    text = propose("logs.tsv", header=["user_id", "body"], prepare="prepare.py:flatten")
    assert tomllib.loads(text)["logs"].items() >= {"user": "user_id", "action": "action"}.items()
    (tmp_path / "ope.toml").write_text(text)
    monkeypatch.chdir(tmp_path.parent)
    assert ope.evaluate(config=tmp_path / "ope.toml").logged_value == pytest.approx(1 / 3)


@pytest.mark.parametrize(("key", "value"), [("prepare", pl.DataFrame.clear), ("where", "age > 99")])
def test_a_filter_that_drops_every_row_is_suspected(key, value):
    with pytest.raises(ope.InputError, match=f"Check that some rows pass {key}, and then"):
        ope.evaluate({"reward": [0, 1], "age": 30, "propensity": 0.5, "target": 0.5}, **{key: value})
