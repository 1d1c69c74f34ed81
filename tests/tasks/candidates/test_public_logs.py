import json

import pytest

import ope


@pytest.mark.parametrize(("log", "name"), [("bts", "uniform_from_bts"), ("random", "bts_from_random")])
@pytest.mark.parametrize("action", ["item_id", None])
def test_open_bandit_equals_obp(public_data, log, name, action):
    expected = json.loads((public_data / "obd_men_expected.json").read_text())
    thompson = {"table": str(public_data / "obd_men_thompson.csv"), "on": ["item_id", "position"]}
    candidate = ope.evaluate(
        public_data / f"obd_{log}_men.csv.gz",
        reward="click",
        propensity="propensity_score",
        action=action,
        candidates={name: {"uniform": 34} if log == "bts" else thompson},
    ).candidates[name]
    values = {entry["id"]: entry["value"] for entry in expected["values"]}
    for estimator in ("ips", "snips"):
        assert candidate.estimate(estimator).value == pytest.approx(values[f"{name}_{estimator}"], rel=1e-9)
    assert candidate.ess == pytest.approx(expected[name]["ess"], rel=1e-9)
    assert candidate.verdict == "hold"
    assert candidate.lower < expected[name]["truth"] < candidate.upper


@pytest.mark.parametrize(
    ("reward", "values"), [("visit", [0.182757, 0.151400, 0.106167]), ("spend", [1.422617, 1.077202, 0.652789])]
)
def test_hillstrom_fixed_e_mails(public_data, reward, values):
    candidates = {name: {"always": name} for name in ("Mens E-Mail", "Womens E-Mail", "No E-Mail")}
    path = public_data / "hillstrom.csv.gz"
    results = ope.evaluate(path, reward=reward, propensity=1 / 3, action="segment", candidates=candidates).candidates
    assert [each.estimate("snips").value for each in results.values()] == pytest.approx(values, abs=1e-6)
    assert [each.ess for each in results.values()] == pytest.approx([21_307, 21_387, 21_306])
