"""Filters and formulas give what the same arithmetic on a copy of the logs would."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import Feed
from tests.nights import CONFIG, Project, day, decisions, figures

LOGS = pl.DataFrame(
    {
        "Click": [True, True, False, True, False, True],
        "hide": [False, True, False, False, True, False],
        "spend": [10, 900, 0, 40, 0, 600],
        "is_bot": [0, 0, 0, 1, 0, 0],
        "country": ["DE", "DE", "DE", "DE", "FR", None],
        "ts": [f"2024-05-01T0{hour}:00:00" for hour in range(6)],
        "action": [0, 1, 0, 1, 0, 1],
        "propensity": 0.5,
        "target": 0.5,
    }
)


def value(expression, logs=LOGS, **keywords):
    return ope.evaluate(logs, rewards={"r": {"expression": expression}}, **keywords).logged_value


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ndjson"])
def test_every_format_gives_the_same(tmp_path, write):
    getattr(LOGS, write)(tmp_path / "logs")
    rewards = {"r": {"expression": "click - 0.2 * hide"}}
    result = ope.evaluate(tmp_path / "logs", where="not is_bot and country = 'DE'", rewards=rewards)
    assert result.logged_value == pytest.approx(1.8 / 3)
    assert result.counts == {"read": 6, "filtered": 3, "evaluated": 3}


@pytest.mark.parametrize(
    ("expression", "total"),
    [("click - hide", 2), ("spend / 20", 77.5), ("case when spend > 20 then 1 else 0.5 end", 4.5), ("spend > 0", 4)],
)
def test_expressions(expression, total):
    assert value(expression) == pytest.approx(total / 6)


@pytest.mark.parametrize(
    ("where", "rows"),
    [("is_bot", 1), ("country in ('FR', 'IT') or country is null", 2), ("extract(hour from ts) >= 2", 4)],
)
@pytest.mark.parametrize("time", [None, "ts"])
def test_conditions(where, rows, time):
    assert ope.evaluate(LOGS, reward="click", where=where, time=time).rows == rows


@pytest.mark.parametrize(
    "expression",
    [
        "spend - avg(spend)",
        "lag(spend) over (order by ts)",
        "spend in (select x from read_csv('x.csv'))",
        "spend in (from self)",
        "spend) as value from other --",
        "spend; drop table self",
        "spend * random()",
        '"sum"(spend)',
        "unnest(spend)",
        "",
    ],
)
def test_an_expression_reads_only_its_row(expression):
    with pytest.raises(ope.ConfigError):
        value(expression)


@pytest.mark.parametrize(("expression", "said"), [("spnd", "Did you mean 'spend'"), ("country", "not a number")])
def test_mistakes_are_named(expression, said):
    with pytest.raises(ope.InputError, match=said):
        value(expression)


@pytest.mark.parametrize("where", ["ACTION = 1", "hide", "propensity > 0.1", "target > 0"])
def test_a_filter_on_what_follows_from_the_action_is_refused(where):
    with pytest.raises(ope.ConfigError, match="biases the answer"):
        value("click - hide", where=where, action="action")


def test_a_filter_keeps_episodes_whole():
    logs = LOGS.with_columns(episode=pl.Series([1, 1, 1, 2, 3, 3]), step=pl.Series([0, 1, 2, 0, 0, 1]))
    keywords = {"episode": "episode", "step": "step", "reward": "spend"}
    assert ope.evaluate(logs, where="not is_bot", **keywords).logged_value == 755
    with pytest.raises(ope.InputError, match="some rows of one episode"):
        ope.evaluate(logs, where="country is not null", **keywords)


def test_winsorizing_reports_its_share():
    result = ope.evaluate(LOGS, rewards={"spend": {"winsorize_at": 500, "range": [0, 800]}})
    assert result.logged_value == 1050 / 6
    assert next(check.observed for check in result.checks if check.check == "winsorized") == 2 / 6


def test_lists_are_taken_item_by_item():
    logs = Feed.build().draw(500, np.random.default_rng(0)).with_columns(bonus=2)
    policy = {"scores": "production_scores", "actions": "offered", "temperature": 1}
    keywords = {"shown": "shown", "production": policy, "candidates": {"copy": policy}, "where": "user_id % 2 = 0"}
    kept = logs.filter(pl.col("user_id") % 2 == 0)
    clicks, revenue = (kept[name].explode().to_numpy() for name in ("clicks", "revenue"))
    result = ope.evaluate(
        logs, rewards={"r": {"expression": "bonus * clicks + revenue", "winsorize_at": 3}}, **keywords
    )
    assert result.logged_value == pytest.approx(np.minimum(2 * clicks + revenue, 3).sum() / kept.height)
    assert result.counts == {"read": 500, "filtered": 500 - kept.height, "evaluated": kept.height}
    assert value("array_sum(clicks)", logs, **keywords) == pytest.approx(clicks.sum() / kept.height)


def test_events_of_filtered_rows_are_not_orphans(tmp_path):
    logs = decisions(0, 400)
    logs.select("id", ts=pl.col("ts") + timedelta(seconds=5)).write_parquet(tmp_path / "events.parquet")
    events = {"path": str(tmp_path / "events.parquet"), "time": "ts", "on": ["id"], "window": "1m", "value": 1}
    result = ope.evaluate(logs, time="ts", where="user < 50", candidates="good", rewards={"r": {"events": events}})
    assert "orphaned r events" not in result.notes


def test_nights_add_up_to_one_look(tmp_path):
    config = CONFIG.replace("[logs]", '[logs]\nwhere = "user % 3 > 0"')
    project = Project(tmp_path, config.replace("range = [0, 1]", 'expression = "5 * click"\nwinsorize_at = 2'))
    project.log(0, 1, 2).night(2)
    night, scratch = project.log(3).night(3), project.scratch(3)
    assert night["days_read"] == [str(day(3))]
    assert (night["counts"], night["notes"]) == (scratch["counts"], scratch["notes"])
    assert figures(night) == pytest.approx(figures(scratch))


@pytest.mark.parametrize(
    ("where", "rows"), [("is_bot = '0'", 5), ("is_bot <> '0'", 1), ("spend > '30' and is_bot = 0", 2)]
)
def test_a_quoted_number_meets_a_column_of_numbers_as_a_number(where, rows):
    assert ope.evaluate(LOGS, reward="click", where=where).counts["evaluated"] == rows


VERSIONS = pl.DataFrame(
    {
        "app": ["2.1", "2.10", "2.10", "3", None, "2.1"],
        "zip": ["7", "10", "7", "7", "10", "10"],
        "account": [f"90071992547409{end}" for end in ("92", "93", "92", "92", "93", "93.5")],
        "beta": ["True", "False", "True", "True", "False", "False"],
        "spend": [1, 100, 5, 40, 0, 9],
        "reward": [1, 2, 4, 8, 16, 32],
        "propensity": 0.5,
        "target": 0.5,
    }
)


@pytest.mark.parametrize(
    ("condition", "total"),
    [
        ("app = '2.10'", 6),
        ("'2.10' <> (app)", 41),
        ("app in ('2.10', '3.0')", 6),
        ("not app is distinct from '2.10'", 6),
        ("coalesce(app, 'none') = '2.10'", 6),
        ("case app when '2.10' then spend else 0 end > 9", 2),
        ("if(spend > 9, app, zip) = '2.10'", 2),
        ("spend * cast(app = '2.10' as int) > 9", 2),
        ("app like '%.10'", 6),
        ("app::text = '2.10' or length(app) = 1", 14),
        ("app || '-' || zip = '2.10-7'", 4),
        ("left(app, 4) = '2.10'", 6),
        ("cast(app as text) > '2.1'", 14),
        ("zip not in ('007', '10')", 13),
        ("account = '9007199254740993'", 18),
        ("beta <> 'True'", 50),
        ("app = '2.10' and spend = '100'", 2),
        ("app = '2.10' and spend between 9 and 200", 2),
        ("spend >= '0' and app = '3'", 8),
        ("coalesce(spend, '0') > 9", 10),
    ],
)
@pytest.mark.parametrize("write", ["write_csv", "write_parquet"])
def test_a_column_that_meets_text_is_compared_as_it_was_written(tmp_path, write, condition, total):
    getattr(VERSIONS, write)(tmp_path / "logs")
    result = ope.evaluate(tmp_path / "logs", where=condition, user=False)
    assert result.logged_value * result.rows == pytest.approx(total)
    assert value(f"if({condition}, reward, 0)", tmp_path / "logs", user=False) == pytest.approx(total / 6)


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ndjson"])
def test_times_that_are_text_are_compared_as_times(tmp_path, write, zone):
    getattr(LOGS.with_columns(pl.col("ts").str.to_datetime(time_zone=zone)), write)(tmp_path / "logs")
    for where, rows in [
        ("ts >= '2024-05-01 02:00:00'", 4),
        ("ts <= '2024-05-01T02:00'", 3),
        ("ts > '2024-05-01' and cast(ts as text) like '2024-05-01%'", 5),
    ]:
        assert ope.evaluate(tmp_path / "logs", reward="click", where=where).rows == rows


@pytest.mark.filterwarnings("ignore:`is_in` with a collection")
def test_any_takes_a_list():
    logs = LOGS.with_columns(tags=pl.format('["{}", "x"]', "country"))
    assert ope.evaluate(logs, reward="click", where="'DE' = any(tags)").rows == 4
    for where in ("'DE' = any(country)", "is_bot = any(spend)"):
        with pytest.raises(ope.InputError, match="a list is required"):
            ope.evaluate(logs, reward="click", where=where)


def test_a_space_after_each_comma_is_no_part_of_the_text(tmp_path):
    (tmp_path / "logs.csv").write_text(LOGS.write_csv().replace(",", ", "))
    assert ope.evaluate(tmp_path, reward="click", where="country = 'DE'").rows == 4


def test_a_folders_value_is_compared_as_it_was_written(tmp_path):
    for app, rows in (("2.1", VERSIONS[:2]), ("2.10", VERSIONS[2:])):
        rows.drop("app").write_parquet(tmp_path / f"app={app}/0.parquet", mkdir=True)
    assert ope.evaluate(tmp_path, where="app = '2.10'", user=False).rows == 4


@pytest.mark.parametrize(
    "where",
    [
        "spend > '30'",
        "spend between '1' and '40'",
        "app >= '2.10'",
        "is_bot <> '1'",
        "is_bot in ('0.5', '1')",
    ],
)
def test_a_comparison_that_depends_on_a_guessed_type_is_refused(tmp_path, where):
    VERSIONS.with_columns(is_bot=pl.row_index() % 2 * 1.0).write_csv(tmp_path / "logs")
    with pytest.raises(ope.InputError, match="Drop the quotes"):
        ope.evaluate(tmp_path / "logs", where=where)


SLATES = pl.DataFrame(
    {
        "shown": [["2.1", "2.10"], ["2.10"], ["7", "2.1"], ["7", "2.10"]],
        "spend": [[50.0, 0.5], [1.0], [0.0, 3.0], [1.0, 1.0]],
        "click": [[True, False], [True], [False, True], [True, True]],
        "share": ["900%", "50%", "0%", "100%"],
        "propensity": 0.5,
        "target": 0.5,
    }
)


def write_lists_as_text(rows, path, spell=json.dumps):
    lists = (pl.Series(each.name, map(spell, each.to_list())) for each in rows if each.dtype == pl.List)
    rows.with_columns(lists).write_csv(path)
    return path


@pytest.mark.parametrize(
    ("reward", "total"),
    [
        ({"column": "spend", "winsorize_at": 2}, 7.5),
        ({"column": "click", "winsorize_at": 0.5}, 2.5),
        ({"column": "share", "winsorize_at": 2}, 3.5),
        ({"expression": "spend * 2", "winsorize_at": 4}, 15),
        ({"expression": "spend * click"}, 56),
        ({"expression": "if(shown = '2.10', spend, 0)"}, 2.5),
        ({"expression": "array_sum(spend)"}, 56.5),
        ({"expression": "spend[1] * array_contains(shown, '2.10')"}, 52),
    ],
)
@pytest.mark.parametrize("spell", [json.dumps, str])
def test_lists_may_be_text(tmp_path, reward, total, spell):
    for logs in (SLATES, write_lists_as_text(SLATES, tmp_path / "logs.csv", spell)):
        assert ope.evaluate(logs, shown="shown", rewards={"r": reward}).logged_value == pytest.approx(total / 4)


@pytest.mark.parametrize(("spend", "said"), [("[1, lots]", "lots"), (None, "row 1"), ("[1]", "2 shown, 1 in")])
def test_a_bad_list_is_still_reported_when_it_is_winsorized(spend, said):
    logs = SLATES.with_columns(spend=pl.Series([spend, "[1]", "[1, 2]", "[1, 2]"]))
    with pytest.raises(ope.InputError, match=said):
        ope.evaluate(logs, shown="shown", reward="spend", winsorize_at=2)


@pytest.mark.parametrize("id_", [None, "event"])
@pytest.mark.parametrize("reward", [{"column": "spend"}, {"expression": "spend"}])
def test_lists_may_be_text_in_only_some_files(tmp_path, id_, reward):
    rows = SLATES.with_row_index("event")
    rows[:2].write_parquet(tmp_path / "a.parquet")
    write_lists_as_text(rows[[2, 3, 0] if id_ else [2, 3]], tmp_path / "b.csv")
    result = ope.evaluate(tmp_path, shown="shown", id=id_, rewards={"r": reward | {"winsorize_at": 2}})
    assert result.logged_value == pytest.approx(7.5 / 4)
