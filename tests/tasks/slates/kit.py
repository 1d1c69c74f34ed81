"""Short ways to evaluate the simulated feed."""

import numpy as np
import polars as pl

import ope
from tests.feeds import ASSUME, CANDIDATE, PRODUCTION, Feed, by_position

WEIGHTINGS = ["whole", "cascade", "independent", "pseudo_inverse", "position_based"]
WIDE, LONG = {"shown": "shown"}, {"slate": "request_id", "position": "position", "action": "shown"}
TOP_K = {"scores": "candidate_scores", "actions": "offered"}


def evaluate(logs, candidate=CANDIDATE, layout=WIDE, weighting="whole", **keywords):
    if weighting == "position_based":
        keywords.setdefault("examination", Feed.build().examination)
    if layout is LONG:
        logs = by_position(logs, *{"clicks", "revenue"} & {*logs.columns})
    defaults = {"production": PRODUCTION, "reward": "clicks", "assume": ASSUME, "candidates": {"new": candidate}}
    return ope.evaluate(logs, weighting=weighting, **layout, **defaults | keywords)


def only(*arguments, **keywords):
    return evaluate(*arguments, **keywords).candidates["new"]


def said(candidate):
    return " ".join(f"{each.message} {each.remedy}" for each in candidate.reasons)


def drawn(requests, seed=0, **feed):
    return Feed.build(**feed).draw(requests, np.random.default_rng(seed))


def one_request(**columns):
    """Production's odds of a, b and c are 1, 2 and 3, and the candidate's 3, 2 and 1. It showed c and then a."""
    row = {
        "request_id": 0,
        "offered": ["a", "b", "c"],
        "production_scores": np.log([1, 2, 3]).tolist(),
        "candidate_scores": np.log([3, 2, 1]).tolist(),
        "shown": ["c", "a"],
        "clicks": [1, 10],
    }
    return pl.DataFrame([row | columns])
