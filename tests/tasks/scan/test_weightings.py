"""The comparison of weightings that `ope check` shows."""

import polars as pl

from ope.tasks.keywords import study_from
from ope.tasks.scan.batches import Job
from ope.tasks.scan.weightings import compare_weightings
from ope.tasks.sources import frame_part
from tests.feeds import PRODUCTION
from tests.tasks.slates.kit import TOP_K, drawn


def compared(logs, **keywords):
    study = study_from(None, {"shown": "shown", "reward": "clicks", "user": False} | keywords)
    return {each.weighting: each for each in compare_weightings(study, Job([frame_part(logs)]))}


def test_stronger_assumptions_buy_a_larger_sample_and_narrower_bounds():
    figures = compared(drawn(10_000, noise=0.3), production=PRODUCTION, candidates={"top": TOP_K})
    whole, independent, position_based = (figures[name] for name in ("whole", "independent", "position_based"))
    assert whole.ess < independent.ess < position_based.ess
    assert whole.relative_width > independent.relative_width > position_based.relative_width
    assert (position_based.assumes, position_based.rows) == (("position_based",), 10_000)
    assert [name for name, each in figures.items() if each.obstacle] == ["pseudo_inverse"]


def test_logged_probabilities_are_never_read_in_another_meaning():
    logs = drawn(200).with_columns(propensity=pl.lit([0.1] * 4), target=pl.lit([0.1] * 4))
    figures = compared(logs)
    assert [name for name, each in figures.items() if each.ess] == ["whole", "cascade"]
    assert "other probabilities" in figures["independent"].obstacle
