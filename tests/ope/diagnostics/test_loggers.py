"""Logs from several policies."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.calibration.families_scenarios import two_loggers
from tests.ope.families_kit import MODEL, close, in_days, only, reference, same

LOGS, PEER = reference("multilogger")
LOGGERS = {"logger": "logger", "mixture_propensity": "propensity_avg"}


@pytest.mark.parametrize("name", ["ips", "dr"])
def test_pooled_balanced_and_weighted_match_obp(name):
    outcome, weighted = only(LOGS, **LOGGERS, **MODEL), PEER[f"weighted_{name}"]
    assert outcome.estimate(name).value == close(PEER[f"naive_{name}"]["value"])
    assert outcome.variant(f"balanced_{name}").value == close(PEER[f"balanced_{name}"]["value"])
    assert outcome.variant(f"weighted_{name}").value == close(weighted.get("direct", weighted["value"]))


def test_each_logger_has_the_figures_of_its_own_rows():
    outcome = only(LOGS, **LOGGERS)
    assert [(each.logger, each.rows) for each in outcome.loggers] == [("0", 900), ("1", 600), ("2", 300)]
    for each, rows in zip(outcome.loggers, LOGS.partition_by("logger"), strict=True):
        weight, reward = (rows["target"] / rows["propensity"]).to_numpy(), rows["reward"].to_numpy()
        expected = weight.sum() ** 2 / (weight @ weight), weight.mean(), reward.mean(), (weight * reward).mean()
        assert (each.ess, each.mean_weight, each.logged_value, each.value) == close(expected)
    independent = sum(each.stderr**-2 for each in outcome.loggers) ** -0.5
    assert outcome.variant("weighted_ips").stderr == pytest.approx(independent, rel=1e-4)


def test_a_user_seen_by_two_loggers_counts_once():
    once = LOGS.filter(logger=0).with_row_index("user")
    twice = pl.concat([once, once.with_columns(pl.col("logger") + 1)])
    alone, both = (only(logs, logger="logger", user="user").variant("weighted_ips") for logs in (once, twice))
    assert both.stderr == close(alone.stderr)


def test_a_logger_whose_terms_never_vary_does_not_take_all_the_weight():
    logs = LOGS.with_columns(reward=pl.col("reward") * (pl.col("logger") > 0))
    assert only(logs, **LOGGERS).variant("weighted_ips").value is None


def test_beating_the_mixture_decides_only_if_that_is_declared():
    log = two_loggers(5000, np.random.default_rng(0), 0.2)
    undeclared = log.keywords | {"assume": []}
    assert only(log.columns, **log.keywords).verdict == "launch"
    assert "mixed_baseline" in only(log.columns, **undeclared).reasons[0].remedy
    assert only(pl.DataFrame(log.columns).filter(logger=0), **undeclared).verdict == "launch"
    assert only(log.columns, **undeclared | {"logger": None}).verdict == "hold"


def test_any_split_gives_the_same_figures(tmp_path):
    whole, split = (only(logs, **LOGGERS, **MODEL) for logs in (LOGS, in_days(LOGS, tmp_path, 0)))
    same(whole.loggers + whole.variants, split.loggers + split.variants)


def test_a_mixture_propensity_of_zero_is_named():
    with pytest.raises(ope.InputError, match=r"'propensity_avg' must lie in \(0, 1\]"):
        only(LOGS.with_columns(propensity_avg=0.0), **LOGGERS)


def test_a_small_logger_with_wrong_propensities_is_named():
    logs = pl.DataFrame(two_loggers(40_000, np.random.default_rng(0)).columns)
    logs = pl.concat([logs.filter(logger=0), logs.filter(logger=1).head(1000).with_columns(pl.col("propensity") / 1.6)])
    outcome = only(logs, logger="logger")
    assert (outcome.verdict, [reason.check for reason in outcome.reasons]) == ("invalid", ["logger_weight"])
    assert "logger '1'" in outcome.reasons[0].message


def test_balanced_weights_decide_when_the_mixture_is_the_propensity():
    log = two_loggers(5000, np.random.default_rng(0), 0.2, second=np.eye(10)[0])
    pooled, balanced = only(log.columns, **log.keywords), only(log.columns, **log.keywords, propensity="mixture")
    assert (pooled.verdict, balanced.verdict) == ("hold", "launch")
    assert balanced.estimate("ips").value == close(pooled.variant("balanced_ips").value)
    assert [each.value for each in balanced.loggers] == [None, None]
