"""The calibration of the estimator families: `python -m tests.calibration.families [TRIALS]` prints two tables."""

import sys
from collections.abc import Iterator

import numpy as np

from ope.result import CandidateResult
from tests.calibration.families_scenarios import DECIDING, REPORTED
from tests.calibration.scenarios import Log
from tests.calibration.trials import evaluate, seeded

SIZE = 5000  # rows or slates


def looks(family: str, holds: bool, lift: float, trials: int, **keywords) -> Iterator[tuple[Log, CandidateResult]]:
    rng = seeded(family, holds, lift)
    for _ in range(trials):
        log = DECIDING[family, holds](SIZE, rng, lift)
        yield log, evaluate(log, **keywords).candidates["target"]


def rates(family: str, holds: bool, lift: float, trials: int, **keywords) -> dict[str, float]:
    outcomes = [
        (
            outcome.verdict == "launch",
            outcome.verdict == "reject",
            outcome.lower <= log.candidate_value <= outcome.upper,
        )
        for log, outcome in looks(family, holds, lift, trials, **keywords)
    ]
    return dict(zip(("launch", "reject", "covers"), np.mean(outcomes, axis=0), strict=True))


def accuracy(case: str, trials: int) -> dict[str, dict[str, float]]:
    """For each estimator, its bias, and how often 1.96 standard errors reach the truth."""
    (scenario, names), rng, figures = REPORTED[case], seeded(case), []
    for _ in range(trials):
        log = scenario(SIZE, rng)
        outcome = evaluate(log).candidates["target"]
        estimates = {each.estimator: (each.value, each.stderr) for each in outcome.variants}
        estimates |= {"cvar": (outcome.risk[0].cvar, outcome.risk[0].cvar_stderr)} if outcome.risk else {}
        figures.append([(estimates[name][0] - log.candidate_value, estimates[name][1]) for name in names])
    error, stderr = np.array(figures).T
    return {
        name: {"bias": each.mean() / log.candidate_value, "covers": np.mean(np.abs(each) <= 1.96 * spread)}
        for name, each, spread in zip(names, error, stderr, strict=True)
    }


def main(trials: int = 400) -> None:
    print("| Weights | Assumption | Launch at a tie | Reject at a tie | Interval covers | Launch at +10% |")
    print("|---|---|--:|--:|--:|--:|")
    for family, holds in DECIDING:
        tie = rates(family, holds, 0.0, trials if holds else trials // 4)
        power = f"{rates(family, holds, 0.1, trials // 4)['launch']:.0%}" if holds else ""
        figures = " | ".join(f"{rate:.1%}" for rate in tie.values())
        print(f"| {family} | {'true' if holds else 'false'} | {figures} | {power} |", flush=True)
    print("\n| Estimator | Logs | Bias | 1.96 errors cover |\n|---|---|--:|--:|")
    for case in REPORTED:
        for name, outcome in accuracy(case, trials // 2).items():
            print(f"| `{name}` | {case} | {outcome['bias']:+.1%} | {outcome['covers']:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
