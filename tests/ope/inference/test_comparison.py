"""Paired comparisons of candidates, and a named baseline."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.scenarios import SCENARIOS


def rivals(name="easy", size=20_000):
    """`half` goes half as far from production as `target` does, and `most` nine tenths as far."""
    frame = pl.DataFrame(SCENARIOS[name](size, np.random.default_rng(0)).columns)
    step = pl.col("target") - pl.col("propensity")
    return frame.with_columns(half=pl.col("propensity") + step / 2, most=pl.col("propensity") + step * 0.9)


def test_pairing_separates_candidates_whose_own_intervals_overlap():
    result = ope.evaluate(rivals(), candidates=["target", "most"], exploration_floor=0.1)
    (outcome,) = result.comparisons
    assert result.candidates["target"].lower < result.candidates["most"].upper
    assert 0 < outcome.lower < 0.006 < outcome.upper


def test_the_paired_error_agrees_with_the_rows():
    frame = rivals()
    (outcome,) = ope.evaluate(frame, candidates=["target", "half"], exploration_floor=0.1).comparisons
    reward, influences = frame["reward"].to_numpy(), []
    for weight in ((frame[name] / frame["propensity"]).to_numpy() for name in ("target", "half")):
        influences.append(weight * (reward - np.average(reward, weights=weight)) / weight.sum())
    assert (outcome.upper - outcome.lower) / 2 == pytest.approx(
        1.96 * np.linalg.norm(np.subtract(*influences)), rel=0.2
    )


@pytest.mark.parametrize(
    ("name", "size", "keywords"), [("easy", 20_000, {}), ("chain_10", 5000, {"episode": "episode", "step": "step"})]
)
def test_a_candidate_must_beat_the_baseline_as_well_as_production(name, size, keywords):
    frame, names = rivals(name, size), ["target", "half"]
    low = ope.evaluate(frame, candidates=names, baseline="half", **keywords).candidates
    assert (low["target"].verdict, low["half"].verdict) == ("launch", "launch")
    high = ope.evaluate(frame, candidates=names, baseline="target", **keywords).candidates
    assert (high["half"].verdict, [reason.check for reason in high["half"].reasons]) == ("hold", ["baseline"])


def test_a_baseline_without_support_cannot_be_beaten_on_its_logged_part():
    frame = rivals().with_columns(blind=pl.col("half") * 0.7)
    outcome = ope.evaluate(frame, candidates=["target", "blind"], baseline="blind").candidates["target"]
    assert [reason.check for reason in outcome.reasons] == ["baseline"]


def test_nothing_launches_over_a_baseline_that_is_invalid():
    frame = rivals().with_columns(doubled=pl.min_horizontal(pl.col("propensity") * 2, 1))
    assert ope.evaluate(frame, candidates=["target", "doubled"]).candidates["target"].verdict == "launch"
    outcome = ope.evaluate(frame, candidates=["target", "doubled"], baseline="doubled").candidates
    assert (outcome["doubled"].verdict, outcome["target"].verdict) == ("invalid", "hold")
    assert "cannot be trusted" in outcome["target"].reasons[0].message
