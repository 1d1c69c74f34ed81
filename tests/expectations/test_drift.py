import numpy as np
import pytest

from ope._base import Span
from ope.aggregates.logs import LogSummary, Observed
from ope.config.pipeline import Config
from ope.data.profile import READ, Profile
from ope.expectations.drift import drift_checks
from ope.expectations.volume import Extent, shortfalls
from ope.gate.checks import within_bounds
from tests.nights import day


def logged(rng, rows, rate):
    rows = int(rng.poisson(rows))
    clicks, shares = float(rng.binomial(rows, rate)), np.full(24, 1 / 24)
    return LogSummary(
        Profile({READ: rows}),
        rewards={"reward": Observed(rows, clicks, clicks, Span(0, 1))},
        propensities=rng.multinomial(rows, shares).astype(float),
    )


def drift(days):
    return drift_checks(Config().watch, Config().rewards, days, {day: logged.rows for day, logged in days.items()})


@pytest.mark.parametrize(("rows", "rate"), [(15, 0.5), (200, 0.02), (1500, 0.005), (100_000, 0.0001), (10**7, 0.3)])
def test_chance_alone_raises_nothing(rows, rate):
    rng, alarms = np.random.default_rng(rows), 0
    for _ in range(100):
        days = {day(n): logged(rng, rows, rate) for n in range(14)}
        checks = list(drift(days))
        short = list(shortfalls(Config().watch, {key: Extent(each.profile.counts[READ]) for key, each in days.items()}))
        assert (len(checks) >= 3, len(short)) == (True, 13)
        alarms += not all(within_bounds(checks)) or any(each.lacking > each.allowed for each in short)
    assert alarms <= 1


def test_a_real_but_small_change_in_large_logs_raises_nothing():
    rng = np.random.default_rng(0)
    days = {day(n): logged(rng, 10**8, 0.1) for n in range(6)}
    for rate, passes in ((0.11, True), (0.14, False)):
        assert all(within_bounds(list(drift(days | {day(6): logged(rng, 10**8, rate)})))) == passes
