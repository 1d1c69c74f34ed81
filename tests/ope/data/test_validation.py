from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import ope

EPISODES = {"episode": "episode", "step": "step"}
GOOD = pl.DataFrame({"reward": [1.0, 0, 1, 1], "propensity": 0.5, "target": [0.8, 0.2, 0.5, 0.5]})
STEPS = pl.DataFrame({"episode": np.repeat([1, 2, 3], 4), "step": np.tile(np.arange(4), 3)}).with_columns(
    reward=pl.row_index() % 2, propensity=0.5, target=0.2 + pl.row_index() / 20
)


def with_third(column, value):
    return GOOD.with_columns(pl.when(pl.row_index() == 2).then(value).otherwise(column).alias(column))


def refusal(logs, **keywords):
    with pytest.raises(ope.InputError) as caught:
        ope.evaluate(logs, **keywords)
    return caught.value


@pytest.mark.parametrize(
    ("column", "value", "check"),
    [
        ("propensity", 0, "propensity_range"),
        ("propensity", 1.5, "propensity_range"),
        ("propensity", None, "not_null"),
        ("propensity", float("nan"), "finite"),
        ("reward", float("inf"), "reward_range"),
        ("reward", None, "not_null"),
        ("reward", 2, "reward_range"),
        ("target", -0.1, "target_range"),
        ("target", float("nan"), "target_range"),
        ("target", None, "not_null"),
    ],
)
def test_a_broken_value_is_named_with_its_file_and_row(tmp_path, column, value, check):
    with_third(column, value).write_parquet(tmp_path / "day.parquet")
    (finding,) = refusal(tmp_path, reward_range=(0, 1)).findings
    assert finding.check == check
    assert all(part in finding.message for part in (repr(column), "1 of 4 rows", "day.parquet row 3"))
    assert finding.remedy


def test_a_missing_column_is_named_with_the_nearest_one(tmp_path):
    GOOD.rename({"propensity": "propensty"}).write_csv(tmp_path / "day.csv")
    assert all(part in str(refusal(tmp_path)) for part in ("'propensity'", "day.csv", "Did you mean 'propensty'"))


def test_all_failures_come_together():
    logs = with_third("propensity", 0).with_columns(reward=pl.Series([None, 0, 1, 1]), target=pl.Series([0, 7, 0, 0]))
    assert {finding.check for finding in refusal(logs).findings} == {"propensity_range", "not_null", "target_range"}


def test_one_broken_candidate_does_not_stop_the_others():
    results = ope.evaluate(GOOD.with_columns(bad=2), candidates=["target", "bad", "absent"]).candidates
    assert [each.verdict for each in results.values()] == ["hold", "invalid", "invalid"]
    assert results["target"].estimate("ips").value == pytest.approx(0.9)


def test_no_rows_is_an_error():
    assert "0 rows" in str(refusal(GOOD.clear()))


def test_a_declared_tolerance_sets_rows_aside_and_counts_them():
    result = ope.evaluate(with_third("reward", None), max_bad_fraction=0.25)
    assert result.counts == {"read": 4, "set_aside": 1, "evaluated": 3}
    assert result.candidates["target"].estimate("ips").value == pytest.approx(2.6 / 3)
    assert "not_null" in [warning.check for warning in result.candidates["target"].warnings]
    assert "max_bad_fraction" in str(refusal(with_third("reward", None), max_bad_fraction=0.2))


def test_a_bad_step_takes_its_whole_episode_aside():
    logs = STEPS.with_columns(reward=pl.when(pl.row_index() != 5).then("reward"))
    result = ope.evaluate(logs, max_bad_fraction=0.5, **EPISODES)
    clean = ope.evaluate(STEPS.filter(pl.col("episode") != 2), **EPISODES)
    assert result.counts == {"read": 12, "set_aside": 4, "evaluated": 8}
    assert result.candidates["target"].estimates == clean.candidates["target"].estimates


def test_steps_may_be_shuffled_across_files_but_not_missing(tmp_path):
    shuffled = STEPS.sample(fraction=1, shuffle=True, seed=0)
    shuffled[:5].write_csv(tmp_path / "a.csv")
    shuffled[5:].write_csv(tmp_path / "b.csv")
    expected = ope.evaluate(STEPS, **EPISODES).candidates["target"].estimate("wpdis").value
    assert ope.evaluate(tmp_path, **EPISODES).candidates["target"].estimate("wpdis").value == pytest.approx(expected)
    gap = refusal(shuffled.filter((pl.col("episode") != 2) | (pl.col("step") != 1)), **EPISODES)
    assert [finding.check for finding in gap.findings] == ["missing_step"]
    assert "2 of 2" in str(gap)


def test_a_missing_first_step_and_a_duplicate_are_named():
    assert [finding.check for finding in refusal(STEPS[1:], **EPISODES).findings] == ["missing_step"]
    assert refusal(pl.concat([STEPS, STEPS[2]]), **EPISODES).findings[0].check == "duplicate_step"


def test_an_episode_belongs_to_the_day_on_which_it_began():
    logs = STEPS.with_columns(ts=pl.lit(datetime(2026, 3, 1, 18)) + pl.duration(hours=pl.row_index()))
    rows = [ope.evaluate(logs, time="ts", days=1, date=f"2026-03-0{day}", **EPISODES).rows for day in (1, 2)]
    assert rows == [8, 4]


def test_episode_ids_may_start_afresh_each_day():
    logs = pl.concat(STEPS.with_columns(ts=datetime(2026, 3, 1) + timedelta(day)) for day in range(3))
    assert ope.evaluate(logs, time="ts", **EPISODES).logged_value == 2


def test_incomplete_episodes_of_a_deterministic_logger(public_data):
    path = public_data / "reagent_timeline_cartpole.jsonl"
    keywords = {"episode": "mdp_id", "step": "sequence_number", "propensity": "action_probability"}
    error = refusal(path, candidates={"uniform": {"uniform": 2}}, **keywords)
    assert {"missing_step", "deterministic_logger"} <= {finding.check for finding in error.findings}


def test_a_segment_column_with_too_many_values_is_refused():
    logs = pl.DataFrame({"id": range(1000), "reward": 1, "propensity": 0.5, "target": 0.5})
    assert "limit" in str(refusal(logs, segments=["id"]))


@pytest.mark.parametrize("declared", [None, (0, 200)])
def test_an_infinite_reward_is_never_set_aside(declared):
    error = refusal(with_third("reward", float("inf")), max_bad_fraction=0.5, reward_range=declared)
    assert [finding.check for finding in error.findings] == ["reward_range"]
    tolerated = ope.evaluate(with_third("reward", float("nan")), max_bad_fraction=0.5, reward_range=declared)
    assert tolerated.counts["set_aside"] == 1


def test_rows_that_were_trained_on_do_not_dilute_the_bad_ones():
    logs = pl.concat(
        [
            *[GOOD.with_columns(ts=pl.lit("2024-05-01"))] * 100,
            with_third("target", 2).with_columns(ts=pl.lit("2024-05-02")),
        ]
    )
    assert "1 of 4 rows" in str(refusal(logs, time="ts", trained_until="2024-05-01", max_bad_fraction=0.01))


def test_a_constant_propensity_cannot_be_on_a_log_scale():
    assert "never a logarithm" in str(refusal(GOOD, propensity=0.5, scale="log"))
