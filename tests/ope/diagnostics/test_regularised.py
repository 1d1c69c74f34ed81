"""Other ways to tame weights, and the rules that choose among them."""

from functools import cache
from math import log

import pytest

import ope
from ope.diagnostics import regularised
from tests.ope.families_kit import MODEL, close, in_days, only, reference, same

LOGS, PEER = reference("bandit")
OURS = {"switch_dr": "switch_dr", "dros": "shrinkage_dr", "sg_ips": "sub_gaussian_ips", "sg_dr": "sub_gaussian_dr"}
RULES = {"slope": "slope", "mse_plain": "mse", "mse_ub": "mse_bound"}


def lambdas(theirs):
    return [float(value) for value in PEER[f"{theirs}_tuned_slope"]["params"]["lambdas"]]


@cache
def everything():
    methods = {"switch": lambdas("switch_dr"), "shrinkage": lambdas("dros"), "sub_gaussian": lambdas("sg_ips")}
    return only(LOGS, **MODEL, **methods, caps=lambdas("ips_clip")[1:], choose=list(RULES.values()))


@pytest.mark.parametrize("theirs", OURS)
def test_values_match_obp(theirs):
    entries = [entry for key, entry in PEER.items() if key.startswith(theirs) and "tuned" not in key]
    assert len(entries) == 4
    for entry in entries:
        assert everything().variant(OURS[theirs], entry["params"]["lambda_"]).value == close(entry["value"])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("theirs", [*OURS, "ips_clip", "dr_clip"])
def test_choices_match_obp(theirs, rule):
    outcome, entry = everything(), PEER[f"{theirs}_tuned_{rule}"]
    name = OURS.get(theirs, theirs.removesuffix("_clip"))
    (marked,) = (e for e in outcome.estimates + outcome.variants if e.estimator == name and RULES[rule] in e.chosen_by)
    assert (getattr(marked, "parameter" if theirs in OURS else "cap") or float("inf")) == float(entry["chosen_lambda"])
    assert marked.value == close(entry["value"])


def test_logarithmic_smoothing_by_hand():
    logs = {"propensity": [0.1, 0.5, 0.5, 0.25], "target": [0.8, 0.5, 0.0, 0.5], "reward": [1.0, 0.0, 1.0, -2.0]}
    outcome = only(logs, log_smoothing=[0.5]).variant("log_smoothing_ips", 0.5)
    assert outcome.value == close((log(1 + 4) - log(1 + 2)) / 0.5 / 4)


def test_they_change_no_verdict_and_survive_any_split(tmp_path):
    asked = {"switch": [2], "shrinkage": [10], "sub_gaussian": [1], "log_smoothing": [0.1], **MODEL}
    plain, whole, split = only(LOGS, **MODEL), only(LOGS, **asked), only(in_days(LOGS, tmp_path, 0), **asked)
    assert (whole.verdict, whole.reasons, whole.value) == (plain.verdict, plain.reasons, plain.value)
    same(whole.variants, split.variants)


def test_the_default_run_computes_none(monkeypatch):
    monkeypatch.delattr(regularised, "summarise")
    outcome = only(LOGS, **MODEL)
    assert not (
        outcome.variants or outcome.risk or outcome.loggers or any(each.chosen_by for each in outcome.estimates)
    )


def test_a_method_that_lacks_its_model_says_so():
    outcome = only(LOGS, switch=[2], sub_gaussian=[0.1])
    assert [each.estimator for each in outcome.variants] == ["sub_gaussian_ips"]
    assert "switch" in outcome.warnings[-1].message


def test_nothing_is_chosen_among_estimates_that_do_not_exist():
    outcome = only({"propensity": [0.5] * 2, "target": [0.0] * 2, "reward": [1.0, 0.0]}, choose=list(RULES.values()))
    assert not any(each.chosen_by for each in outcome.estimates if each.estimator == "snips")


@pytest.mark.parametrize(
    ("keywords", "says"),
    [
        ({"sub_gaussian": [2]}, "at most 1"),
        ({"shrinkage": [float("nan")]}, "shrinkage is nan"),
        ({"switch": list(range(1, 200))}, "limit is 100"),
        ({"switch": [2], "episode": "action", "step": "action"}, "single decisions"),
    ],
)
def test_settings_that_cannot_work_are_refused(keywords, says):
    with pytest.raises(ope.InputError, match=says):
        only(LOGS, **keywords)
