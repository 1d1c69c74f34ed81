"""Faults in the rewards hold wherever they fall, and steady logs of many shapes do not."""

import re

import numpy as np
import pytest

from ope._base import Span
from ope.aggregates.logs import LogSummary, Observed
from ope.aggregates.magnitudes import STEPS_PER_OCTAVE, Magnitudes
from ope.config.pipeline import Config, Watch
from ope.config.rewards import Reward
from ope.data.profile import EVALUATED, Profile
from ope.expectations.rewards import reward_checks
from ope.gate.checks import within_bounds
from ope.summarise import DaySummary
from tests.nights import day

WEEKEND = [day(n).weekday() > 4 for n in range(14)]
# The rows of a day, and the values of the reward that are not 0.
SHAPES = {
    "clicks": lambda rng, off: (5000, np.ones(rng.binomial(5000, 0.1))),
    "quiet weekends": lambda rng, off: (rows := 500 if off else 5000, np.ones(rng.binomial(rows, 0.01))),
    "weekly swings": lambda rng, off: (5000, rng.gamma(2, 25 if off else 10, rng.poisson(10 if off else 40))),
    "rare events": lambda rng, off: (5000, np.ones(rng.poisson(1))),
    "rare bursts": lambda rng, off: (5000, np.ones(rng.geometric(1 / 3, rng.poisson(2)).sum())),
    "revenue": lambda rng, off: (5000, rng.lognormal(3, 2, rng.poisson(100))),
    "rare revenue": lambda rng, off: (5000, 1 + rng.pareto(0.8, rng.poisson(6))),
    "jackpots": lambda rng, off: (5000, rng.choice([1.0, 1000.0], rng.poisson(8), p=[0.98, 0.02])),
    "gains and losses": lambda rng, off: (5000, rng.standard_t(2, 5000)),
}


def window(rng, shape, factors=None):
    days = {}
    for number, off in enumerate(WEEKEND):
        rows, values = SHAPES[shape](rng, off)
        values = values * (factors or {}).get(number, 1)
        span = Span(values.min(initial=0), values.max(initial=0))
        observed = Observed(rows, values.sum(), values @ values, span, Magnitudes.of(values))
        days[day(number)] = DaySummary(LogSummary(Profile({EVALUATED: rows}), rewards={"reward": observed}))
    return days


def holds(days, **settings):
    checks = list(reward_checks(Config(**settings), days))
    passed = within_bounds(checks)
    return {
        check.check: check.message
        for check, ok in zip(checks, passed, strict=True)
        if not ok and check.severity == "hold"
    }


def test_magnitudes_are_logarithms():
    sizes = Magnitudes.of(np.array([0, -0.0, 0.25, -8, 1024]))
    assert (sizes.count, sizes.total / STEPS_PER_OCTAVE, sizes.squares / STEPS_PER_OCTAVE**2) == (3, 11, 113)


@pytest.mark.parametrize("shape", SHAPES)
def test_steady_logs_do_not_hold(shape):
    rng = np.random.default_rng(0)
    assert sum(bool(holds(window(rng, shape))) for _ in range(200)) <= 1


@pytest.mark.parametrize("shape", ["clicks", "quiet weekends", "revenue", "gains and losses"])
@pytest.mark.parametrize("odd", [[0], [6], [13], [2, 9], range(7), range(1, 14)])
@pytest.mark.parametrize("factor", [100, 0.01, 10])
def test_days_in_other_units_hold(shape, odd, factor):
    days = window(np.random.default_rng(1), shape, dict.fromkeys(odd, factor))
    assert list(holds(days)) == ["reward_scale"]
    assert not holds(days, watch=Watch(max_reward_scale=1000))


def test_the_odd_day_is_named():
    message = holds(window(np.random.default_rng(0), "clicks", {4: 100}))["reward_scale"]
    assert re.search(rf"about (9\d|100) times larger on {day(4)} than", message)


@pytest.mark.parametrize(
    ("shape", "dead"), [("clicks", [0]), ("clicks", range(1, 14)), ("revenue", [5]), ("rare revenue", range(7, 14))]
)
def test_days_without_the_reward_hold(shape, dead):
    days = window(np.random.default_rng(0), shape, dict.fromkeys(dead, 0))
    assert str(day(dead[0])) in holds(days)["no_rewards"]
    assert not holds(days, watch=Watch(max_reward_change=1))


def test_a_reward_that_never_fires_holds_if_it_has_a_say():
    days = window(np.random.default_rng(0), "clicks")
    for summary in days.values():
        summary.logged.rewards["complaint"] = Observed(5000, 0, 0, Span(0, 0))
    guardrail, shown = ({"reward": Reward(), "complaint": Reward(margin=margin)} for margin in (0.01, None))
    assert (list(holds(days, rewards=guardrail)), holds(days, rewards=shown)) == (["constant_reward"], {})


def test_one_reward_a_step_is_no_fault_while_episodes_differ_in_length():
    for lengths, held in (([3, 5], []), ([4, 4], ["constant_reward"])):
        observed = Observed(2, sum(lengths), sum(n * n for n in lengths), Span(1, 1))
        assert list(holds({None: DaySummary(LogSummary(rewards={"reward": observed}))})) == held
