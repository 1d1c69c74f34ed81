"""The position-based model, where it holds and where it fails."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import CONTEXTS, Feed
from tests.tasks.slates.kit import TOP_K, drawn, evaluate, only, said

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
