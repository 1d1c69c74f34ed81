import polars as pl
import pytest

import ope

STEPS = pl.DataFrame({"id": [1, 1, 2, 2], "at": [1, 2, 1, 2], "reward": 1.0, "propensity": 0.5, "target": 0.5})
UNITS = [{"episode": "id", "step": "at"}, {"slate": "id", "position": "at"}]


def test_a_reward_out_of_range_is_never_set_aside():
    logs = pl.DataFrame({"reward": [-500.0] + [1.0] * 999, "propensity": 0.5, "target": 0.5})
    with pytest.raises(ope.InputError, match="declared range"):
        ope.evaluate(logs, reward_range=(0, 1), max_bad_fraction=0.01)


@pytest.mark.parametrize("reward", [pl.lit(0.1 - 0.4), pl.lit(0.1, pl.Float32)])
def test_rounding_is_not_out_of_range(reward):
    assert ope.evaluate(STEPS.with_columns(reward=reward), reward_range=(-0.3, 0.1)).rows == 4
    with pytest.raises(ope.InputError, match="declared range"):
        ope.evaluate(STEPS.with_columns(reward=reward * 1.000001), reward_range=(-0.3, 0.1))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("key", ["user", "drop_probability"])
def test_what_belongs_to_a_whole_sequence_must_not_vary_within_it(unit, key):
    assert ope.evaluate(STEPS.with_columns(x=pl.col("id") / 4), **unit, **{key: "x"}).rows == 4
    with pytest.raises(ope.InputError, match="'x' must not vary within one"):
        ope.evaluate(STEPS.with_columns(x=pl.col("at") / 4), **unit, **{key: "x"})


@pytest.mark.parametrize("column", ["id", "at"])
def test_a_missing_column_of_a_sequence_is_named(column):
    with pytest.raises(ope.InputError, match=f"Column '{column}' is missing"):
        ope.evaluate(STEPS.with_columns(user=1).drop(column), user="user", **UNITS[0])


def test_gaps_between_positions_are_explained():
    with pytest.raises(ope.InputError, match="normalised place by place"):
        ope.evaluate(STEPS.with_columns(at=2 * pl.col("at") - 1), weighting="independent", **UNITS[1])


def test_each_broken_file_has_its_own_count_and_values(tmp_path):
    for name, propensities in {"a": [0.0] * 30 + [0.5], "b": [7.0] * 2 + [0.5]}.items():
        pl.DataFrame({"propensity": propensities, "reward": 1, "target": 0.5}).write_parquet(tmp_path / name)
    with pytest.raises(ope.InputError, match=r"a row 1: 0\.0.*\(30 in all\).*b row 1: 7\.0.*\(2 in all\)") as refusal:
        ope.evaluate(tmp_path)
    assert "negative" not in str(refusal.value)
