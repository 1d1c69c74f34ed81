"""What a plan says it would take, against exact truth and hand arithmetic."""

import json
import re
from datetime import datetime, timedelta
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.decisiveness import fortnight
from tests.calibration.plans import CASES
from tests.canaries import NEW, SCORES, explored, far, with_canary
from tests.nights import EVENTS, Project, clicks, day, decisions
from tests.projects import OPE, run
from tests.worlds import WORLDS

REACH = (NormalDist().inv_cdf(0.95) + NormalDist().inv_cdf(0.8)) ** 2
CLICKS = WORLDS["clicks"](0.02)


def rows_of(plan, kind):
    return next(option.rows for option in plan.options if option.kind == kind)


def over_days(logs, days):
    return logs.with_columns(ts=pl.lit(datetime(2024, 3, 4)) + timedelta(1) * (pl.int_range(pl.len()) % days))


def disjoint(rows=10_000):
    """Production always takes one of two actions, and the candidate the other. A tenth of the rows are rewarded."""
    row = pl.int_range(rows, eager=True)
    return pl.DataFrame({"reward": (row % 10 == 0) * 1.0, "action": row // 10 % 2, "propensity": 1.0, "target": 0.0})


@pytest.mark.parametrize(("name", "lift"), [("clicks", 0.02), ("watch_time", 0.002), ("payment_success", 0.001)])
def test_the_rows_are_those_of_the_true_variances(name, lift):
    world = WORLDS[name](lift)
    logs = with_canary(world, 40_000, 0, np.random.default_rng(0))
    planned = ope.plan(logs, lift=f"{100 * lift}%", candidates={"new": NEW}, reward_range=world.range, **SCORES)
    new = planned.candidates["new"]
    # The rule's error is never below that of unrelated weights and rewards, which costs watch time a fifth more rows.
    assert 0.85 < planned.to_dict()["candidates"]["new"]["rows_needed"] / world.rows_needed("mean_anchor") < 1.3
    assert rows_of(new, "ab_test") == pytest.approx(world.rows_needed("ab_test"), rel=0.15)
    assert new.obstacle == "rows"


def test_exploration_is_worked_out_from_todays_rows():
    world = far(0.02)
    plan = ope.plan(
        with_canary(world, 60_000, 0, np.random.default_rng(1)), explore=0.1, candidates={"new": NEW}, **SCORES
    )
    old = explored(world, 0.1).production
    squares, value = (world.candidate**2 / old).sum(axis=1).mean() - 1, world.production_value
    wanted = REACH * value * (1 - value) * squares / (0.02 * value) ** 2
    assert rows_of(plan.candidates["new"], "explore") == pytest.approx(wanted, rel=0.3)


def test_a_deterministic_production_by_hand():
    plan = ope.plan(disjoint(), lift=0.002, action="action", explore=[0.1], canary=[0.1]).candidates["target"]
    today, explore, canary, ab_test = plan.options
    one_arm = REACH * 0.09 / 0.002**2
    assert (plan.rows_needed, plan.obstacle, today.rows, plan.cheapest.kind) == (None, "support", None, "canary")
    assert canary.rows == pytest.approx(one_arm * (1 / 0.1 + 1 / 0.9), rel=0.05)
    assert explore.rows == pytest.approx(one_arm * (1 / 0.05 - 1), rel=0.15)
    assert ab_test.rows == pytest.approx(4 * one_arm, rel=0.02)
    assert (canary.cost, canary.worst_cost) == pytest.approx((0, 0.1 * canary.rows * 0.1), rel=0.15, abs=1e-6)


@pytest.mark.parametrize("case", ["clicks, today", "far, canary"])
def test_following_a_plan_launches_about_four_times_in_five(case):
    assert 0.65 <= CASES[case](60).power <= 0.95


def test_each_obstacle_is_named():
    logs = over_days(CLICKS.draw(70_000, np.random.default_rng(2), scores=False), 7)
    logs = logs.with_columns(errors=(pl.int_range(pl.len()) % 100 == 0) * 1.0, paid=1 - pl.col("reward"))

    def obstacle(lift, **keywords):
        return ope.plan(logs, lift=lift, time="ts", **keywords).candidates["target"].obstacle

    guardrail = {"reward": {}, "errors": {"goal": "minimize", "range": [0, 1], "margin": "1%"}}
    assert obstacle("10%") is None
    assert obstacle("3%", looks=30) == "looks"
    assert obstacle("1.5%", date="2024-03-10", days=7) == "window"
    assert obstacle("10%", rewards=guardrail) == "guardrail"
    assert obstacle("10%", min_ess=100_000) == "min_ess"
    assert obstacle("0.1%", reward="paid") == "range"


def test_what_a_plan_proposes_can_be_followed():
    logs = over_days(with_canary(CLICKS, 28_000, 0, np.random.default_rng(4)), 7)
    logs = logs.with_columns(errors=(pl.int_range(pl.len()) % 10 == 0) * 1.0)
    rewards = {"reward": {}, "errors": {"goal": "minimize", "range": [0, 1], "margin": "2%"}}
    nightly = {"time": "ts", "date": "2024-03-10", "days": 7, "looks": 30, "rewards": rewards, **SCORES}
    plan = ope.plan(logs, lift="50%", candidates={"new": NEW | {"blend": [0.5, 1]}}, **nightly)
    half, whole = plan.candidates["new/0.5"], plan.candidates["new/1"]
    assert (whole.obstacle, whole.cheapest.fits_window) == ("guardrail", False)
    assert f"Set window.days to {whole.cheapest.days}." in repr(plan)
    assert whole.rows_by_reward["errors"] == pytest.approx(whole.rows_needed, rel=0.02)
    assert "canary" not in {option.kind for option in half.options}
    assert all("one setting" in option.config for option in whole.options if option.kind == "canary")


def test_nothing_is_proposed_for_a_candidate_that_has_its_verdict():
    logs = pl.DataFrame({"reward": [1, 0, 0, 0] * 500, "propensity": 0.5, "target": [0.2, 0.2, 0.8, 0.8] * 500})
    plan = ope.plan(logs, lift="1%")
    assert plan.candidates["target"].verdict == "reject" and plan.candidates["target"].rows_needed > len(logs)
    assert "Next:" not in repr(plan)


def test_a_hold_proposes_a_canary_once_and_never_a_wait_of_years():
    logs = over_days(with_canary(far(0.3, retrieved=6), 70_000, 0, np.random.default_rng(3), scores=False), 7)
    held = ope.evaluate(logs, time="ts").candidates["target"]
    (step,) = (each.remedy for each in held.reasons + held.warnings if each.remedy)
    assert (held.verdict, "% of traffic for about" in step, "(ope plan --lift" in step) == ("hold", True, True)


def next_step(held):
    return " ".join(reason.remedy for reason in held.reasons)


@pytest.mark.parametrize("nightly", [{}, {"date": "2024-03-10", "days": 7, "looks": 30}])
@pytest.mark.parametrize(
    ("world", "rows"), [(CLICKS, 7000), (CLICKS, 40_000), (far(0.3), 7000), (far(0.3, retrieved=6), 70_000)]
)
def test_the_command_that_a_hold_names_gives_its_advice(world, rows, nightly):
    logs = over_days(with_canary(world, rows, 0, np.random.default_rng(5), scores=False), 7)
    held = ope.evaluate(logs, time="ts", **nightly).candidates["target"]
    lift, rest = re.search(r"\(ope plan --lift (\S+) (.*?)\)", next_step(held)).groups()
    plan = ope.plan(logs, lift=lift, time="ts", **nightly).candidates["target"]
    assert rest == ("--date 2024-03-10" if nightly else "--once")
    assert plan.proposed and plan.next_step in next_step(held)


def test_no_traffic_is_advised_for_a_candidate_that_looks_worse():
    logs = decisions(0, 300, rates=(0.2, 0.6))
    keywords = {"reward": "click", "candidates": ["bad"], "min_ess": 1000, "looks": 10**6}
    held, plan = ope.evaluate(logs, **keywords).candidates["bad"], ope.plan(logs, **keywords).candidates["bad"]
    assert (held.verdict, plan.proposed) == ("hold", None)
    assert plan.next_step.startswith("Give it no traffic") and plan.next_step in next_step(held)
    assert "true lift" not in next_step(held)


def test_an_ab_test_is_proposed_when_the_canary_is_slower_and_dearer():
    keywords = {"lift": 0.002, "action": "action", "canary": [0.1]}
    once, nightly = (ope.plan(disjoint(), looks=looks, **keywords).candidates["target"] for looks in (1, 1000))
    for plan, kind in ((once, "canary"), (nightly, "ab_test")):
        assert (plan.proposed.kind, 0.1 * rows_of(plan, "canary") > 0.5 * rows_of(plan, "ab_test")) == (
            kind,
            kind == "ab_test",
        )
    assert "a canary of 10% would take" in nightly.next_step


def test_costs_are_those_of_the_days_since_the_lift_changed():
    logs = fortnight("a loss for the last 3 days", np.random.default_rng(0), 10_000)
    recent = ope.evaluate(logs.filter(pl.col("ts").dt.day() >= 15), time="ts").candidates["target"]
    plan = ope.plan(logs, time="ts").candidates["target"]
    test = plan.options[-1]
    assert (plan.verdict, plan.proposed, recent.lift < 0) == ("hold", None, True)
    assert test.cost == pytest.approx(-recent.lift * test.rows / 2, rel=0.25)
    assert test.worst_cost == pytest.approx(-recent.lift_lower * test.rows / 2, rel=0.1)


def test_a_guardrail_has_a_cost_and_a_fall_is_no_gain():
    """The candidate takes action 1 nine times in ten, not five, and each adds 1 to the latency: 0.4 a row."""
    logs = decisions(0, 20_000).with_columns(latency=pl.col("action") * 1.0)
    latency = {"goal": "minimize", "range": [0, 1], "margin": 0.5}
    plan = ope.plan(logs, rewards={"click": {}, "latency": latency}, candidates=["good"]).candidates["good"]
    test = plan.options[-1]
    assert test.guardrails["latency"].cost == pytest.approx(0.4 * test.rows / 2, rel=0.03)
    said = repr(ope.plan(logs, rewards={"latency": latency}, candidates=["good"]))
    assert ("a fall of 2% in latency" in said, "gain" in said) == (True, False)


def test_days_include_the_attribution_window(tmp_path):
    def days(window):
        project = Project(tmp_path / window, EVENTS.replace('"1h"', f'"{window}"')).log(0, 1, 2, 3)
        for number in (0, 1, 2, 3, 20):
            project.write(f"events/date={day(number)}/0.parquet", clicks(decisions(number)))
        project.edit("value = 1", 'value = 1\nmax_silence = "30d"')
        return [option.days for option in ope.plan(config=project.path, date=day(3)).candidates["good"].options]

    assert days("121h") == [each + 5 for each in days("1h")]


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_a_handful_of_rows_gives_a_plan_that_is_valid_json(rows):
    json.dumps(ope.plan(disjoint(rows), action="action").to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "keywords", [{"lift": "much"}, {"lift": -0.1}, {"lift": None}, {"canary": [1.5]}, {"explore": 0}, {"actions": 1}]
)
def test_a_question_that_makes_no_sense_is_refused(keywords):
    with pytest.raises(ope.ConfigError, match=next(iter(keywords))):
        ope.plan(disjoint(), **keywords)


@pytest.mark.slow
def test_the_command_plans_the_last_window_for_the_nightly_looks(tmp_path):
    over_days(disjoint(), 20).write_parquet(tmp_path / "logs.parquet")
    config = '[logs]\npath = "logs.parquet"\ntime = "ts"\n[candidates."<b>new"]\ntarget = "target"\n'
    (tmp_path / "ope.toml").write_text(config)
    logs = pl.read_parquet(tmp_path / "logs.parquet")
    logs.with_columns(pl.col("reward").shuffle(0)).write_parquet(tmp_path / "logs.parquet")
    asked = ["plan", "--lift", "50%", "--canary", "0.05,0.3", "--json", "--report", "plan.html"]
    plan = json.loads(run(OPE, *asked, cwd=tmp_path).stdout)
    new, page = plan["candidates"]["<b>new"], (tmp_path / "plan.html").read_text()
    assert (plan["date"], plan["looks"], new["rows"], new["cheapest"]["kind"]) == ("2024-03-23", 30, 7000, "ab_test")
    assert [option["share"] for option in new["options"] if option["kind"] == "canary"] == [0.05, 0.3]
    once = json.loads(run(OPE, "plan", "--once", "--json", cwd=tmp_path).stdout)
    assert (once["date"], once["looks"], once["candidates"]["<b>new"]["rows"]) == (None, 1, 10_000)
    assert ("<b>new" in page, page.count("<svg")) == (False, 2)
    assert not (tmp_path / ".ope").exists()


def test_propensities_that_are_a_little_off_are_not_called_a_lack_of_support():
    rng = np.random.default_rng(0)
    taken = rng.random(200_000) < 0.5
    logs = {"reward": 1.0 * (rng.random(len(taken)) < 0.1), "propensity": 0.485, "target": np.where(taken, 0.7, 0.3)}
    plan = ope.plan(pl.DataFrame(logs)).candidates["target"]
    assert (plan.obstacle, "an error in the propensities" in plan.explanation) == ("doubt", True)
