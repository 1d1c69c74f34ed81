"""The nightly suite through `ope.evaluate`, beside the hand-written baseline and the bare read."""

from math import isclose

from tests.benchmarks import baseline, logs
from tests.benchmarks.measure import estimates, evaluate, heading, megabytes, row, seconds, timed, times

ROWS = logs.scaled(10_000_000)


def check_agreement(document, by_hand):
    ours = estimates(document)
    for name, theirs in zip(logs.NAMES, by_hand, strict=True):
        assert isclose(document["candidates"][name]["ess"], theirs.pop("ess"), rel_tol=1e-9)
        for (estimator, cap), (value, _, high) in theirs.items():
            estimate = ours[name, estimator, cap]
            assert isclose(estimate["value"], value, rel_tol=1e-9)
            assert isclose(estimate["stderr"] * baseline.Z, high - value, rel_tol=1e-6)


def run():
    heading("The suite", "Work", "Time", "Peak memory", "Ratio", "Target")
    path = logs.bandit(ROWS)
    read, by_hand = timed(baseline.read_only, path, repeats=5), timed(baseline.suite, path)
    ours = timed(evaluate, path, repeats=5, **logs.SUITE)
    check_agreement(ours.value, by_hand.value)
    row(f"Bare read, {ROWS:,} rows", seconds(read), megabytes(read), "", "")
    row("Baseline", seconds(by_hand), megabytes(by_hand), "", "")
    ratios = f"{times(by_hand, ours)} times faster than the baseline; {times(ours, read)} times the read"
    row("The suite", seconds(ours), megabytes(ours), ratios, "at least 4; at most 1.6")
    for work, keywords in (
        ("`user`", {"user": "reader"}),
        ("two segment columns", {"segments": ["country", "device"]}),
    ):
        more = timed(evaluate, path, **logs.SUITE, **keywords)
        row(f"With {work}", seconds(more), megabytes(more), f"{times(more, ours)} times the suite", "at most 2")
    read = timed(baseline.read_only, logs.bandit(10 * ROWS), repeats=2)  # also brings the file into the cache
    large = timed(evaluate, logs.bandit(10 * ROWS), repeats=2, **logs.SUITE)
    row("Bare read, ten times the rows", seconds(read), megabytes(read), "", "")
    ratio = f"{times(large, ours)} times as long"
    row("The suite, ten times the rows", seconds(large), megabytes(large), ratio, "at most 11; under 500 MB")
