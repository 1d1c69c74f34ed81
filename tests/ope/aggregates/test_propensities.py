"""Wrong propensities are caught, right ones are left alone, and small errors cannot buy a launch."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import genpareto

import ope
from ope.aggregates.logs import LogSummary
from ope.aggregates.propensities import MAX_ACTIONS
from ope.gate.audit.excess import action_excesses
from tests.calibration.scenarios import MISLOGGED, SCENARIOS, Log
from tests.calibration.stresses import sticky_users
from tests.calibration.trials import evaluate, read, study_of


def failed(result):
    return {check.check for check in result.checks if not check.passed and check.severity == "invalid"}


def test_an_error_that_keeps_mean_weight_at_one_is_found_by_action():
    log = MISLOGGED["mislogged_hidden"](10_000, np.random.default_rng(0))
    assert not failed(evaluate(log, action=None))
    (reason,) = evaluate(log).candidates["target"].reasons
    assert reason.check == "propensity_audit"
    assert "'9'" in reason.message


def test_an_action_that_is_only_sometimes_available_passes():
    action = np.r_[np.arange(5000) % 2, np.arange(6000) % 3]
    frame = pl.DataFrame({"action": action, "propensity": np.repeat([1 / 2, 1 / 3], [5000, 6000]), "reward": 1.0})
    assert not failed(ope.evaluate(frame, action="action", candidates=["propensity"]))


@pytest.mark.parametrize(("rows", "propensity"), [(2, 0.5), (8, 0.5), (40, 0.9), (100, 0.93)])
def test_a_run_that_chance_explains_is_not_invalid(rows, propensity):
    frame = pl.DataFrame({"action": ["a"] * rows, "propensity": propensity, "target": 1.0, "reward": 1.0})
    assert not failed(ope.evaluate(frame, action="action"))
    assert failed(ope.evaluate(pl.concat([frame] * 100), action="action")) == {"mean_weight", "propensity_audit"}


@pytest.mark.parametrize("users", [2, 10, 300])
def test_users_who_keep_their_action_are_not_invalid(users):
    assert not any(failed(evaluate(sticky_users(5000, np.random.default_rng(seed), users=users))) for seed in range(15))


def test_rounding_in_a_huge_log_passes_and_a_clear_lift_still_launches():
    action = np.arange(34 * 20_000) % 34
    target, reward = np.where(action < 17, 1.5, 0.5) / 34, (action < 17) * 1.0
    frame = pl.DataFrame({"action": action, "propensity": round(1 / 34, 3), "target": target, "reward": reward})
    assert ope.evaluate(frame, action="action").candidates["target"].verdict == "launch"
    assert "mean_weight" in failed(ope.evaluate(frame, action="action", propensity_tolerance=0))


def test_a_tolerated_error_by_action_is_charged_to_the_lift():
    # Production is worth 0.51 and the candidate 0.505. The log claims about a third for each action.
    action = np.repeat(np.arange(3), [206_000, 194_000, 200_000])
    columns = {"reward": np.array([1, 0, 0.5])[action], "target": np.array([0.505, 0.495, 0])[action]}
    log = Log(columns | {"action": action, "propensity": np.resize([0.3333, 0.33337], len(action))}, 0.505, 0.51)
    assert evaluate(log, action=None).candidates["target"].verdict == "launch"  # only the audit can know
    outcome = evaluate(log).candidates["target"]
    assert outcome.verdict == "hold"
    assert "Action '0' was logged 1.03 times as often" in outcome.reasons[0].message


def test_a_tolerated_excess_of_mean_weight_is_charged_to_the_lift():
    action = np.arange(600_000) % 3
    columns = {"reward": np.array([1, 0, 0.5])[action], "target": np.array([0.5, 0.5, 0])[action]}
    frame = pl.DataFrame(columns | {"propensity": np.array([0.32, 1 / 3, 1 / 3])[action]})
    outcome = ope.evaluate(frame).candidates["target"]
    assert outcome.estimate("snips").value > 0.51  # the truth is 0.5 for both policies
    assert outcome.verdict == "hold"


def test_memory_is_bounded_with_many_actions_and_a_wrong_one_is_still_found():
    log = Log({"action": np.arange(1)}, 1, 1)
    study, audit = study_of(log), None
    for batch in range(3):
        action = np.r_[np.arange(MAX_ACTIONS) + batch * MAX_ACTIONS, np.full(200, -1)]
        same = np.full(len(action), 1e-6)
        columns = {"action": action, "reward": same, "propensity": same, "target": same}
        outcome = read(study, columns).days[None].logged.audit
        audit = audit + outcome if audit else outcome
        assert len(audit.actions) <= MAX_ACTIONS
    (excess,) = action_excesses(study, LogSummary(audit=audit), {}, 1e-4)
    assert (excess.actions, excess.lower[0] > 100, audit.complete) == (["-1"], True, False)


@pytest.mark.parametrize("arm", ["bts", "random"])
def test_the_open_bandit_logs_pass(public_data, arm):
    columns = {"reward": "click", "propensity": "propensity_score", "action": "item_id"}
    assert not failed(ope.evaluate(public_data / f"obd_{arm}_men.csv.gz", candidates={"u": {"uniform": 34}}, **columns))


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.8])
def test_pareto_k_recovers_a_known_tail(shape):
    weight = genpareto.ppf((np.arange(50_000) + 0.5) / 50_000, shape, scale=1 - shape)
    frame = pl.DataFrame({"reward": 1.0, "propensity": 1 / weight.max(), "target": weight / weight.max()})
    assert ope.evaluate(frame).candidates["target"].pareto_k == pytest.approx(shape, abs=0.03)


def test_pareto_k_is_absent_for_a_tabular_policy():
    assert evaluate(SCENARIOS["easy"](10_000, np.random.default_rng(0))).candidates["target"].pareto_k is None


def down_sampled(seed):
    """Every complaint is kept, and one in a thousand of the other rows."""
    rng = np.random.default_rng(seed)
    usual, complaint = rng.random(20_000) < 0.9, rng.random(20_000) < 0.05
    logs = {"action": usual, "reward": complaint, "propensity": np.where(usual, 0.9, 0.1), "target": usual}
    return pl.DataFrame(logs | {"drop": np.where(complaint, 0, 0.999)}).filter(complaint | (rng.random(20_000) < 0.001))


def test_a_few_rows_that_stand_for_many_do_not_make_right_propensities_invalid():
    results = (ope.evaluate(down_sampled(seed), drop_probability="drop", action="action") for seed in range(30))
    assert [outcome for outcome in map(failed, results) if outcome] == []


@pytest.mark.parametrize(
    ("actions", "propensities", "floor"),
    [("abc", [0.333] * 3, 0.333), ("ab", [0.9, 0.1], 0.1), ("ab", [1 / 3] * 2, None), ("aab", [0.5, 0.6, 0.5], None)],
)
def test_logs_prove_production_only_with_all_arms_and_one_propensity_each(actions, propensities, floor):
    columns = {"action": list(actions), "propensity": propensities, "reward": 1.0, "target": 0.5}
    assert read(study_of(Log({"action": np.arange(1)}, 1, 1)), columns).days[None].logged.audit.proven_floor == floor


@pytest.mark.parametrize("actions", [3, 8000])
def test_the_sums_by_action_do_not_depend_on_how_the_rows_are_split(actions):
    rng = np.random.default_rng(0)
    columns = {"action": rng.integers(actions, size=30_000), "user": rng.integers(900, size=30_000), "reward": 1.0}
    logs = pl.DataFrame(columns | {"propensity": rng.uniform(0.1, 1, 30_000), "target": 0.1}).sort("action")
    study = study_of(Log({"action": np.arange(1)}, 1, 1), user="user")
    whole, *pieces = (read(study, each.to_dict()).days[None].logged.audit for each in (logs, *logs.iter_slices(7000)))
    added = sum(pieces[-2::-1], pieces[-1])
    by_hand = logs.group_by(pl.col("action").cast(str)).agg(propensity=(1 / pl.col("propensity")).sum()).sort("action")
    ones, others = (audit.totals[0, audit.actions.arg_sort()] for audit in (whole, added))
    np.testing.assert_allclose(ones, others)
    np.testing.assert_allclose(others.sum(axis=1), by_hand["propensity"])
