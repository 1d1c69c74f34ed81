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
