"""With both policies known, only the probability that is really lost is priced at the worst reward."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t

import ope
from tests.calibration import decisiveness
from tests.calibration.later import with_model
from tests.calibration.rows_needed import draw, keywords
from tests.calibration.scenarios import GREEDY, LAST, SCENARIOS, bandit
from tests.calibration.trials import evaluate
from tests.worlds import WORLDS

ROW = np.arange(4000)
HALVES = {"probabilities": {"a": 0.5, "b": 0.5}}


def two_arms(a, b):
    """Rewards alternate 10 below and 10 above each arm's mean."""
    action = np.where(ROW % 2, "b", "a")
    return pl.DataFrame({"action": action, "reward": np.where(ROW % 2, b, a) + np.where(ROW // 2 % 2, 10.0, -10)})


def judge(logs, probabilities, production=HALVES, **settings):
    candidates = {"new": {"probabilities": probabilities}}
    return ope.evaluate(logs, action="action", production=production, candidates=candidates, **settings).candidates[
        "new"
    ]


def test_the_bound_by_hand():
    # Weights are 0.4 and 1.4, and 0.1 is lost. Production's mean is 100, so the terms are -0.6 (r - 100) - 10 on a and
    # 0.4 (r - 100) - 10 on b.
    logs = two_arms(70, 130)
    terms = np.where(ROW % 2, 0.4, -0.6) * (logs["reward"].to_numpy() - 100) - 0.1 * 100
    unrelated = np.sqrt(0.25 * 1000 / 3999)  # From the variances of the weights and of the rewards.
    unseen = max(0.6 * 40, 0.26 / 0.5 * 100) / 4000  # An avoided row earns 140, or a typical moved one earns 0.
    reach = np.cbrt((t.isf(0.05, 3999) * max(terms.std() / 3999**0.5, unrelated)) ** 3 + (-np.log(0.05) * unseen) ** 3)
    candidate = judge(logs, {"a": 0.2, "b": 0.7, "c": 0.1})
    assert terms.mean() == pytest.approx(5)
    assert candidate.lift_lower == pytest.approx(5 - reach, abs=0.003)
    assert (candidate.unsupported, candidate.verdict) == (pytest.approx(0.1), "launch")
    assert candidate.relative_lift_lower == pytest.approx(candidate.lift_lower / 100)


def test_unsupported_probability_can_outweigh_a_gain():
    assert judge(two_arms(90, 110), {"a": 0.2, "b": 0.7, "c": 0.1}).verdict == "hold"
    assert judge(two_arms(90, 110), {"a": 0.25, "b": 0.75}).verdict == "launch"


def test_probability_that_production_all_but_never_takes_counts_as_lost():
    production = {"probabilities": {"a": 0.5, "b": 0.5 - 1e-7, "c": 1e-7}}
    candidate = judge(two_arms(90, 110), {"a": 0.2, "b": 0.7, "c": 0.1}, production)
    assert (candidate.unsupported, candidate.verdict) == (0, "hold")


@pytest.mark.parametrize("declared", [False, True])
def test_a_gain_far_beyond_the_plausible_is_covered_when_the_logs_show_it(declared):
    log = bandit(50_000, np.random.default_rng(0), candidate=GREEDY, base=0.001, knob=LAST, theta=0.5)
    candidate = evaluate(log.with_production() if declared else log, **{} if declared else {"action": None}).candidates[
        "target"
    ]
    assert log.candidate_value > 8 * log.logger_value
    assert candidate.lower < log.candidate_value < candidate.upper
    assert candidate.lift_lower < candidate.lift < candidate.lift_upper


def test_a_hold_says_how_many_fewer_rows_a_declared_production_needs():
    world = WORLDS["latency"](0.005)
    logs = draw(world, 40_000, np.random.default_rng(0))
    unknown = ope.evaluate(logs, reward_range=world.range, goal="minimize").candidates["target"]
    assert unknown.verdict == "hold"
    assert "[production]" in unknown.reasons[0].remedy and "times fewer rows" in unknown.reasons[0].remedy
    assert ope.evaluate(logs, **keywords(world)).candidates["new"].verdict == "launch"


def test_a_randomised_test_with_all_its_arms_proves_what_production_was():
    settings = {
        "action": "action",
        "goal": "minimize",
        "reward_range": (0, 10_000),
        "candidates": {"a": {"always": "a"}},
    }
    proven = ope.evaluate(two_arms(80, 120), propensity=0.5, **settings).candidates["a"]
    assert (proven.verdict, proven.unsupported) == ("launch", 0)
    unequal = two_arms(80, 120).with_columns(propensity=pl.when(pl.col("action") == "a").then(0.5).otherwise(0.49))
    assert ope.evaluate(unequal, **settings).candidates["a"].unsupported is None


@pytest.mark.parametrize(("margin", "verdict"), [(None, "hold"), ("2%", "launch")])
def test_a_copy_of_production_ties_exactly(margin, verdict):
    candidate = judge(two_arms(70, 130), HALVES["probabilities"], margin=margin, reward_range=(0, 1e6))
    assert (candidate.verdict, candidate.lift, candidate.lift_lower, candidate.lift_upper) == (verdict, 0, 0, 0)


def test_rounded_propensities_do_not_launch_a_copy():
    exact = np.array([0.3334, 0.3326, 0.3340])
    action = np.repeat(np.arange(3), (exact * 100_000).round().astype(int))
    logs = pl.DataFrame({"reward": (action == 0) * 1.0, "propensity": exact.round(3)[action], "target": exact[action]})
    assert ope.evaluate(logs).candidates["target"].verdict == "hold"


@pytest.mark.parametrize(
    ("margin", "verdict"), [("20%", "launch"), ("10%", "reject"), (20, "launch"), ("10", "reject")]
)
def test_a_margin_may_be_a_share_of_productions_value(margin, verdict):
    candidate = judge(two_arms(70, 130), {"a": 0.75, "b": 0.25}, margin=margin)
    assert (candidate.verdict, candidate.relative_lift) == (verdict, pytest.approx(-0.15))


def test_a_share_of_a_negative_value_has_no_meaning():
    assert judge(two_arms(-70, -130), {"a": 0.75, "b": 0.25}).relative_lift is None


@given(st.integers(0, 100), st.sampled_from(["easy", "deficient_5", "variable_length"]))
def test_the_bounds_do_not_depend_on_how_the_logs_are_split(seed, name):
    log = SCENARIOS[name](300, np.random.default_rng(seed)).with_production()
    day = log.columns.get("episode", np.arange(300)) % 3
    days = pl.DataFrame(log.columns | {"ts": np.datetime64("2024-03-04T12", "us") + day.astype("timedelta64[D]")})
    whole, split = (ope.evaluate(days, time=time, **log.keywords).candidates["target"] for time in (None, "ts"))
    assert (split.lift_lower, split.upper) == pytest.approx((whole.lift_lower, whole.upper))


def width(log):
    candidate = evaluate(log.with_production()).candidates["target"]
    return candidate.lift_upper - candidate.lift_lower


def test_a_good_model_narrows_the_bounds_and_a_bad_one_does_not_widen_them():
    log = with_model(20_000, np.random.default_rng(0))
    model = log.columns.pop("v_target"), log.columns.pop("q_logged")
    plain = width(log)
    log.columns["v_target"], log.columns["q_logged"] = model
    assert width(log) < 0.95 * plain
    log.columns["v_target"] = 1 - model[0]
    assert width(log) == pytest.approx(plain)


@pytest.mark.parametrize("leak", [0.7, 1])
def test_a_model_that_has_seen_the_rewards_cannot_hide_a_loss_within_a_margin(leak):
    verdicts = []
    for seed in range(20):
        log = with_model(2000, np.random.default_rng(seed), -0.02)
        log.columns["v_target"] = log.columns["q_logged"] = leak * log.columns["reward"] + (1 - leak) / 2
        verdicts.append(evaluate(log.with_production(), margin="2%").candidates["target"].verdict)
    assert verdicts.count("launch") <= 3


def test_heavy_users_cost_little_when_actions_are_drawn_afresh():
    world = WORLDS["latency"](0.005)
    logs = draw(world, 50_000, np.random.default_rng(0), users=True)
    declared, ignored = (ope.evaluate(logs, **keywords(world, user=user)).candidates["new"] for user in ("user", False))
    assert declared.verdict == "launch"
    assert declared.detectable_lift == pytest.approx(ignored.detectable_lift, rel=0.2)
    sizes = logs["user"].value_counts()["count"] / logs.height
    assert declared.largest_user_share == pytest.approx(sizes.max(), rel=0.1)
    assert declared.effective_users == pytest.approx(1 / (sizes**2).sum(), rel=0.15)


@pytest.mark.parametrize("case", decisiveness.FEEDS)
def test_a_feed_with_heavy_users_and_a_revenue_guardrail_launches(case):
    assert decisiveness.feed_launches(case, 1) == 1


@pytest.mark.parametrize("case", ["blend, 0.1 to 1", "temperature, 0.4 to 0.9"])
def test_ten_neighbouring_settings_cost_little_more_than_one(case):
    assert 1 <= decisiveness.family(case, 1)[1] <= 1.25


def test_a_clear_loss_is_rejected_despite_a_little_unsupported_probability():
    """If the unseen 0.8% were always clicked, a lift of -30% would be +10%. Five times the mean is hope enough."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=100_000)
    logs = pl.DataFrame({"action": action, "reward": rng.random(100_000) < np.where(action, 0.014, 0.026)})
    policies = {"production": {"uniform": [0, 1]}, "candidates": {"c": {"probabilities": {1: 0.992, 2: 0.008}}}}
    candidate = ope.evaluate(logs, action="action", **policies).candidates["c"]
    assert candidate.verdict == "reject"
    assert candidate.bound_upper > candidate.logged_value
    assert "unseen_actions" in [assumption.name for assumption in candidate.assumptions]
