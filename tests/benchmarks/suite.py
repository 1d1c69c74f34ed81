"""The nightly suite through `ope.evaluate`, beside the hand-written baseline and the bare read."""

from math import isclose

from tests.benchmarks import baseline, logs
from tests.benchmarks.measure import estimates, evaluate, heading, megabytes, row, seconds, timed, times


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
    path = logs.bandit(10_000_000)
    read, by_hand = timed(baseline.read_only, path, repeats=5), timed(baseline.suite, path)
    ours = timed(evaluate, path, repeats=5, **logs.SUITE)
    check_agreement(ours.value, by_hand.value)
    row("Bare read, 10M rows", seconds(read), megabytes(read), "", "")
    row("Baseline, 10M rows", seconds(by_hand), megabytes(by_hand), "", "")
    ratios = f"{times(by_hand, ours)} times faster than the baseline; {times(ours, read)} times the read"
    row("The suite, 10M rows", seconds(ours), megabytes(ours), ratios, "at least 4; at most 1.6")
    for work, keywords in (
        ("`user`", {"user": "reader"}),
        ("two segment columns", {"segments": ["country", "device"]}),
    ):
        more = timed(evaluate, path, **logs.SUITE, **keywords)
        row(f"With {work}", seconds(more), megabytes(more), f"{times(more, ours)} times the suite", "at most 2")
    read = timed(baseline.read_only, logs.bandit(100_000_000), repeats=2)  # also brings the file into the cache
    large = timed(evaluate, logs.bandit(100_000_000), repeats=2, **logs.SUITE)
    row("Bare read, 100M rows", seconds(read), megabytes(read), "", "")
    ratio = f"{times(large, ours)} times 10M rows"
    row("The suite, 100M rows", seconds(large), megabytes(large), ratio, "at most 11; under 500 MB")
    small = timed(evaluate, logs.simulate(2000).rename({"target_0": "target"}), repeats=50)
    row("A frame of 2,000 rows", f"{small.seconds * 1000:.1f} ms", megabytes(small), "", "10 ms")
