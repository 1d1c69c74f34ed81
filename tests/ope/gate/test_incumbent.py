"""Logs of a random bucket, whose mix nobody would deploy. The policy to beat is one of the candidates."""

import numpy as np
import polars as pl
import pytest

import ope
from ope.flows.gate import ask_all
from tests.nights import Project, day, morning_after

RATES = np.array([[0.10, 0.20, 0.30], [0.10, 0.11, 0.30]])  # [context, action]
POLICIES = {"today": {"always": 0}, "new": {"always": 1}}
KEYS = {"action": "action", "production": {"uniform": [0, 1, 2]}, "incumbent": "today"}


def bucket(rows=30_000, seed=0, rates=RATES, actions=3):
    rng = np.random.default_rng(seed)
    context, action = rng.integers(2, size=rows), rng.integers(actions, size=rows)
    time = np.datetime64("2024-03-04", "us") + (np.arange(rows) * 6 // rows).astype("timedelta64[D]")
    reward = (rng.random(rows) < rates[context, action]) * 1.0
    return pl.DataFrame({"ts": time, "context": context, "action": action, "reward": reward})


def checks(candidate):
    return [reason.check for reason in candidate.reasons]


def test_a_policy_that_loses_to_the_mix_and_beats_todays_launches():
    logs = bucket()
    assert ope.evaluate(logs, **KEYS | {"incumbent": None}, candidates=POLICIES).candidates["new"].verdict == "reject"
    result = ope.evaluate(logs, **KEYS, candidates=POLICIES)
    new, today = result.candidates["new"], result.candidates["today"]
    assert (result.incumbent, new.verdict, today.verdict, checks(today)) == ("today", "launch", "hold", ["incumbent"])
    assert "against today" in new.reasons[0].message
    assert (today.lift, new.incumbent_value) == (0, today.value)
    assert new.relative_lift == pytest.approx(new.value / today.value - 1)

    action, reward = logs["action"].to_numpy(), logs["reward"].to_numpy()
    terms = 3.0 * ((action == 1) * 1 - (action == 0)) * (reward - reward.mean())
    assert new.lift == pytest.approx(terms.mean())
    spread = max(terms.std(), np.sqrt(6) * reward.std())  # The second is that of weights unrelated to rewards.
    assert new.lift - new.lift_lower == pytest.approx(1.645 * spread / np.sqrt(len(terms)), rel=0.02)


def test_production_as_the_incumbent_gives_the_usual_bounds():
    policies = {"today": KEYS["production"], "new": {"probabilities": {0: 0.2, 1: 0.3, 2: 0.5}}}
    usual = ope.evaluate(bucket(), **KEYS | {"incumbent": None}, candidates={"new": policies["new"]}).candidates["new"]
    against = ope.evaluate(bucket(), **KEYS, candidates=policies).candidates["new"]
    for figure in ("lift", "lift_lower", "lift_upper"):
        assert getattr(against, figure) == pytest.approx(getattr(usual, figure), rel=1e-3)


@pytest.mark.parametrize("knowledge", ["production", "propensity", "columns"])
def test_ties_launch_no_more_than_the_error_rate_allows(knowledge):
    """The first two actions tie, in different contexts. At 5%, over 18 of 200 has a chance of 0.6%."""
    rates, launches = np.array([[0.1, 0.3, 0.5], [0.3, 0.1, 0.5]]), 0
    keys = {
        "production": KEYS | {"candidates": POLICIES},
        "propensity": {"action": "action", "propensity": 1 / 3, "incumbent": "today", "candidates": POLICIES},
        "columns": {"propensity": 1 / 3, "incumbent": "today", "candidates": ["today", "new"]},
    }[knowledge]
    for seed in range(200):
        logs = bucket(1500, seed, rates).with_columns(today=pl.col("action") == 0, new=pl.col("action") == 1)
        logs = logs.drop("ts", "context", *["action"] * (knowledge == "columns"))
        launches += ope.evaluate(logs, caps=[], **keys).candidates["new"].verdict == "launch"
    assert launches <= 18


@pytest.mark.parametrize("production", [{"production": {"uniform": [0, 1]}}, {"propensity": 0.5}])
def test_what_the_incumbent_does_beyond_the_logs_counts_against_a_launch(production):
    """A tenth of the time it takes an action that was never logged. If that always pays, it wins by 0.19 to 0.155."""
    policies = POLICIES | {"today": {"probabilities": {0: 0.9, 2: 0.1}}}
    keys = {"action": "action", "incumbent": "today", "candidates": policies} | production
    new = ope.evaluate(bucket(actions=2), **keys).candidates["new"]
    assert new.verdict == "hold"
    assert new.lift_lower < 0.155 - 0.19 < 0 < new.lift
    assert "The logs lack some of what today does" in new.reasons[0].message


def test_a_margin_is_a_share_of_the_incumbents_value():
    logs = bucket().with_columns(click=(pl.col("action") == 0) * 1.0)
    result = ope.evaluate(logs, **KEYS, candidates=POLICIES, rewards={"reward": {}, "click": {"margin": "10%"}})
    new = result.candidates["new"]
    assert (new.verdict, checks(new)) == ("reject", ["guardrail"])
    assert new.rewards["click"].margin == pytest.approx(0.1, rel=0.02)


def test_days_and_segments_are_against_the_incumbent():
    new = ope.evaluate(bucket(), **KEYS, candidates=POLICIES, time="ts", segments="context").candidates["new"]
    assert [day.lift for day in new.days] == pytest.approx([0.055] * 6, abs=0.035)
    for segment, truth in zip(new.segments, (0.1, 0.01), strict=True):
        assert segment.lift_lower < truth < segment.lift_upper
        assert not segment.harmed


def test_an_incumbent_that_has_caught_up_holds_the_candidate():
    caught_up = (pl.col("ts").dt.day() > 7) & (pl.col("action") == 0) & (pl.int_range(pl.len()) % 10 == 0)
    logs = bucket(90_000).with_columns(reward=pl.when(caught_up).then(1.0).otherwise("reward"))
    new = ope.evaluate(logs, **KEYS, candidates=POLICIES, time="ts").candidates["new"]
    assert (new.lift_lower > 0, checks(new)) == (True, ["lift_changed"])


def test_both_are_judged_on_rows_that_neither_was_trained_on():
    policies = POLICIES | {"today": {"always": 0, "trained_until": "2024-03-06"}}
    new = ope.evaluate(bucket(), **KEYS, candidates=policies, time="ts").candidates["new"]
    assert (new.verdict, new.counts["evaluated"], new.counts["trained_on"]) == ("launch", 15_000, 15_000)


def test_a_broken_incumbent_opens_no_gate():
    def fails(batch):
        raise RuntimeError("no model")

    policies = {"today": {"function": fails}, "new": {"always": 2}}
    result = ope.evaluate(bucket(), **KEYS, candidates=policies)
    new = result.candidates["new"]
    assert (result.candidates["today"].verdict, new.verdict, checks(new)[0]) == ("invalid", "hold", "incumbent")
    assert new.lift is None


@pytest.mark.parametrize("key", ["incumbent", "baseline"])
def test_a_rival_whose_events_go_missing_holds_the_candidate(key):
    """Every action earns the same, but a third of action 0's events come too late."""
    rng, request = np.random.default_rng(0), np.arange(9000)
    action, time = rng.integers(3, size=9000), 1_714_521_600 + 30 * request
    delay = np.where((action == 0) & (rng.random(9000) < 0.35), 900, 5)
    clicks = pl.DataFrame({"request": request, "at": time + delay}).filter(rng.random(9000) < 0.3)
    events = {"path": clicks, "time": "at", "on": ["request"], "window": "1m", "value": 1, "max_unmatched": 0.5}
    result = ope.evaluate(
        {"request": request, "ts": time, "action": action},
        **KEYS | {"incumbent": None, key: "today"},
        time="ts",
        rewards={"click": {"events": events, "margin": "1%"}},
        candidates={"today": {"always": 0}, "new": {"uniform": [0, 1, 2]}},
    )
    assert "uneven_events" in checks(result.candidates["today"])
    assert (result.candidates["new"].verdict, checks(result.candidates["new"])) == ("hold", [key])


@pytest.mark.parametrize("in_the_canary", ["new", "today"])
def test_a_canary_that_takes_actions_of_its_own_keeps_its_whole_value(in_the_canary):
    rng = np.random.default_rng(0)
    action = np.where(rng.random(6000) < 0.3, 2, rng.integers(2, size=6000))
    logs = {"action": action, "reward": rng.random(6000) < 0.1 + 0.1 * action}
    policies = {"today": {"always": 0}, "new": {"always": 0}, in_the_canary: {"always": 2, "canary": 0.3}}
    new = ope.evaluate(logs, **KEYS | {"production": {"uniform": [0, 1]}}, candidates=policies).candidates["new"]
    truth = 0.2 if in_the_canary == "new" else -0.2
    assert truth - 0.05 < new.lift_lower < truth < new.lift_upper < truth + 0.05


@pytest.mark.parametrize("before", ["empty", "absent"])
def test_an_incumbent_whose_column_starts_late_is_compared_from_then_on(tmp_path, before):
    logs, is_early = bucket(6000), pl.col("ts").dt.day() < 6
    early = logs.filter(is_early).with_columns(old=None) if before == "empty" else logs.filter(is_early)
    early.write_parquet(tmp_path / "a.parquet")
    logs.filter(~is_early).with_columns(old=0).write_parquet(tmp_path / "b.parquet")
    result = ope.evaluate(tmp_path, **KEYS, time="ts", candidates={"today": {"choice": "old"}, "new": {"always": 2}})
    new = result.candidates["new"]
    assert (new.verdict, new.counts) == ("launch", {"read": 6000, "evaluated": 4000, "not_started": 2000})
    assert any(check.kind == "audit" and check.candidate == "new" for check in result.checks)


def test_settings_on_either_side_of_the_incumbent_are_two_tests():
    """Against production the two are nearly one test, but against the incumbent one wins whenever the other loses."""

    def lower_bound(candidates):
        candidates["today"] = {"always": 0, "actions": 3, "epsilon": 0.2}
        return min(
            each.lift_lower for each in ope.evaluate(bucket(), **KEYS, candidates=candidates).candidates.values()
        )

    policy = {"always": 0, "actions": 3}
    apart = lower_bound({"one": policy | {"epsilon": 0.1}, "other": policy | {"epsilon": 0.3}})
    assert lower_bound({"family": policy | {"epsilon": [0.1, 0.3]}}) == pytest.approx(apart, rel=1e-3)


def test_a_plan_is_for_a_lift_over_the_incumbent():
    """A lift of 20% is 0.02, and one row's term has a variance of 6 x 0.12 or so: 0.72 x (2.49 / 0.02)^2 rows."""
    plan = ope.plan(bucket(3000), **KEYS, candidates=POLICIES, lift="20%")
    assert plan.candidates["new"].rows_needed == pytest.approx(11_000, rel=0.4)


def test_mailing_recent_buyers_beats_mailing_nobody(public_data):
    logs = pl.read_csv(public_data / "hillstrom.csv.gz", infer_schema_length=None)
    logs = logs.with_columns(mail=(pl.col("recency") <= 3).replace_strict({True: "Mens E-Mail", False: "No E-Mail"}))
    policies = {"nobody": {"always": "No E-Mail"}, "targeted": {"choice": "mail"}}
    keys = {"reward": "visit", "action": "segment", "propensity": 1 / 3, "candidates": policies}
    assert ope.evaluate(logs, **keys).candidates["targeted"].verdict == "reject"
    targeted = ope.evaluate(logs, **keys, incumbent="nobody").candidates["targeted"]
    assert targeted.verdict == "launch"
    assert targeted.incumbent_value == pytest.approx(logs.filter(segment="No E-Mail")["visit"].mean(), abs=1e-4)


def test_the_gate_on_all_candidates_leaves_out_the_incumbent(tmp_path):
    project = Project(tmp_path).log(0, 1, 2, 3)
    project.append('[gate]\nincumbent = "good"')
    project.night(3)
    answers = ask_all(project.config, day(3), morning_after(3))
    assert [(answer.candidate, answer.verdict) for answer in answers] == [("bad", "reject")]
