"""Rows that shared a draw are found from the data, and columns that only describe the action are left alone."""

import numpy as np
import polars as pl
import pytest

import ope
from ope.gate.audit.dependence import spread
from tests.nights import Project, day, decisions

START = np.datetime64("2026-06-01", "us")
SECOND = np.timedelta64(1_000_000, "us")
ALL_B = {"action": "action", "propensity": 0.5, "candidates": {"b": {"always": 1}}}
WITHOUT_ACTION = {"propensity": 0.5, "candidates": "target"}


def only(logs, **keywords):
    (candidate,) = ope.evaluate(logs, **keywords).candidates.values()
    return candidate


def shared_draws(candidate):
    return next((each for each in candidate.reasons if each.check == "shared_draws"), None)


def kept_arms(rows=6000, units=120, seed=0):
    """Each value of `k7` keeps one arm, and has a rate of its own. The arms tie."""
    rng = np.random.default_rng(seed)
    unit = rng.integers(units, size=rows)
    action = rng.integers(2, size=units)[unit]
    reward = rng.random(rows) < rng.uniform(0.1, 0.9, units)[unit]
    return pl.DataFrame({"k7": unit, "action": action, "reward": reward, "target": 0.1 + 0.8 * action})


def switchback(cities, minutes, rows_a_period, seed=0):
    """Each city keeps one arm for a period, over two days. The arms tie, and have half the periods each."""
    rng, periods = np.random.default_rng(seed), 2 * 1440 // minutes
    cell = np.arange(cities * periods).repeat(rows_a_period)
    seconds = cell % periods * minutes * 60 + rng.integers(minutes * 60, size=cell.size)
    return pl.DataFrame(
        {
            "rider_id": rng.integers(10**6, size=cell.size),
            "ts": START + seconds * SECOND,
            "action": rng.permuted(np.tile([0, 1], (cities, periods // 2)), axis=1).ravel()[cell],
            "reward": rng.random(cell.size) < rng.uniform(0.2, 0.8, cities * periods)[cell],
            "cell": cell,
        }
    )


@pytest.mark.parametrize("keywords", [ALL_B, WITHOUT_ACTION])
@pytest.mark.parametrize(("rows", "units"), [(6000, 30), (6000, 3000), (300_000, 30_000)])
def test_a_unit_is_named_whatever_it_is_called(keywords, rows, units):
    logs = kept_arms(rows, units)
    held = only(logs, **keywords)
    assert (held.verdict, held.reasons[0].check) == ("hold", "shared_draws")
    assert 'logs.user = "k7"' in held.reasons[0].remedy
    assert not shared_draws(only(logs, **keywords, user="k7"))
    assert not shared_draws(only(logs, **keywords, user=False))


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ndjson"])
@pytest.mark.parametrize("order", ["k7", "action", "reward"])
def test_the_order_the_format_and_the_files_change_nothing(tmp_path, write, order):
    logs = kept_arms().with_columns(k7=pl.format("h-{}", "k7"))
    for number, piece in enumerate(logs.sort(order).iter_slices(700)):
        getattr(piece, write)(tmp_path / f"{number}.log")
    assert shared_draws(only(tmp_path, **ALL_B)) == shared_draws(only(logs, **ALL_B)) is not None


@pytest.mark.parametrize(
    "unit",
    [
        pl.col("k7").cast(pl.Float64),
        pl.col("k7").cast(pl.Int128),
        pl.col("k7").cast(pl.String).cast(pl.Binary),
        pl.struct(store=pl.col("k7")),
        pl.when(pl.row_index() > 21_000).then("k7"),
        pl.when(pl.col("k7") > 100).then(pl.col("k7").cast(pl.String)).otherwise(pl.lit("anonymous")),
    ],
)
def test_a_unit_is_found_however_it_is_written(unit):
    assert shared_draws(only(kept_arms(30_000, 200).with_columns(k7=unit), **ALL_B))


def test_a_spare_column_that_cannot_be_read_hides_no_other():
    assert shared_draws(only(kept_arms().to_pandas().assign(wave=1j, things=object()), **ALL_B))


def test_nights_add_up_to_one_look(tmp_path):
    project = Project(tmp_path)
    for number in range(4):
        rows = decisions(number).with_columns(k7=pl.row_index() % 400 * 2 + pl.col("action"))
        project.write(f"logs/date={day(number)}/0.parquet", rows)
        night = project.night(number)
    said = [result["candidates"]["good"]["reasons"][0] for result in (night, project.scratch(3))]
    assert said[0] == said[1]
    assert said[0]["check"] == "shared_draws"


def test_a_unit_that_only_one_file_in_the_middle_has(tmp_path):
    for number in range(30):
        logs = kept_arms(seed=number) if number == 14 else kept_arms(40, 10**6, number).drop("k7")
        logs.write_parquet(tmp_path / f"{number:02}.parquet")
    assert shared_draws(only(tmp_path, **WITHOUT_ACTION))


def test_a_unit_that_holds_many_declared_users():
    logs = kept_arms(12_000).with_columns(user=pl.col("k7") * 20 + pl.row_index() % 20)
    assert "'k7'" in shared_draws(only(logs, **ALL_B, user="user")).message
    assert not shared_draws(only(logs, **ALL_B, user="k7"))  # Its users' rows are then one unit already.


@pytest.mark.parametrize("user", [False, "rider_id"])
@pytest.mark.parametrize(("cities", "minutes", "rows"), [(4, 60, 100), (1, 5, 20), (40, 240, 10)])
def test_a_switchback_holds_until_its_periods_are_the_unit(user, cities, minutes, rows):
    logs = switchback(cities, minutes, rows)
    held = only(logs.drop("cell"), time="ts", user=user, **ALL_B)
    assert (held.verdict, held.reasons[0].check) == ("hold", "shared_draws")
    assert "switchback" in held.reasons[0].message
    assert not shared_draws(only(logs, time="ts", user="cell", **ALL_B))


def test_a_switchback_names_the_column_of_its_periods():
    assert "'cell'" in shared_draws(only(switchback(4, 60, 100), time="ts", **ALL_B)).message


def test_slates_that_a_cache_serves_again():
    rng = np.random.default_rng(0)
    key = rng.integers(300, size=6000)
    shown = np.argsort(rng.random((300, 4)), axis=1)[key, :2]
    logs = pl.DataFrame({"shown": shown, "reward": rng.integers(2, size=shown.shape), "cache": key})
    policies = {"production": {"uniform": 4}, "candidates": {"c": {"probabilities": {0: 0.7, 1: 0.1, 2: 0.1, 3: 0.1}}}}
    assert "'cache'" in shared_draws(only(logs, shown="shown", **policies)).message


@pytest.mark.parametrize("action", ["item", None])
def test_columns_that_describe_the_context_the_action_or_the_outcome_are_no_units(action):
    rng, rows = np.random.default_rng(0), 40_000
    item, page = rng.integers(40, size=rows), rng.integers(500, size=rows)
    reward = rng.random(rows) < 0.1 + 0.1 * (item < 10)
    logs = pl.DataFrame({"item": item, "page": page, "reward": reward, "target": np.where(item < 10, 0.07, 0.01)})
    logs = logs.with_columns(
        ts=START + np.sort(rng.integers(3 * 86_400, size=rows)) * SECOND,
        title=pl.format("title {}", "item"),
        category=item // 3,
        seconds_viewed=rng.poisson(5 + 40 * reward),
        price=rng.normal(item).round(2),
        coupon=pl.when("reward").then(pl.col("page") % 50),
        app=pl.lit("1.0"),
    )
    for ordered in (logs, logs.sort("item")):
        assert only(ordered, time="ts", action=action, propensity=1 / 40).verdict == "launch"


@pytest.mark.parametrize("keywords", [ALL_B, WITHOUT_ACTION])
def test_measurements_that_the_action_moves_are_no_units(keywords):
    rng, rows = np.random.default_rng(0), 200_000
    action = rng.integers(2, size=rows)
    logs = pl.DataFrame(
        {
            "action": action,
            "target": 0.1 + 0.8 * action,
            "reward": rng.random(rows) < 0.1 + 0.05 * action,
            "m1": rng.poisson(100 + 30 * action),
            "m2": rng.lognormal(4 + action, 0.4).round(),
            "latency_ms": rng.poisson(50 + 400 * action),
            "pricePaid": (499 + 100 * action) * rng.integers(1, 30, size=rows),
        }
    )
    assert only(logs, **keywords).verdict == "launch"
    beside_a_copy = ope.evaluate(logs.with_columns(copy=0.5), propensity=0.5, candidates=["target", "copy"])
    assert beside_a_copy.candidates["target"].verdict == "launch"


def test_units_that_are_numbered_arm_by_arm_are_no_measurement():
    logs = kept_arms().with_columns(k7=pl.when(pl.row_index() % 9 > 0).then(pl.col("k7") + 500 * pl.col("action")))
    assert shared_draws(only(logs.fill_null(-1), **ALL_B))


def test_numbered_units_that_sometimes_lose_their_arm_are_no_measurement():
    logs = kept_arms().with_columns(action=pl.col("action") ^ (pl.row_index() % 30 == 0).cast(pl.Int64))
    assert shared_draws(only(logs, **ALL_B))


def test_support_that_is_missing_at_night_is_no_switchback():
    rng, rows = np.random.default_rng(0), 200_000
    seconds, action = rng.integers(2 * 86_400, size=rows), rng.integers(2, size=rows)
    target = (0.1 + 0.8 * action) * np.where(seconds % 86_400 < 20_000, 0.5, 1)
    logs = pl.DataFrame({"ts": START + seconds * SECOND, "reward": action, "target": target})
    assert not shared_draws(only(logs, time="ts", propensity=0.5))


@pytest.mark.parametrize("chance", [0.5, 0.02, 0.98])
@pytest.mark.parametrize("rows", [1, 5, 200])
def test_independent_sums_stay_within_the_limit_whatever_their_skew(chance, rows):
    rng = np.random.default_rng(0)

    def table():
        terms = (rng.random((300, rows)) < chance) / chance - 1
        return np.c_[np.full(300, rows), (terms**2).sum(axis=1), terms.sum(axis=1)]

    assert max(spread([table()])[0] for _ in range(100)) < 1


@pytest.mark.parametrize("users", [5, 40, 2000])
def test_declared_users_who_keep_their_arm_and_their_hours_are_no_switchback(users):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        user = rng.zipf(1.3, 20_000) % users
        hour = (rng.uniform(0, 24, users)[user] + rng.normal(size=20_000)) % 24 + 24 * rng.integers(3, size=20_000)
        columns = {"ts": START + (hour * 3600).astype(int) * SECOND, "action": rng.integers(2, size=users)[user]}
        logs = pl.DataFrame(columns | {"user": user, "reward": rng.random(20_000)})
        assert not shared_draws(only(logs, time="ts", user="user", **ALL_B))


def test_the_assumptions_say_what_was_tested_and_what_no_test_can_see():
    logs = kept_arms(units=10**6).with_columns(ts=START + np.arange(6000) * SECOND)

    def stated(**keywords):
        return {each.name: each for each in only(logs, **ALL_B, **keywords).assumptions}

    assert stated(time="ts")["separate_draws"].sentence.startswith("No stretch of time or column groups rows")
    assert "separate_draws" not in stated(user=False)
    assert "shuffled copies" in stated()["independence"].sentence
    assert not stated()["independence"].checked


def test_the_spread_by_hand():
    """Four cells of nine rows, each of which took one arm: sums of 9 and -9, where independence gives an error of 3."""
    table = np.array([[9, 9, 9], [9, 9, -9], [9, 9, 9], [9, 9, -9]], float)
    limit = 2 * np.sqrt(np.log(1000) * 4) + 2 * np.log(1000) + 36 * 0.002**2
    assert spread([table]) == pytest.approx(((4 * 9 - 4) / limit, 9))
