"""A seeded slice of the study. Each limit is the target, less what chance allows at this number of trials."""

import pytest
from scipy.stats import binom

from tests.calibration import breakdowns, nights
from tests.calibration.__main__ import main
from tests.calibration.scenarios import MISLOGGED, SCENARIOS
from tests.calibration.stresses import STRESSES
from tests.calibration.trials import Cell, measure

ALL = SCENARIOS | STRESSES | MISLOGGED | breakdowns.CASES
TIES = 200  # logs behind each rate of false launches


def cell(name, size, lift, trials, knowledge="nothing"):
    return Cell(name, ALL[name], size, lift, trials, knowledge)


def at_most(rate, trials):
    return binom.ppf(0.995, trials, rate) / trials + 1e-9


def test_the_slice_would_catch_three_times_the_promised_rate_of_false_launches():
    assert binom.cdf(at_most(0.05, TIES) * TIES, TIES, 0.15) < 0.02


@pytest.mark.parametrize(
    ("name", "size"), [("easy", 1000), ("tiny_epsilon", 1000), ("deficient_30", 1000), ("users_20", 10_000)]
)
def test_ties_are_covered_and_not_launched_where_an_ess_gate_launches(name, size):
    rates = measure(cell(name, size, 0.0, TIES))
    assert rates["launches"] <= at_most(0.05, TIES)
    for knowledge in ("floor", "production"):
        assert measure(cell(name, size, 0.0, TIES, knowledge)).get("launches", 0) <= at_most(0.05, TIES)
    assert 1 - rates["covers"] <= at_most(0.07, TIES)
    assert rates["invalid"] == 0
    assert rates["ess_launches"] > 0.3


@pytest.mark.parametrize(("name", "size"), [("lognormal_2.5", 1000), ("chain_20", 300)])
def test_heavy_tails_are_covered_where_the_usual_intervals_miss(name, size):
    rates = measure(cell(name, size, None, 40))
    assert 1 - rates["covers"] <= at_most(0.07, 40)
    assert max(rates["normal_covers"], rates["bootstrap_covers"]) < rates["covers"]
    assert rates["invalid"] == 0


def test_healthy_logs_get_a_narrow_interval_and_a_real_lift_launches():
    rates = measure(cell("easy", 10_000, 0.05, 30))
    assert rates["width"] <= 1.2
    assert rates["launches"] >= 0.9


@pytest.mark.parametrize("knowledge", ["nothing", "floor", "production"])
def test_known_support_adds_power(knowledge):
    assert measure(cell("greedy_bandit", 10_000, 0.05, 30, knowledge))["launches"] >= 0.9
    assert measure(cell("greedy_bandit", 10_000, 0.05, 30, "no actions"))["launches"] < 0.6


@pytest.mark.parametrize("knowledge", ["nothing", "production"])
def test_nearly_constant_rewards_with_a_little_support_missing_are_covered(knowledge):
    assert 1 - measure(cell("near_constant_1", 1000, None, 40, knowledge))["covers"] <= at_most(0.07, 40)


def test_a_path_that_long_episodes_have_yet_to_show_does_not_launch_with_production_declared():
    assert measure(cell("hidden_path", 500, 0.0, TIES, "production"))["launches"] <= at_most(0.05, TIES)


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
    main(["--part", "mislogged", "--trials", "1", "--processes", "1"])
    assert "| `mislogged_scale` | 10,000 |" in capsys.readouterr().out
