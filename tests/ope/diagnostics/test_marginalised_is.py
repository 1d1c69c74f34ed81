"""Marginalised importance sampling over discrete states."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ope
from ope.diagnostics import marginalised_is
from tests.calibration.scenarios import chain
from tests.ope.families_kit import close, in_days, only, reference, same

EPISODES = {"episode": "episode", "step": "step", "markov_state": "state"}


def walks(seed, episodes=80, horizon=6):
    log = chain(episodes, np.random.default_rng(seed), horizon=horizon, logger=0.5, candidate=0.7, stop=(0.2, 0.1))
    return pl.DataFrame(log.columns)


def test_by_hand():
    # The candidate reaches b with probability 0.8, and there earns 1.5 / 2 of 10; in c it earns 4.
    logs = {
        "episode": [0, 0, 1, 1, 2, 2],
        "step": [1, 2] * 3,
        "state": list("ababac"),
        "target": [0.4, 0.75, 0.4, 0.25, 0.2, 0.5],
        "reward": [1.0, 10.0, 1.0, 0.0, 0.0, 4.0],
    }
    outcome = only(logs, **EPISODES, propensity=0.5, discount=0.5)
    assert outcome.variant("state_ips").value == close(0.8 + 0.5 * (0.8 * 7.5 + 0.2 * 4))
    assert (outcome.verdict, outcome.warnings[-1].check) == ("hold", "markov_state")


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_it_equals_the_recursion_of_the_paper(seed):
    logs = walks(seed).with_columns(after=pl.col("state").shift(-1).over("episode"), ratio=2 * pl.col("target"))
    reach, value = {2: 1.0}, 0.0
    for (step,), rows in logs.sort("step").group_by("step", maintain_order=True):
        following = {}
        for row in rows.with_columns(share=pl.col("ratio") / pl.col("ratio").sum().over("state")).to_dicts():
            chance = reach[row["state"]] * row["share"]
            value += 0.9**step * chance * row["reward"]
            following[row["after"]] = following.get(row["after"], 0) + chance
        reach = following
    assert only(logs, **EPISODES, discount=0.9).variant("state_ips").value == close(value)


def test_one_step_and_one_state_give_snips():
    logs = reference("bandit")[0].with_row_index("episode").with_columns(step=0, state=0)
    outcome = only(logs, **EPISODES)
    assert outcome.variant("state_ips").value == close(outcome.estimate("snips").value)
    assert outcome.variant("state_ips").mean_weight == close(outcome.mean_weight)


def test_the_error_equals_a_numerical_delta_method():
    logs = walks(0, episodes=12, horizon=3).with_columns(drop=0.5)

    def estimate(nudged):  # a higher drop probability makes an episode stand for more
        drop = pl.when(pl.col("episode") == nudged).then(1 - 0.5 / (1 + 1e-6)).otherwise(0.5)
        return only(logs.with_columns(drop=drop), **EPISODES, drop_probability="drop").variant("state_ips")

    plain = estimate(-1)
    influence = np.array([estimate(episode).value - plain.value for episode in range(12)]) / 1e-6
    assert plain.stderr == pytest.approx(np.sqrt(influence @ influence * 12 / 11), rel=1e-4)


def test_any_split_gives_the_same_estimate(tmp_path):
    logs = walks(1, episodes=14).with_columns(
        pl.format("s{}", pl.col("state") + pl.col("episode") // 12 * 10).alias("state")
    )
    same(*(only(each, **EPISODES).variants for each in (logs, in_days(logs, tmp_path, 0, "episode"))))


def test_a_candidate_that_matches_nothing_has_no_estimate():
    outcome = only(walks(0).with_columns(target=0.0), **EPISODES).variant("state_ips")
    assert (outcome.value, outcome.mean_weight) == (None, 0)


def test_too_many_states_are_refused(monkeypatch):
    monkeypatch.setattr(marginalised_is, "MAX_CELLS", 50)
    with pytest.raises(ope.InputError, match="coarser states"):
        only(walks(0), **EPISODES)
