"""The position-based model, where it holds and where it fails."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import CONTEXTS, PRODUCTION, Feed
from tests.tasks.slates.kit import LONG, TOP_K, WIDE, drawn, evaluate, only, said

FEED = Feed.build(noise=0.3)


def top_k_value(feed, appeal_at):
    """`appeal_at(appeals)` is the probability of a click at each position of those slates."""
    slates = np.argsort(-feed.scores["candidate"])[:, : len(feed.examination)]
    traffic = np.bincount(np.arange(len(feed.activity)) % CONTEXTS, feed.activity)
    return traffic @ appeal_at(np.take_along_axis(feed.appeal, slates, axis=1)).sum(axis=1)


@pytest.mark.parametrize("given", [True, False])
def test_a_deterministic_top_k_becomes_measurable(given):
    logs, truth = FEED.draw(40_000, np.random.default_rng(0)), top_k_value(FEED, lambda a: a * FEED.examination)
    result = evaluate(logs, TOP_K, weighting="position_based", examination=FEED.examination if given else None)
    candidate = result.candidates["new"]
    assert (
        candidate.verdict == "launch" and candidate.lift_lower < truth - FEED.value("production") < candidate.lift_upper
    )
    assert candidate.ess > 20 * only(logs, TOP_K).ess
    if not given:
        assert result.models["examination"]["by_position"] == pytest.approx(FEED.examination, rel=0.12)


def test_it_is_biased_where_items_compete_and_so_decides_nothing_undeclared():
    """Users stop at their first click, so that a better item above takes examination from those below."""
    feed = replace(FEED, appeal=(6 * FEED.appeal).clip(max=0.95))

    def clicks(appeals):
        return appeals * np.cumprod(np.c_[np.ones(len(appeals)), 1 - appeals[:, :-1]], axis=1)

    logs = feed.draw(40_000, np.random.default_rng(0))
    context, shown = logs["user_id"].to_numpy() % CONTEXTS, np.array(logs["shown"].to_list())
    places = (feed.items[context][:, None] == shown[:, :, None]).argmax(axis=2)
    logs = logs.with_columns(clicks=pl.Series(clicks(feed.appeal[context[:, None], places])))
    truth = top_k_value(feed, clicks)
    candidate = only(logs, TOP_K, weighting="position_based", examination=None, assume=[], user=False)
    assert candidate.lower > truth
    assert candidate.verdict == "hold" and '"position_based" to the list logs.assume' in said(candidate)
    cascade = only(logs, TOP_K, weighting="cascade", user=False).estimate("ips")
    assert cascade.value == pytest.approx(truth, abs=3 * cascade.stderr)


def test_examination_cannot_be_estimated_where_production_never_moves_an_item():
    logs = replace(FEED, scores=FEED.scores | {"production": 1e9 * FEED.scores["production"]})
    production = {"scores": "production_scores", "actions": "offered"}
    logs = logs.draw(5000, np.random.default_rng(0))
    candidate = only(logs, TOP_K, weighting="position_based", production=production, examination=None)
    assert candidate.verdict == "hold" and "cannot be estimated" in said(candidate)
    assert "logs.examination" in said(candidate)


def test_steep_examination_raises_no_alarm_in_the_audit_by_action():
    rng = np.random.default_rng(0)
    shown = np.argsort(-(np.array([4, 2, 0]) + rng.gumbel(size=(5000, 3))))
    logs = pl.DataFrame({"shown": shown.tolist(), "clicks": (rng.random((5000, 3)) < [0.5, 0.05, 0.005]).tolist()})
    production = {"probabilities": dict(enumerate(np.exp([4, 2, 0]) / np.exp([4, 2, 0]).sum()))}
    result = evaluate(
        logs, {"uniform": [0, 1, 2]}, weighting="position_based", production=production, examination=[1, 0.1, 0.01]
    )
    assert result.candidates["new"].verdict == "hold"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"examination": [1, 0.5]}, "has 4 positions, but logs.examination has 2"),
        ({"production": None}, r"declare \[production\]"),
        ({"candidates": {"new": {"target": "clicks"}}}, "give its scores or its choices"),
        ({"candidates": {"new": TOP_K | {"temperature": 1, "epsilon": 0.1}}}, "epsilon beside a temperature"),
    ],
)
def test_what_it_cannot_work_with_is_refused(keywords, message):
    with pytest.raises(ope.InputError, match=message):
        evaluate(drawn(10), weighting="position_based", **keywords)


def test_a_given_examination_that_the_logs_contradict_holds():
    candidate = only(drawn(20_000, noise=0.3), TOP_K, weighting="position_based", examination=[1, 1, 1, 1])
    assert candidate.verdict == "hold" and "where logs.examination says 1" in said(candidate)


def greedy(policy):
    """The feed whose production shows that policy's best items in order."""
    return replace(FEED, scores=FEED.scores | {"production": 1e9 * FEED.scores[policy]})


@pytest.mark.parametrize(("feed", "temperature"), [(FEED, 1), (greedy("production"), None)])
def test_a_given_examination_is_checked_only_where_production_moves_items(feed, temperature):
    logs, production = feed.draw(20_000, np.random.default_rng(0)), PRODUCTION | {"temperature": temperature}
    assumptions = only(logs, TOP_K, weighting="position_based", production=production).assumptions
    assert [each.checked for each in assumptions if each.name == "examination"] == [bool(temperature)]


def test_an_estimated_examination_is_judged_on_the_window_however_thin_its_days():
    feed = Feed.build(sharper=2, zipf=0)
    logs = feed.draw(9000, np.random.default_rng(0))
    logs = logs.with_columns(time=pl.lit(datetime(2024, 5, 1)) + pl.duration(days=pl.col("request_id") % 30))
    keywords = {"weighting": "position_based", "examination": None, "time": "time"}
    candidate, lift = only(logs, **keywords), feed.value("candidate") - feed.value("production")
    assert candidate.verdict == "launch" and candidate.lift_lower < lift < candidate.lift_upper
    assert "cannot be estimated" in said(only(logs[::30], **keywords))


@pytest.mark.parametrize("layout", [WIDE, LONG])
@pytest.mark.parametrize(("feed", "temperature"), [(FEED, 1), (greedy("production"), None)])
def test_a_canary_measures_what_production_hardly_shows(layout, feed, temperature):
    rng, better = np.random.default_rng(0), replace(feed, scores=feed.scores | {"candidate": np.log(feed.appeal)})
    canary = replace(better, scores=better.scores | {"production": 1e9 * better.scores["candidate"]})
    old, new = better.draw(16_000, rng), canary.draw(4000, rng)
    scores = pl.Series(better.scores["production"][new["user_id"].to_numpy() % CONTEXTS]).arr.to_list()
    logs = pl.concat([old, new.with_columns(production_scores=scores)]).sample(fraction=1, shuffle=True, seed=0)
    logs, production = logs.with_columns(request_id=pl.row_index()), PRODUCTION | {"temperature": temperature}
    keywords = {"weighting": "position_based", "production": production, "user": False}
    candidate = only(logs, TOP_K | {"canary": 0.2}, layout, **keywords)
    before = (
        FEED.value("production")
        if temperature
        else top_k_value(replace(FEED, scores={"candidate": FEED.scores["production"]}), lambda a: a * FEED.examination)
    )
    lift = top_k_value(better, lambda a: a * FEED.examination) - before
    assert candidate.verdict == "launch" and candidate.lift_lower < lift < candidate.lift_upper
    assert only(logs, TOP_K | {"canary": 0.05}, layout, **keywords).verdict != "launch"
    if temperature:
        estimated = evaluate(logs, TOP_K | {"canary": 0.2}, layout, examination=None, **keywords).models["examination"]
        assert estimated["by_position"] == pytest.approx(FEED.examination, rel=0.15)
