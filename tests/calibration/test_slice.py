"""A seeded slice of the study. Each limit is the target, less what chance allows at this number of trials."""

import pytest
from scipy.stats import binom

from tests.calibration import breakdowns, nights
from tests.calibration.__main__ import main
from tests.calibration.scenarios import MISLOGGED, SCENARIOS
from tests.calibration.stresses import STRESSES
from tests.calibration.trials import Cell, measure

ALL = SCENARIOS | STRESSES | MISLOGGED | breakdowns.CASES


def cell(name, size, lift, trials):
    return Cell(name, ALL[name], size, lift, trials)


def at_most(rate, trials):
    return binom.ppf(0.995, trials, rate) / trials + 1e-9


@pytest.mark.parametrize(
    ("name", "size"), [("easy", 1000), ("tiny_epsilon", 1000), ("deficient_30", 1000), ("users_20", 10_000)]
)
def test_ties_are_covered_and_not_launched_where_an_ess_gate_launches(name, size):
    found = measure(cell(name, size, 0.0, 60))
    assert found["floor_launches"] <= at_most(0.05, 60)
    assert found["launches"] <= found["floor_launches"]
    assert 1 - found["covers"] <= at_most(0.07, 60)
    assert found["invalid"] == 0
    assert found["ess_launches"] > 0.3


@pytest.mark.parametrize(("name", "size"), [("lognormal_2.5", 1000), ("chain_20", 300)])
def test_heavy_tails_are_covered_where_the_usual_intervals_miss(name, size):
    found = measure(cell(name, size, None, 40))
    assert 1 - found["covers"] <= at_most(0.07, 40)
    assert max(found["normal_covers"], found["bootstrap_covers"]) < found["covers"]
    assert found["invalid"] == 0


def test_healthy_logs_get_a_narrow_interval_and_a_real_lift_launches():
    found = measure(cell("easy", 10_000, 0.05, 30))
    assert found["width"] <= 1.2
    assert found["launches"] >= 0.9


def test_a_floor_adds_power():
    found = measure(cell("greedy_bandit", 10_000, 0.05, 30))
    assert found["floor_launches"] >= 0.9 > 0.6 > found["launches"]


@pytest.mark.parametrize("name", MISLOGGED)
def test_wrong_propensities_are_invalid(name):
    assert measure(cell(name, 10_000, None, 20))["invalid"] >= 0.95


def test_a_month_of_looks_at_five_tied_candidates():
    gate, ess_alone, _ = nights.false_launches("rare_disasters", 5)
    assert gate <= at_most(0.05, 5)
    assert ess_alone == 1


def test_comparisons_and_segments_allow_for_missing_support():
    assert 1 - breakdowns.head_to_head(cell("deficient_30", 1000, None, 20)) <= at_most(0.07, 20)
    assert breakdowns.harmed(cell("deficient_30_fair", 10_000, 0.0, 20)) <= at_most(0.05, 20)


def test_the_command_prints_tables(capsys):
    main(["--part", "false-floors", "--trials", "1", "--processes", "1"])
    assert "| `deficient_30, false floor` | 10,000 |" in capsys.readouterr().out
