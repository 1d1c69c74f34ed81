"""Slates that are cut where the user stopped scrolling, which depends on the items that they saw."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest

from tests.feeds import conditional
from tests.tasks.slates.kit import drawn, only

SLOTS = 4
CLICK = np.array([0.5, 0.5, 0.2, 0.2, 0.2, 0.2])
GOES_ON = np.array([0.1, 0.1, 0.9, 0.9, 0.9, 0.9])  # The items that earn most also end the visit.
PRODUCTION, CANDIDATE = np.zeros(6), np.array([0.7, 0.7, 0, 0, 0, 0])


def reached(slates):
    return np.c_[np.ones(len(slates)), GOES_ON[slates[:, :-1]].cumprod(axis=1)]


def value(scores):
    slates = np.array(list(permutations(range(6), SLOTS)))
    chances = conditional(np.tile(scores, (len(slates), 1)), slates).prod(axis=1)
    return chances @ (reached(slates) * CLICK[slates]).sum(axis=1)


def evaluated(cut, weighting="cascade", requests=20_000):
    rng = np.random.default_rng(0)
    shown = np.argsort(-(PRODUCTION + rng.gumbel(size=(requests, 6))))[:, :SLOTS]
    seen = rng.random((requests, 1)) < reached(shown)
    clicks = seen & (rng.random(shown.shape) < CLICK[shown])
    logs = pl.DataFrame({"shown": shown.tolist(), "clicks": clicks.tolist(), "depth": seen.sum(axis=1)})
    logs = logs.with_columns(old=pl.lit(PRODUCTION.tolist()), new=pl.lit(CANDIDATE.tolist()))
    production, candidate = ({"scores": name, "temperature": 1} for name in ("old", "new"))
    prepare = {"prepare": lambda rows: rows.with_columns(pl.col("shown", "clicks").list.head("depth"))} if cut else {}
    return only(logs, candidate, weighting=weighting, production=production, **prepare)


@pytest.mark.parametrize("weighting", ["cascade", "whole"])
def test_a_worse_candidate_gains_nothing_from_making_users_stop_sooner(weighting):
    candidate, lift = evaluated(cut=True, weighting=weighting), value(CANDIDATE) - value(PRODUCTION)
    assert candidate.lift_lower < lift < candidate.lift_upper < lift * 2 / 3


def test_cutting_keeps_the_estimate_and_makes_the_weights_lighter():
    cut, uncut = evaluated(cut=True), evaluated(cut=False)
    assert cut.estimate("ips").value == pytest.approx(uncut.estimate("ips").value)
    assert cut.ess > uncut.ess


@pytest.mark.parametrize(("weighting", "words"), [("cascade", "items below its end"), ("independent", "fixed before")])
def test_slates_of_several_lengths_rest_on_an_assumption(weighting, words):
    def sentences(logs):
        return [each.sentence for each in only(logs, weighting=weighting).assumptions if each.name == "slate_length"]

    logs = drawn(100)
    assert not sentences(logs)
    assert words in sentences(logs.with_columns(pl.col("shown", "clicks").list.head(1 + pl.col("request_id") % 4)))[0]
