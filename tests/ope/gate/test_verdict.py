"""The four verdicts, and what each hold says would change it."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import ope
from ope.inference.bounds import tail_per_look
from tests.calibration.scenarios import GREEDY, LAST, MISLOGGED, SCENARIOS, bandit, deficient
from tests.calibration.stresses import STRESSES, hidden_path
from tests.calibration.trials import evaluate


def draw(name, size, lift=None, seed=0):
    return (SCENARIOS | STRESSES | MISLOGGED)[name](size, np.random.default_rng(seed), lift)


def judge(log, **keywords):
    return evaluate(log, **keywords).candidates["target"]


def exact(rates, candidate, each=1000, **keywords):
    """A uniform logger whose actions earn 1 at exactly these rates."""
    action = np.repeat(np.arange(len(rates)), each)
    reward = np.tile(np.arange(each), len(rates)) < np.round(np.array(rates) * each)[action]
    frame = pl.DataFrame({"reward": reward * 1.0, "propensity": 1 / len(rates), "target": np.array(candidate)[action]})
    return ope.evaluate(frame, **keywords).candidates["target"]


def week(log):
    days = np.arange(len(log.columns["reward"])) % 7
    return pl.DataFrame(log.columns | {"ts": np.datetime64("2026-03-01T12", "us") + days.astype("timedelta64[D]")})


def checks(outcome):
    return [reason.check for reason in outcome.reasons]


@pytest.mark.parametrize("name", ["easy", "chain_10"])
@pytest.mark.parametrize(("lift", "verdict"), [(0.1, "launch"), (0, "hold"), (-0.03, "reject")])
def test_verdicts_follow_the_truth(name, lift, verdict):
    log = draw(name, 20_000, lift)
    outcome = judge(log, alpha=0.01)
    assert outcome.verdict == verdict
    assert outcome.lift_lower < log.candidate_value - log.logger_value < outcome.lift_upper
    assert outcome.bound_lower <= log.candidate_value <= outcome.bound_upper


def test_wrong_propensities_are_invalid_however_good_the_candidate_looks():
    outcome = judge(draw("mislogged_scale", 10_000))
    assert (outcome.verdict, "mean_weight" in checks(outcome)) == ("invalid", True)


def test_the_lift_bound_by_hand():
    # (w - 1) r is 0.6 on 600 of 2,000 rows and -0.6 on 400; three missed rows add 3 / 2,000.
    stderr = np.sqrt((0.18 - 0.06**2) / 1999)
    outcome = exact([0.6, 0.4], [0.8, 0.2])
    assert outcome.lift_lower == pytest.approx(0.06 - np.hypot(1.6456 * stderr, -np.log(0.05) / 2000), abs=5e-4)


@pytest.mark.parametrize(("candidate", "verdict"), [([0.2, 0.8], "launch"), ([0.8, 0.2], "reject")])
def test_costs_turn_the_verdicts_round(candidate, verdict):
    assert exact([0.6, 0.4], candidate, goal="minimize", reward_range=(0, 1)).verdict == verdict


def test_a_cost_or_a_negative_reward_needs_a_range_to_launch_but_not_to_be_rejected():
    assert checks(exact([0.6, 0.4], [0.2, 0.8], goal="minimize")) == ["reward_range"]
    assert exact([0.6, 0.4], [0.8, 0.2], goal="minimize").verdict == "reject"
    frame = pl.DataFrame(draw("easy", 10_000).columns).with_columns(pl.col("reward") - 1)
    assert checks(ope.evaluate(frame).candidates["target"]) == ["reward_range"]
    assert ope.evaluate(frame, reward_range=(-1, 0)).candidates["target"].verdict == "launch"


@given(st.integers(0, 1000), st.sampled_from(["easy", "rare_clicks", "deficient_5"]))
def test_a_cost_is_a_reward_upside_down(seed, name):
    frame = pl.DataFrame(draw(name, 2000, seed=seed).columns)
    reward = ope.evaluate(frame, reward_range=(0, 1)).candidates["target"]
    flipped = frame.with_columns(-pl.col("reward"))
    cost = ope.evaluate(flipped, reward_range=(-1, 0), goal="minimize").candidates["target"]
    assert cost.verdict == reward.verdict
    assert (-cost.lift_upper, -cost.lift_lower) == pytest.approx((reward.lift_lower, reward.lift_upper))


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_rare_events_can_be_rejected(goal):
    rates = [0.005] * 9 + [0.003 if goal == "maximize" else 0.007]
    assert exact(rates, GREEDY, each=20_000, goal=goal, reward_range=(0, 1)).verdict == "reject"


def test_a_good_candidate_without_support_is_not_rejected():
    assert judge(deficient(50_000, np.random.default_rng(0), 0.05, mass=0.3, pays=0.3)).verdict == "hold"


def test_rewards_near_a_million_give_the_same_answers():
    plain, shifted = judge(draw("easy", 10_000)), judge(draw("offset_million", 10_000))
    assert shifted.verdict == plain.verdict == "launch"
    assert (shifted.lift_lower, shifted.lower - 1e6) == pytest.approx((plain.lift_lower, plain.lower), abs=1e-7)
    undeclared = judge(draw("offset_million", 10_000), reward_range=None)
    assert undeclared.verdict == "hold"
    assert "Declare a range" in undeclared.reasons[0].remedy


def test_reward_ess_holds_an_estimate_that_rests_on_few_rewards():
    assert exact([0.04, 0], [1.0, 0], min_reward_ess=40 - 1e-9).verdict == "launch"
    outcome = exact([0.04, 0], [1.0, 0], min_reward_ess=80)
    assert (checks(outcome), outcome.reward_ess) == (["min_reward_ess"], pytest.approx(40))
    assert "2.2 times" in outcome.reasons[0].remedy  # 88 expected rewards reach 80 four times in five


def test_rows_that_a_candidate_was_trained_on_are_left_out_and_counted():
    frame = week(draw("easy", 14_000, 0.0))
    memorised = (pl.col("ts").dt.day() <= 3) & (pl.col("reward") == 0)
    frame = frame.with_columns(target=pl.when(memorised).then(pl.col("target") / 4).otherwise("target"))
    honest = ope.evaluate(frame.filter(pl.col("ts").dt.day() > 3)).candidates["target"]
    outcome = ope.evaluate(frame, time="ts", trained_until="2026-03-03").candidates["target"]
    assert (outcome.counts["trained_on"], outcome.counts["evaluated"]) == (6000, 8000)
    assert (outcome.value, outcome.lift_lower) == pytest.approx((honest.value, honest.lift_lower))
    assert checks(ope.evaluate(frame, time="ts", trained_until="2026-03-07").candidates["target"]) == ["trained_until"]


def test_a_floor_unlocks_the_stronger_test():
    rates = [0.9] * 9 + [0.93]
    assert "exploration_floor" in exact(rates, GREEDY).reasons[0].remedy
    assert exact(rates, GREEDY, exploration_floor=0.1).verdict == "launch"
    assert exact(rates, GREEDY, exploration_floor=1e-5).verdict == "hold"


def test_a_floor_is_checked_against_the_rows_and_against_the_mean_weight():
    with pytest.raises(ope.InputError, match="exploration floor"):
        exact([0.5, 0.5], [1.0, 0], exploration_floor=0.6)
    assert judge(draw("deficient_30", 10_000, -0.05), exploration_floor=1 / 9).verdict == "hold"


def test_a_floor_does_not_hide_what_long_episodes_have_yet_to_show():
    logs = (hidden_path(500, np.random.default_rng(seed), -0.005) for seed in range(10))
    assert {judge(log, exploration_floor=0.5).verdict for log in logs} == {"hold"}


def test_more_looks_and_candidates_need_more_evidence():
    frame = pl.DataFrame(draw("easy", 5000).columns)
    once, nightly = (ope.evaluate(frame, looks=looks).candidates["target"].lift_lower for looks in (1, 30))
    among_two = ope.evaluate(frame, candidates={"target": "target", "twin": "target"}).candidates["target"].lift_lower
    assert nightly < among_two < once


@pytest.mark.parametrize("days", [1, 7])
def test_the_level_per_look_holds_on_sliding_sums_of_normal_days(days):
    sums = np.random.default_rng(0).normal(size=(40_000, 30 + days)).cumsum(axis=1)
    highest = ((sums[:, days:] - sums[:, :-days]) / np.sqrt(days)).max(axis=1)
    assert 0.04 < np.mean(highest > norm.isf(tail_per_look(0.05, 30, days))) < 0.053


def test_the_rows_that_a_hold_quotes_launch_four_times_in_five():
    """Logs that fall exactly on the truth launch at even odds, which takes 1.64^2 / (1.64 + 0.84)^2 of those rows."""
    rates = [0.1] * 9 + [0.11]
    growth = float(re.search(r"([\d.]+) times as many", exact(rates, GREEDY, each=2500).reasons[0].remedy)[1])
    even_odds = growth * (norm.ppf(0.95) / (norm.ppf(0.95) + norm.ppf(0.8))) ** 2
    verdicts = [exact(rates, GREEDY, each=50 * round(50 * even_odds * share)).verdict for share in (0.85, 1.15)]
    assert verdicts == ["hold", "launch"]


@pytest.mark.parametrize("seed", range(5))
def test_rare_clicks_are_told_the_days_or_that_waiting_is_no_use(seed):
    log = bandit(14_000, np.random.default_rng(seed), 0.0, candidate=GREEDY, base=0.005, knob=LAST, theta=0)
    outcome = ope.evaluate(week(log), time="ts", looks=30).candidates["target"]
    assert outcome.verdict == "hold"
    told = f" {outcome.more_days:,} more day" if (outcome.more_days or 999) <= 180 else "Waiting will not settle it"
    assert told in outcome.reasons[0].remedy


def test_missing_support_promises_no_days_for_any_reason():
    outcome = ope.evaluate(week(draw("deficient_30", 7000, -0.05)), time="ts", min_ess=10_000).candidates["target"]
    assert (checks(outcome), outcome.more_days) == (["min_ess", "lift"], None)
    first, second = (reason.remedy for reason in outcome.reasons)
    assert (first, "support is missing" in second) == ("", True)


def test_an_exact_tie_and_a_fixed_share_say_that_days_cannot_help():
    assert "acts exactly as production" in exact([0.6, 0.4], [0.5, 0.5]).reasons[0].remedy
    assert exact([0.6, 0.4], [1.0, 0], min_ess_fraction=0.6).reasons[0].remedy.startswith("More days cannot help")


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_handful_of_rows_is_held_without_despair(rows):
    outcome = ope.evaluate(pl.DataFrame({"reward": [1.0] * rows, "propensity": 0.5, "target": 1.0})).candidates[
        "target"
    ]
    assert outcome.verdict == "hold"
    assert not any("cannot help" in reason.remedy for reason in outcome.reasons)
