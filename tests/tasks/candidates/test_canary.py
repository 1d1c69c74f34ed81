"""Logs that a canary helped to write: both arms count, and production is the policy to beat."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import ope
from ope.config.pipeline import Config
from ope.tasks.config import parse
from ope.tasks.scan.batches import Job
from ope.tasks.scan.summarise import summarise
from ope.tasks.sources import frame_part
from ope.tasks.state.fingerprints import summary_fingerprint
from tests.canaries import NEW, SCORES, far, feed_with_canary, with_canary
from tests.feeds import CANDIDATE, PRODUCTION, Feed

WORLD = far(0.5, retrieved=6)
PLAIN = {"target": "target", "canary": 0.1}


@pytest.fixture(scope="module")
def logs():
    return with_canary(WORLD, 30_000, 0.1, np.random.default_rng(0))


def failed(result):
    return {check.check for check in result.checks if not check.passed and check.severity != "warning"}


def test_both_arms_count_by_hand():
    """Production takes a; a canary of 20% takes b. Each arm's own mean is then its policy's value."""
    rewards = [1] * 200 + [0] * 600 + [1] * 100 + [0] * 100
    logs = pl.DataFrame(
        {"reward": rewards, "propensity": [1.0] * 800 + [0.0] * 200, "target": [0.0] * 800 + [1.0] * 200}
    )
    result = ope.evaluate(logs, candidates={"new": {"target": "target", "canary": 0.2}})
    new = result.candidates["new"]
    assert (result.rows, new.verdict, new.unsupported) == (1000, "launch", 0)
    assert (result.logged_value, new.value, new.ess, new.max_weight) == pytest.approx((0.25, 0.5, 200, 5))


def test_two_canaries_at_once_by_hand():
    arms = pl.DataFrame({"propensity": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1], "reward": [0.5, 0.8, 0.2]})
    candidates = {"b": {"target": "b", "canary": 0.1}, "c": {"target": "c", "canary": 0.2}}
    result = ope.evaluate(arms[[0] * 1400 + [1] * 200 + [2] * 400], candidates=candidates, reward_range=(0, 1))
    b, c = result.candidates.values()
    assert (b.verdict, c.verdict) == ("launch", "reject")
    assert (result.logged_value, b.value, c.value) == pytest.approx((0.5, 0.8, 0.2))


def test_users_who_keep_their_arm_pass_the_audits():
    rng = np.random.default_rng(5)
    for _ in range(5):
        served = 20 * rng.binomial(500, 0.1)
        logs = pl.concat([with_canary(WORLD, served, 1, rng), with_canary(WORLD, 10_000 - served, 0, rng)])
        logs = logs.with_columns(user=pl.int_range(pl.len()) // 20)
        assert not failed(ope.evaluate(logs, user="user", candidates={"new": NEW | {"canary": 0.1}}, **SCORES))


@pytest.mark.parametrize(
    "keywords",
    [
        {"candidates": {"new": PLAIN}, "action": "action"},
        {"candidates": {"new": PLAIN}, "propensity": "mixture", "propensity_is_mixture": True},
        {"candidates": {"new": PLAIN}, "propensity": "served", "production": "propensity"},
        *({"candidates": {"new": NEW | {"canary": 0.1}}, "propensity": each, **SCORES}
          for each in ("propensity", "served", "mixture")),
    ],
)  # fmt: skip
def test_every_way_to_log_it_gives_the_mixtures_estimate(logs, keywords):
    result = ope.evaluate(logs, **keywords)
    old, new = (np.average(logs["reward"], weights=logs[each] / logs["mixture"]) for each in ("propensity", "target"))
    assert (failed(result), result.rows, result.candidates["new"].verdict) == (set(), logs.height, "launch")
    assert result.logged_value == pytest.approx(old, rel=1e-3)
    assert result.candidates["new"].estimate("snips").value == pytest.approx(new)
    assert result.candidates["new"].lift_lower < WORLD.candidate_value - WORLD.production_value


@pytest.mark.parametrize("declared", [None, 0.05, 0.2])
@pytest.mark.parametrize("production", [True, False])
def test_an_undeclared_or_wrongly_sized_canary_is_invalid(logs, declared, production):
    candidates = {"new": (NEW if production else PLAIN) | {"canary": declared}, "other": "propensity"}
    try:
        verdicts = {
            each.verdict
            for each in ope.evaluate(logs, candidates=candidates, **(SCORES if production else {})).candidates.values()
        }
    except ope.InputError:
        verdicts = {"invalid"}
    assert verdicts == {"invalid"}


def test_the_serving_arms_propensity_alone_cannot_pass_for_productions(logs):
    assert "canary_share" in failed(ope.evaluate(logs, propensity="served", candidates={"new": PLAIN}))


def test_it_is_judged_while_it_ran_and_the_others_throughout(logs):
    rng = np.random.default_rng(1)
    before, after = (with_canary(WORLD, 5000, 0, rng).with_columns(target=None) for _ in range(2))
    times = datetime(2024, 3, 4, 9), datetime(2024, 3, 4, 15), datetime(2024, 3, 6)
    week = pl.concat(
        [rows.with_columns(ts=ts) for rows, ts in zip((before, logs, after), times, strict=True)],
        how="vertical_relaxed",
    )
    canary = PLAIN | {"canary_since": datetime(2024, 3, 4, 12), "canary_until": date(2024, 3, 5)}
    new, copy = ope.evaluate(week, time="ts", candidates={"new": canary, "copy": "propensity"}).candidates.values()
    assert (new.counts["evaluated"], new.counts["outside_canary"], copy.counts["evaluated"]) == (30_000, 10_000, 40_000)
    assert (new.verdict, copy.verdict) == ("launch", "hold")
    assert new.lift == pytest.approx(ope.evaluate(logs, candidates={"new": PLAIN}).candidates["new"].lift)
    with pytest.raises(ope.InputError, match="while its canary runs"):
        ope.evaluate(week, time="ts", candidates={"new": PLAIN, "copy": "propensity"})


def test_ties_are_rarely_launched_and_productions_value_is_unbiased():
    world, rng = far(0.0, retrieved=6), np.random.default_rng(2)
    results = [
        ope.evaluate(
            with_canary(world, 4000, 0.1, rng, scores=False), candidates={"new": PLAIN}, action="action", caps=[]
        )
        for _ in range(100)
    ]
    verdicts, values = [each.candidates["new"].verdict for each in results], [each.logged_value for each in results]
    assert verdicts.count("launch") <= 9
    assert "invalid" not in verdicts
    assert abs(np.mean(values) - world.production_value) < 3 * np.std(values) / 10


@pytest.mark.parametrize("weighting", ["whole", "cascade"])
def test_slates_are_mixed_whole(weighting):
    feed = Feed.build(sharper=2.5, noise=1.0)
    logs = feed_with_canary(feed, 20_000, 0.2, np.random.default_rng(3))
    settings = {"shown": "shown", "reward": "clicks", "weighting": weighting, "assume": ["top_down"], "user": False}
    result = ope.evaluate(logs, production=PRODUCTION, candidates={"new": CANDIDATE | {"canary": 0.2}}, **settings)
    new = result.candidates["new"]
    assert (failed(result), result.rows) == (set(), 20_000)
    assert new.max_weight <= 5 + 1e-9
    assert result.logged_value == pytest.approx(feed.value("production"), rel=0.06)
    assert new.lift_lower < feed.value("candidate") - feed.value("production") < new.lift_upper


def test_long_episodes_that_production_never_follows_are_settled():
    rng, episodes, steps = np.random.default_rng(4), 2000, 40
    in_canary = np.repeat(np.arange(episodes) % 5 == 0, steps)
    right = rng.random(episodes * steps) < np.where(in_canary, 0.8, 0.2)
    logs = pl.DataFrame(
        {"reward": right * 1.0, "propensity": np.where(right, 0.2, 0.8), "target": np.where(right, 0.8, 0.2)}
    )
    logs = logs.with_columns(id=pl.int_range(pl.len()) // steps, step=pl.int_range(pl.len()) % steps)
    result = ope.evaluate(logs, episode="id", step="step", candidates={"new": {"target": "target", "canary": 0.2}})
    new = result.candidates["new"]
    assert (new.verdict, new.ess) == ("launch", pytest.approx(400, rel=0.01))
    assert (result.logged_value, new.value) == pytest.approx((8, 32), rel=0.03)


def test_every_summary_depends_on_the_canary(logs):
    def config(share):
        return parse(
            Config, {"candidates": {"new": PLAIN | {"canary": share}, "copy": {"target": "propensity"}}}, "test"
        )

    assert len({summary_fingerprint(config(share)) for share in (None, 0.1, 0.2)}) == 3
    alone, both = (summarise(config(0.1), Job([frame_part(logs)]), names).days[None] for names in (["copy"], None))
    assert alone.logged.rewards["reward"].total == both.logged.rewards["reward"].total


@pytest.mark.parametrize(
    ("candidate", "problem"),
    [
        (PLAIN | {"canary": 1}, "leave production some traffic"),
        (PLAIN | {"canary": None, "canary_since": "2024-03-04"}, "give canary"),
        (PLAIN | {"canary_since": "2024-03-04"}, "canary_since needs logs.time"),
        (NEW | {"canary": 0.1, "temperature": [1, 2]}, "one policy"),
    ],
)
def test_a_canary_that_cannot_be_is_refused(logs, candidate, problem):
    with pytest.raises(ope.ConfigError, match=problem):
        ope.evaluate(logs, action="action", candidates={"new": candidate})


def test_an_episode_with_a_pending_step_is_left_out_whole(tmp_path):
    rng, rows = np.random.default_rng(0), 9000
    row = np.arange(rows)
    time = np.datetime64("2024-03-04", "us") + (20 * (row // 3) + 1200 * (row % 3)) * np.timedelta64(1, "s")
    taken = rng.random(rows) < np.repeat(np.where(rng.random(rows // 3) < 0.2, 0.9, 0.5), 3)
    logs = {"episode": row // 3, "step": row % 3, "request": row, "ts": time, "target": np.where(taken, 0.9, 0.1)}
    logs = pl.DataFrame(logs | {"propensity": 0.5, "reward": 1.0 * (rng.random(rows) < 0.3)})
    heard = logs.filter(pl.col("reward") == 1, pl.col("ts") > datetime(2024, 3, 4, 5))
    heard.select("request", "ts").write_parquet(tmp_path / "events.parquet")
    keys = {"episode": "episode", "step": "step", "time": "ts", "candidates": {"new": PLAIN | {"canary": 0.2}}}
    events = {"path": str(tmp_path), "time": "ts", "on": ["request"], "window": "1s", "value": 1}
    joined = ope.evaluate(logs.drop("reward"), rewards={"reward": {"events": events}}, **keys)
    known = pl.col("ts").is_between(heard["ts"].min(), heard["ts"].max(), "left")
    by_hand = ope.evaluate(logs.filter(known.all().over("episode")), **keys)
    assert joined.rows == by_hand.rows < rows
    assert joined.candidates["new"].value == pytest.approx(by_hand.candidates["new"].value)


def test_a_canary_does_not_cost_another_candidate_the_weights_that_production_shows():
    """Production takes b once in 20, and the canary makes those rows a third as heavy."""
    logs = pl.DataFrame({"action": ["a"] * 8550 + ["b"] * 1450, "reward": [0.2] * 8550 + [0.4] * 1450})
    candidates = {"canary": {"always": "b", "canary": 0.1}, "other": {"always": "b"}}
    production = {"probabilities": {"a": 0.95, "b": 0.05}}
    other = ope.evaluate(logs, action="action", production=production, candidates=candidates).candidates["other"]
    assert (other.verdict, other.value) == ("launch", pytest.approx(0.4))


def test_the_mixtures_propensity_may_be_logged_where_the_canary_would_act_otherwise():
    logs = pl.DataFrame({"action": ["a", "b"], "propensity": [0.4, 0.6], "reward": [0, 1]})[[0] * 400 + [1] * 600]
    settings = {"action": "action", "production": {"uniform": ["a", "b"]}}
    assert not failed(ope.evaluate(logs, candidates={"b": {"always": "b", "canary": 0.2}}, **settings))
    assert "production" in failed(ope.evaluate(logs, candidates={"b": {"always": "b", "canary": 0.1}}, **settings))


@pytest.mark.parametrize("scale", ["probability", "log"])
@pytest.mark.parametrize("column", ["old", "served", "mixture"])
def test_a_slates_joint_propensity_may_be_any_of_the_three(column, scale):
    """Production shuffles 0 and 1. The canary draws from 0 and 2, at odds of 3 to 1."""
    slates = pl.DataFrame({"shown": [[0, 1], [1, 0], [0, 2], [2, 0]], "old": [0.5, 0.5, 0, 0], "reward": 1})
    slates = slates.with_columns(served=pl.Series([0.5, 0.5, 0.75, 0.25]), mixture=pl.Series([0.4, 0.4, 0.15, 0.05]))
    logs = slates[[0] * 400 + [1] * 400 + [2] * 150 + [3] * 50]
    logs = logs.with_columns(pl.col(column).log()) if scale == "log" else logs
    settings = {"shown": "shown", "propensity": column, "scale": scale, "production": {"uniform": [0, 1]}}
    new = {"probabilities": {0: 0.75, 2: 0.25}, "canary": 0.2}
    assert not failed(ope.evaluate(logs, candidates={"new": new}, **settings))
