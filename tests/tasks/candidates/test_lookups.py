from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope
from ope.tasks.candidates import lookup_index
from ope.tasks.sources import shuffle


def at(*hours):
    return [datetime(2024, 5, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]


LOGS = pl.DataFrame(
    {
        "ts": at(1, 2, 3),
        "user": [7, 8, 7],
        "offered": [["a", "b"], ["b", "a"], ["a", "b", "c"]],
        "action": ["a", "a", "b"],
        "reward": [1, 2, 4],
    }
)
ITEMS = pl.DataFrame({"item": ["a", "b", "b", "a"], "at": at(0, 0, 2, 4), "quality": [2, 1, 3, 9], "author": "x"})
LOOKUPS = {
    "items": {"path": ITEMS, "on": ["item"], "time": "at"},
    "users": {"path": pl.DataFrame({"user": ["7"], "age": [30.0]}), "on": ["user"]},
    "authors": {"path": pl.DataFrame({"author": ["x"], "fame": [0.5]}), "on": ["author"]},
}


def evaluate(policy, logs=LOGS, lookups=LOOKUPS, **keywords):
    keywords |= {"time": "ts", "action": "action", "propensity": 0.5, "user": False, "id": False}
    return ope.evaluate(logs, lookups=lookups, candidates={"new": policy}, **keywords)


def given_to(keys, answer=lambda rows: np.zeros(rows.height), **keywords):
    """The frame that a function with those keys is given."""
    seen = []
    evaluate({"function": lambda rows: seen.append(rows) or answer(rows)} | keys, **keywords)
    return pl.concat(seen)


def scoring(*features):
    return {"returns": "score", "actions": "offered", "features": list(features)}


def by_quality(rows):
    return rows["quality"]


def failure(policy, **keywords):
    with pytest.raises(ope.InputError) as raised:
        evaluate(policy, **keywords)
    return str(raised.value)


def test_each_offered_item_is_a_row_with_what_was_known_at_the_decision():
    assert given_to(scoring("item", "user", "quality", "age", "fame")).rows() == [
        ("a", 7, 2, 30, 0.5),
        ("b", 7, 1, 30, 0.5),
        ("b", 8, 3, None, 0.5),
        ("a", 8, 2, None, 0.5),
        ("a", 7, 2, 30, 0.5),
        ("b", 7, 3, 30, 0.5),
        ("c", 7, None, 30, None),
    ]


def test_a_function_is_told_the_item_even_if_its_features_leave_that_out():
    assert given_to(scoring("user")).head(3).rows() == [(7, "a"), (7, "b"), (8, "b")]


def test_the_item_may_be_a_feature_beside_a_sampler():
    def best(batch, rng):
        return batch["offered"].list.get(batch["scores"].list.arg_max())

    policy = {"function": by_quality} | scoring("item", "quality")
    alone, served = (evaluate(policy | more).candidates["new"] for more in ({}, {"sampler": best}))
    assert served.estimate("ips").value == pytest.approx(alone.estimate("ips").value)


def test_the_best_item_is_chosen_and_missing_matches_are_reported():
    result = evaluate({"function": by_quality} | scoring("quality"))
    assert result.candidates["new"].estimate("ips").value == pytest.approx((2 * 1 + 0 + 2 * 4) / 3)
    assert result.notes == {"missing items matches": 1}
    assert any("1 of 7 searches" in each.message for each in result.candidates["new"].warnings)


def test_a_canary_and_a_family_count_each_search_once():
    keys = {"function": lambda rows: rows["quality"].fill_null(0)} | scoring("quality")
    for more in ({"canary": 0.1}, {"temperature": [1, 2]}):
        checks = [check for check in evaluate(keys | more).checks if check.check == "missing_matches"]
        assert {check.observed for check in checks} == {1}


def test_a_lookup_that_never_matches_holds():
    later = {"items": LOOKUPS["items"] | {"path": ITEMS.with_columns(pl.col("at") + timedelta(days=1))}}
    result = evaluate({"function": lambda rows: rows["quality"].fill_null(0)} | scoring("quality"), lookups=later)
    assert "missing_matches" in [reason.check for reason in result.candidates["new"].reasons]


def test_with_no_features_it_gets_everything_but_the_reward_and_the_logged_action():
    assert {*given_to(scoring()).columns} == {"ts", "user", "offered", "item", "quality", "author", "age", "fame"}


def test_a_list_beside_the_offers_is_dealt_out_and_a_vector_is_repeated():
    logs = LOGS.with_columns(price=pl.Series([[1, 2], [3, 4], [5, 6, 7]]), taste=pl.Series([[0, 1]] * 3))
    rows = given_to(scoring("price", "taste"), logs=logs)
    assert rows.drop("item").rows() == [(price, [0, 1]) for price in range(1, 8)]


def test_lists_that_a_csv_file_spells_out_are_dealt_out_too(tmp_path):
    logs = LOGS.with_columns(offered=pl.lit("[4, 5]"), action=4, price=pl.lit("[0.5, 2]"), code=pl.lit("[007, 8]"))
    logs.write_csv(tmp_path / "logs.csv")
    rows = given_to(scoring("item", "price", "code"), logs=tmp_path / "logs.csv")
    assert rows.rows() == [(4, 0.5, "007"), (5, 2, "8")] * 3


def test_a_frame_takes_the_place_of_a_configured_lookup(tmp_path):
    (tmp_path / "ope.toml").write_text('[lookups.users]\npath = "absent.csv"\non = ["user"]\n')
    keywords = {"config": tmp_path / "ope.toml", "lookups": {"users": LOOKUPS["users"]["path"]}}
    assert given_to(scoring("age"), **keywords)["age"].count() == 5
    assert "lookups.users: No files" in failure({"function": len} | scoring("age"), **keywords | {"lookups": {}})


def test_code_for_whole_requests_gets_lists_beside_the_offers():
    keys = {"returns": "scores", "actions": "offered", "features": ["quality", "age"]}
    assert given_to(keys, by_quality).rows() == [([2, 1], 30), ([3, 2], None), ([2, 3, None], 30)]


def test_a_sampler_shares_the_features_of_its_scores():
    def best(rows, rng):
        assert rows["quality"].cast(pl.List(pl.Float64)).list.first().equals(rows["scores"].list.first())
        return rows["offered"].list.get(rows["scores"].list.arg_max())

    result = evaluate({"function": by_quality, "sampler": best} | scoring("quality"))
    assert result.candidates["new"].estimate("ips").value == pytest.approx(10 / 3)
    assert result.notes == {"missing items matches": 1}


def test_the_logged_action_cannot_leak_through_a_lookup():
    lookups = {"items": {"path": pl.DataFrame({"action": ["a", "b"], "quality": [1, 2]}), "on": ["action"]}}
    choosing = {"function": by_quality, "returns": "action", "features": ["quality"]}
    assert "cannot know before it has chosen" in failure(choosing, lookups=lookups)
    assert given_to(scoring("quality"), lookups=lookups)["quality"].to_list() == [1, 2, 2, 1, 1, 2, None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": None}, "have the same item, but other values"),
        ({"on": ["item", "user"]}, "has no column 'user'"),
        ({"path": ITEMS.with_columns(at=pl.lit("soon"))}, "soon"),
        ({"path": ITEMS.clear()}, "no rows"),
        ({"path": ITEMS.with_columns(age=1)}, "both have a column 'age'"),
    ],
)
def test_a_broken_lookup_is_named(change, message):
    lookups = LOOKUPS | {"items": LOOKUPS["items"] | change}
    assert message in failure({"function": by_quality} | scoring("quality", "age"), lookups=lookups)


def test_a_wrong_shape_is_named():
    assert "one number for each row that it is given" in failure({"function": lambda _: [1, 2, 3]} | scoring("age"))


versions = st.tuples(st.integers(0, 2), st.integers(0, 9), st.integers(0, 20))


@given(st.lists(versions, min_size=1, unique=True), st.lists(versions, min_size=1), st.booleans())
def test_the_join_equals_a_plain_loop_in_memory_and_in_files(table, requests, spills):
    users, items, hours = zip(*table, strict=True)
    pairs = pl.DataFrame({"user": users, "item": items, "at": at(*hours), "text": map(str, table)})
    users, items, hours = zip(*requests, strict=True)
    logs = pl.DataFrame({"user": users, "offered": [[item, 10] for item in items], "ts": at(*hours), "action": items})
    lookups = {"pairs": {"path": pairs.cast({"text": pl.Categorical}), "on": ["user", "item"], "time": "at"}}
    with pytest.MonkeyPatch.context() as patch:
        if spills:
            patch.setattr(lookup_index, "BYTES_IN_MEMORY", 0)
            patch.setattr(shuffle, "ROWS_IN_MEMORY", 8)
            patch.setattr("ope.tasks.sources.readers.BATCH_ROWS", 3)
        rows = given_to(scoring("text"), logs=logs.with_columns(reward=1), lookups=lookups)
    expected = []
    for user, item, hour in requests:
        known = [row for row in table if row[:2] == (user, item) and row[2] <= hour]
        expected += [str(max(known)) if known else None, None]
    assert rows["text"].to_list() == expected


def test_a_lookup_without_a_time_is_an_assumption():
    def assumed(feature):
        candidate = evaluate({"function": lambda rows: rows[feature].fill_null(0)} | scoring(feature)).candidates["new"]
        return "lookups" in [each.name for each in candidate.assumptions]

    assert (assumed("age"), assumed("quality")) == (True, False)
