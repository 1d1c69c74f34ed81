"""Weights marginalised over the action's category, given as columns."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.families_scenarios import categories
from tests.ope.families_kit import close, only, reference

LOGS, PEER = reference("embeddings")
MARGINAL = {"embedding": "embedding", "propensity": "propensity_embedding", "candidates": "target_embedding"}


def test_values_match_obp():
    outcome = only(LOGS, **MARGINAL, action="action")
    assert outcome.estimate("ips").value == close(PEER["mips"]["value"])
    assert outcome.estimate("snips").value == close(PEER["snmips"]["value"])
    assert outcome.verdict != "invalid"


def test_a_verdict_needs_the_assumption():
    log = categories(5000, np.random.default_rng(0), 0.3, direct=0)
    assert only(log.columns, **log.keywords).verdict == "launch"
    outcome = only(log.columns, **log.keywords | {"assume": []})
    assert outcome.verdict == "hold"
    assert "no_direct_effect" in outcome.reasons[0].remedy


def test_the_probabilities_of_actions_in_place_of_categories_fail_the_audit():
    log = categories(5000, np.random.default_rng(0), 0.3, direct=0)
    per_action = {column: log.columns[column] / 1000 for column in ("propensity", "target")}
    outcome = only(log.columns | per_action, **log.keywords)
    assert (outcome.verdict, outcome.reasons[0].check) == ("invalid", "propensity_audit")


def test_an_empty_category_is_named():
    with pytest.raises(ope.InputError, match="'embedding' must not be empty"):
        only(LOGS.head(2).with_columns(embedding=pl.Series([1, None])), **MARGINAL)


@pytest.mark.parametrize("candidate", [{"uniform": 30}, {"always": 1}])
def test_a_candidate_over_actions_is_not_weighed_against_categories(candidate):
    with pytest.raises(ope.InputError, match=r"add \[marginals\]"):
        only(LOGS, **MARGINAL | {"candidates": {"new": candidate}}, action="action")
