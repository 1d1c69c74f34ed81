"""An expression gives what the same arithmetic by hand would, whatever types its columns were stored in."""

import json
import sqlite3
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import ope
from ope.config.source import Source
from ope.tasks.scan import formulas
from ope.tasks.sources import frame_part, list_parts, read
from ope.tasks.sources.base import ReadLog


def stored(rows, folder, form):
    """The source and parts of these rows in one form."""
    if form == "frame":
        return Source(), [frame_part(rows)]
    path = folder / f"rows.{form}"
    if form == "csv":
        rows.with_columns(
            pl.Series(s.name, [v and json.dumps(v) for v in s.to_list()], pl.String) for s in rows if s.dtype == pl.List
        ).write_csv(path)
    elif form == "quoted.jsonl":
        rows.cast({pl.selectors.numeric(): pl.String}).write_ndjson(path)
    else:
        rows.write_ndjson(path)
    return Source(path=str(path)), list_parts(Source(path=str(path)))


def worked_out(expression, source, parts):
    (batch,) = read(source, parts, formulas.inputs(expression), ReadLog())
    number, *bad = formulas.Formulas(source, parts, "UTC").reward("r", expression, batch, by_item=False)
    return bad[0].to_list() if bad else number.to_list()


ROWS = pl.DataFrame(
    {
        "flag": [True, False, None],
        "small": pl.Series([200, 0, 7], dtype=pl.UInt8),
        "id": [2**62 + 1, 2**62 + 2, 5],
        "hash": pl.Series([2**64 - 1, 2**64 - 2, 3], dtype=pl.UInt64),
        "price": pl.Series([0.1, 2.5, None], dtype=pl.Float32),
        "limit": [1000, 0, 10],
        "name": ["it's", "b-07", None],
        "at": [datetime(2024, 5, 1, 9), datetime(2024, 5, 2), datetime(2024, 5, 3, 23)],
        "since": [datetime(2024, 5, 1), datetime(2024, 4, 1), datetime(2024, 5, 4)],
        "ids": [[5, 200], [1], None],
        "costs": [[1.5, 2.0], [4.0], None],
    }
)
CASES = {
    "flag + flag - 3": [-1, -3, None],
    "small + small - 401": [-1, -401, -387],
    "-small * small": [-40_000, 0, -49],
    "pow(small, 10)": [200.0**10, 0, 7**10],
    "id * id * id > 0": [1, 1, 1],
    "small * 4000000000 * 4000000000 * 4000000000": [200 * 4e9**3, 0, 7 * 4e9**3],
    "id % 2": [1, 0, 1],
    "(id * 3 + 1) % 10": [((2**62 + 1) * 3 + 1) % 10, ((2**62 + 2) * 3 + 1) % 10, 6],
    "hash % 2 + (hash = 18446744073709551615)": [2, 0, 1],
    "id in (4611686018427387905, 5)": [1, 0, 1],
    "length(name) - 5": [-1, -1, None],
    "price = 0.1": [1, 0, None],
    "coalesce(price, 0) in (0.1, 0)": [1, 0, 1],
    "small < limit": [1, 0, 1],
    "small = limit": [0, 1, 0],
    "greatest(small, limit)": [1000, 0, 10],
    "small not between 1 and 10": [1, 1, 0],
    "small in (limit, 7)": [0, 1, 1],
    "round(small / 3, 1)": [66.7, 0, 2.3],
    "div(small, 3) + mod(small, 3) + abs(-1) + ceil(0.5) + floor(pi())": [73, 5, 8],
    "case small when 0 then 1 when 7 then 0.5 end": [None, 1, 0.5],
    "flag is true": [1, 0, 0],
    "flag is not null xor small = 0": [1, 0, 0],
    "small > 0 xor small > 7 and limit > 0": [0, 0, 1],
    "cast(small as decimal(10, 2)) + '1'::double precision": [201, 1, 8],
    "small / limit > 0.5": [0, None, 1],
    "flag <=> null": [0, 0, 1],
    "flag = 'true'": [1, 0, None],
    "name = 'it''s'": [1, 0, None],
    "name not like 'b%'": [1, 0, None],
    "name ~* '^B' and name !~ 'x'": [0, 1, None],
    "try_cast(split_part(name, '-', 2) as int)": [None, 7, None],
    "position('-' in name) + length(trim(both 'b' from substring(name from 1 for 2)))": [2, 3, None],
    "cast(small + 1 as text) = '201'": [1, 0, 0],
    "at > since": [1, 1, 0],
    "at - since > interval '1 day'": [0, 1, 0],
    "at + interval '2 hours' >= date '2024-05-04'": [0, 0, 1],
    "at in ('2024-05-02', '2024-05-01 09:00:00')": [1, 1, 0],
    "date(at) = '2024-05-03'": [0, 0, 1],
    "extract(hour from at) + date_part('day', at)": [10, 2, 26],
    "at >= '2024-05-02T01:00:00+02:00'": [0, 1, 1],
    "small = any(ids)": [1, 0, 0],
    "small <> all(ids)": [0, 1, 1],
    "small = any(array[0, 7])": [0, 1, 1],
    "array_length(ids) - 3": [-1, -2, None],
    "ids[1] - costs[1]": [3.5, -3, None],
    "array_sum(coalesce(costs, array[0]))": [3.5, 4, 0],
    "array_length(coalesce(ids, array[]))": [2, 1, 0],
    "array_upper(ids) + array_mean(array[small, 0])": [300, 1, None],
    "ids is null": [0, 0, 1],
}


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "quoted.jsonl"])
def test_every_form_gives_the_values_worked_out_by_hand(tmp_path, form):
    source = stored(ROWS, tmp_path, form)
    assert {expression: worked_out(expression, *source) for expression in CASES} == {
        expression: pytest.approx(expected) for expression, expected in CASES.items()
    }


def random_number(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "flag", "x", "3", "0.5", "-2"])
    one, other, test = random_number(rng, depth - 1), random_number(rng, depth - 1), random_test(rng, depth - 1)
    forms = [f"({one} {sign} {other})" for sign in "+-*"] + [f"coalesce({one}, {other})", f"nullif({one}, {other})"]
    return rng.choice([*forms, f"abs({one})", f"case when {test} then {one} else {other} end", f"({test})"])


def random_test(rng, depth):
    one, other = random_number(rng, depth), random_number(rng, depth)
    tests = [f"{one} {sign} {other}" for sign in ("=", "<>", "<", ">=")] + [f"{one} is null", f"{one} in (0, 1, 200)"]
    return f"not ({rng.choice(tests)}) {rng.choice(['and', 'or'])} {rng.choice(tests)}"


@pytest.mark.parametrize("form", ["frame", "csv", "quoted.jsonl"])
def test_random_expressions_agree_with_sqlite(tmp_path, form):
    rng = np.random.default_rng(0)
    cells = {"a": [0, 1, 200, 255], "b": [-128, 1, 9, 10, None], "flag": [True, False, None], "x": [0.5, 1.0, -2.0]}
    rows = pl.DataFrame({name: [each[i] for i in rng.integers(len(each), size=40)] for name, each in cells.items()})
    database = sqlite3.connect(":memory:")
    database.execute("create table rows (a, b, flag, x)")
    database.executemany("insert into rows values (?, ?, ?, ?)", rows.rows())
    source = stored(rows.cast({"a": pl.UInt8, "b": pl.Int8}), tmp_path, form)
    for expression in (random_number(rng, 2) for _ in range(60)):
        expected = [value for (value,) in database.execute(f"select {expression} from rows")]
        assert worked_out(expression, *source) == expected, expression
    database.close()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("spend * 2", [None, "N/A in spend is not a number", None]),
        ("spend > cost", [None, "N/A in spend is not a number", None]),
        ("spend", [None, "N/A in spend is not a number", None]),
        ("not cost", ["9 in cost is not true or false", None, None]),
        ("case when spend = 'N/A' then 0 else spend * 2 end", [20, 0, 4]),
        ("nullif(spend, 'N/A') + 1", [11, None, 3]),
        ("coalesce(try_cast(spend as double), 0)", [10, 0, 2]),
        ("cost > 0 and spend > 5", [1, 0, 0]),
        ("true or spend > 5", [1, 1, 1]),
        ("if(false, spend * 2, 3)", [3, 3, 3]),
    ],
)
@pytest.mark.parametrize("form", ["frame", "csv", "jsonl"])
def test_a_bad_cell_is_named_only_where_it_is_read(tmp_path, form, expression, expected):
    rows = pl.DataFrame({"spend": ["10", "N/A", "2"], "cost": [9, 0, 1]})
    assert worked_out(expression, *stored(rows, tmp_path, form)) == expected


def test_numbers_are_spelled_as_in_any_other_column(tmp_path):
    (tmp_path / "rows.csv").write_text("spend;share\n1.234;0,5\n987;25%\n")
    source = Source(path=str(tmp_path))
    assert worked_out("spend * share", source, list_parts(source)) == [617, 246.75]


@pytest.mark.parametrize("keys", [{"where": "spend >= 0"}, {"expression": "spend * 2"}])
def test_a_bad_cell_is_a_bad_row(tmp_path, keys):
    spend = ["1"] * 98 + ["N/A", "1"]
    pl.DataFrame({"spend": spend, "reward": 2, "propensity": 0.5, "target": 0.5}).write_csv(tmp_path / "logs.csv")
    with pytest.raises(ope.InputError, match=r"logs\.csv row 100: N/A in spend is not a number"):
        ope.evaluate(tmp_path, **keys)
    result = ope.evaluate(tmp_path, max_bad_fraction=0.02, **keys)
    assert (result.logged_value, result.counts) == (2, {"read": 100, "set_aside": 1, "evaluated": 99})


def test_a_bad_cell_in_where_goes_with_its_episode():
    logs = pl.DataFrame({"episode": [1, 1, 2, 2, 3], "step": [0, 1, 0, 1, 0], "age": ["1", "?", "30", "?", "40"]})
    logs = logs.with_columns(reward=1, propensity=0.5, target=0.5)
    result = ope.evaluate(logs, episode="episode", step="step", where="age > 18", max_bad_fraction=0.9)
    assert result.counts == {"read": 5, "filtered": 2, "set_aside": 2, "evaluated": 1}


@pytest.mark.parametrize(
    ("expression", "total"),
    [
        ("shown = any(clicked)", 3),
        ("if(shown = any(clicked), price, 0)", 11),
        ("array_sum(price * (shown = any(clicked)))", 11),
        ("price / array_sum(price)", 3),
        ("hide[1] - hide[2]", -2),
    ],
)
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_lists_of_ids_meet_the_items_shown(tmp_path, form, expression, total):
    lists = {"shown": [[1, 2], [3, 1], [2, 3, 1]], "clicked": [[2], None, [1, 2]], "price": [[1, 2], [3, 1], [4, 8, 5]]}
    logs = pl.DataFrame(lists | {"hide": [[0, 1], [0, 1], [0, 0, 1]], "propensity": 0.5, "target": 0.5})
    logs = logs.cast({"hide": pl.List(pl.UInt8)})
    logs = logs if form == "frame" else stored(logs, tmp_path, form)[0].path
    assert ope.evaluate(logs, shown="shown", expression=expression).logged_value == pytest.approx(total / 3)


@pytest.mark.parametrize("expression", ["shown = any(clicked)", "click * 2", "coalesce(click, 1) > 0"])
def test_a_batch_may_hold_only_slates_that_showed_nothing(expression):
    rows = pl.DataFrame({"shown": [[], []], "click": [[], []], "clicked": [[], None]})
    source, parts = Source(), [frame_part(rows)]
    (batch,) = read(source, parts, formulas.inputs(expression), ReadLog())
    (reward,) = formulas.Formulas(source, parts, "UTC").reward("r", expression, batch, by_item=True)
    assert reward.to_list() == [[], []]


@pytest.mark.parametrize("word", ["'", "''x", "'x'", "a\\", "a\\'b", "{0}", "') or ('", "--", ""])
def test_quoted_text_stays_text(word):
    source, quoted = (Source(), [frame_part({"x": [word, "other"]})]), "'" + word.replace("'", "''") + "'"
    for expression in (f"x = {quoted}", f"x || '!' = concat({quoted}, '!')"):
        assert worked_out(expression, *source) == [1, 0]


@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Float64])
def test_an_empty_column_suits_any_use(dtype):
    source = Source(), [frame_part(pl.DataFrame({"x": pl.Series([None, None], dtype=dtype)}))]
    uses = ["x + 1", "x = '1'", "x in (1, 2)", "not x", "x like 'a%'", "extract(day from x)", "x[1]", "array_sum(x)"]
    assert [worked_out(use, *source) for use in uses] == [[None, None]] * len(uses)


def test_a_letter_matches_in_either_of_its_spellings():
    rows = pl.DataFrame({"show": ["K\u00f6ln", "Ko\u0308ln", "Koln"]})
    for city in rows["show"][:2]:
        assert worked_out(f"show = '{city}'", Source(), [frame_part(rows)]) == [1, 1, 0]


def test_arrays_are_lists():
    logs = pl.DataFrame({"item": np.array([[0, 1], [2, 1]]), "click": np.ones((2, 2), int), "propensity": 0.5})
    assert ope.evaluate(logs, shown="item", expression="array_sum(click)", candidates="propensity").logged_value == 2


@pytest.mark.parametrize(("where", "rows"), [("hour in (9, 10, 15)", 3), ("hour <> 9", 23), ("hour = '09'", 1)])
def test_padded_hours_are_numbers_or_text_by_their_use(tmp_path, where, rows):
    hours = [f"{hour:02}" for hour in range(24)]
    pl.DataFrame({"hour": hours, "reward": 1, "propensity": 0.5, "target": 0.5}).write_csv(tmp_path / "logs.csv")
    assert ope.evaluate(tmp_path, where=where).rows == rows


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("small = 'lots'", "'lots' is not a number"),
        ("at * 2", "at is Datetime, not a number"),
        ("array_sum(small)", "a list is required in 'small'"),
        ("array_sum(ids * array[1])", "row 1: its lists differ in length"),
        ("left(name)", "Correct the expression"),
    ],
)
def test_what_cannot_be_worked_out_is_named(expression, said):
    with pytest.raises(ope.InputError, match=said):
        worked_out(expression, Source(), [frame_part(ROWS)])


def test_long_expressions_work_or_are_refused():
    source = Source(), [frame_part(ROWS)]
    assert worked_out(" + ".join(["small"] * 150), *source) == [30_000, 0, 1050]
    assert worked_out(" or ".join(f"small = {n}" for n in range(1, 400)), *source) == [1, 0, 1]
    for expression in (" + ".join(["small"] * 500), "(" * 500 + "small" + ")" * 500):
        with pytest.raises(ope.ConfigError, match=r"simplify it|cannot be read"):
            worked_out(expression, *source)
