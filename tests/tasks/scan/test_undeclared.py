"""Columns that the config does not name can show that the logs mean something else."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.nights import CONFIG, Project, day, decisions, failed

ROWS = 40_000


def only(logs, **keywords):
    (candidate,) = ope.evaluate(logs, **keywords).candidates.values()
    return candidate


def uplift_table(chance, seed=1):
    """The propensity is the chance of treatment on every row, and the candidate treats nobody."""
    rng = np.random.default_rng(seed)
    treated = rng.random(ROWS) < chance
    reward = rng.random(ROWS) < np.where(chance < 0.5, 0.4, 0.05) + 0.02 * treated
    return pl.DataFrame({"treatment": treated, "reward": reward, "propensity": chance, "target": 1.0 - treated})


def repaired(table):
    return table.with_columns(pl.when("treatment").then("propensity").otherwise(1 - pl.col("propensity")))


@pytest.mark.parametrize("spelling", [pl.Boolean, pl.Int8, pl.String])
def test_an_uplift_table_holds_though_its_action_is_not_named(spelling):
    table = uplift_table(np.random.default_rng(0).uniform(0.32, 0.75, ROWS)).cast({"treatment": spelling})
    held = only(table)
    assert (held.verdict, held.reasons[0].check) == ("hold", "chance_of_treatment")
    assert "'treatment'" in held.reasons[0].message


@pytest.mark.parametrize(("low", "high"), [(0.32, 0.75), (0.5, 0.5), (0.85, 0.85), (0.004, 0.004), (0.01, 0.99)])
def test_sound_propensities_pass_beside_the_action_or_any_other_flag(low, high):
    for seed in range(5):
        table = repaired(uplift_table(np.random.default_rng(seed + 9).uniform(low, high, ROWS), seed))
        for logs in (table, table.with_columns(treatment=pl.row_index() % 2)):
            assert "chance_of_treatment" not in failed(ope.evaluate(logs).to_dict())


def test_nights_see_an_uplift_table_too(tmp_path):
    project = Project(tmp_path, CONFIG.replace('action = "action"', ""))
    for number in range(4):
        treated = np.random.default_rng(number).random(2000) < 0.85
        rows = decisions(number).with_columns(action=treated, propensity=0.85)
        project.write(f"logs/date={day(number)}/0.parquet", rows)
        night = project.night(number)
    assert failed(night)["chance_of_treatment"] == failed(project.scratch(3))["chance_of_treatment"] == "hold"


def test_a_chance_of_being_dropped_holds_until_declared_or_dismissed():
    logs, keywords = decisions(0, 6000), {"reward": "click", "candidates": "good", "user": False}
    uneven = logs.with_columns(pdrop=0.5 * (1 - pl.col("click")))
    assert only(uneven, **keywords).reasons[0].check == "undeclared_drop_probability"
    for declared in ("pdrop", False):
        assert only(uneven, drop_probability=declared, **keywords).verdict == "launch"
    for harmless in (0.5, pl.col("user"), pl.lit("none")):
        assert only(logs.with_columns(pdrop=harmless), **keywords).verdict == "launch"


SIGNS = {
    "undeclared_drop_probability": {"pdrop": 0.5 * pl.col("click")},
    "undeclared_slate": {"slate_id": pl.row_index() // 4},
    "undeclared_episode": {"done": pl.row_index() % 4 == 0},
}


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ndjson"])
@pytest.mark.parametrize("check", SIGNS)
@pytest.mark.parametrize("marked", [0, 1, 2])
def test_a_column_is_seen_in_whichever_file_has_it(tmp_path, write, check, marked):
    for number in range(3):
        rows = decisions(number, 500).with_columns(**SIGNS[check] if number == marked else {})
        getattr(rows, write)(tmp_path / f"{number}.log")
    assert failed(ope.evaluate(tmp_path, reward="click", candidates="good").to_dict())[check] == "hold"


def test_a_night_holds_however_much_of_it_was_cached(tmp_path):
    warm, cold = Project(tmp_path / "warm"), Project(tmp_path / "cold")
    for project in (warm, cold):
        project.log(1, 2, 3).write(
            f"logs/date={day(0)}/0.parquet", decisions(0).with_columns(pdrop=pl.col("click") / 2)
        )
    warm.night(0)
    for result in (warm.night(3), cold.night(3), cold.scratch(3)):
        assert failed(result)["undeclared_drop_probability"] == "hold"


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Binary])
@pytest.mark.parametrize("id_", [None, "id"])
def test_an_undeclared_column_may_change_its_type(tmp_path, dtype, id_):
    rows = decisions(0, 600).with_row_index("request_id")
    rows[:300].write_parquet(tmp_path / "a.parquet")
    rows[299 if id_ else 300 :].cast({"request_id": pl.String}).cast({"request_id": dtype}).write_parquet(
        tmp_path / "b.parquet"
    )
    result = ope.evaluate(tmp_path, reward="click", candidates="good", id=id_)
    assert result.logged_value == pytest.approx(rows["click"].mean())
