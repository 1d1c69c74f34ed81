"""RMSE against the horizon: `python -m tests.calibration.horizon [TRIALS]` prints it and draws the manual's chart."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.calibration.scenarios import chain
from tests.calibration.trials import evaluate, seeded

CHART = Path(__file__).parents[2] / "docs" / "images" / "horizon.svg"
HORIZONS = (1, 2, 5, 10, 20, 50, 100)
EPISODES = 1000
CANDIDATES = {"near": 0.6, "far": 0.7}  # the probability of action 0, which the logger takes half of the time
STYLES = {  # one colour for each kind of estimator
    "ips": ("#b3402f", ":"),
    "pdis": ("#b3402f", "-"),
    "snips": ("#b07d12", ":"),
    "beta_ips": ("#b07d12", "-"),
    "dr": ("#2563a8", "-"),
    "state_ips": ("#7cc49d", "-"),
    "dm": ("#2563a8", ":"),
}
Errors = dict[str, dict[str, float]]  # by candidate and estimator


def rmse(horizon: int, trials: int, fitted: bool = True) -> Errors:
    """Uncapped, as a share of the true value. Both candidates are evaluated on the same logs."""
    squares: dict[str, dict[str, list[float]]] = {name: {} for name in CANDIDATES}
    keywords = {"markov_state": "state", "candidates": list(CANDIDATES)}
    keywords |= {"models": {"reward": {"features": ["state"]}}} if fitted else {}
    for trial in range(trials):
        logs = {
            name: chain(EPISODES, seeded(horizon, trial), horizon=horizon, logger=0.5, candidate=chance)
            for name, chance in CANDIDATES.items()
        }
        columns = logs["near"].columns | {name: log.columns["target"] for name, log in logs.items()}
        for name, outcome in evaluate(replace(logs["near"], columns=columns), **keywords).candidates.items():
            for each in (*outcome.estimates, *outcome.variants):
                squares[name].setdefault(each.estimator, []).append((each.value / logs[name].candidate_value - 1) ** 2)
    return {name: {key: float(np.mean(each)) ** 0.5 for key, each in by.items()} for name, by in squares.items()}


def draw(errors: dict[int, Errors]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    figure = Figure(figsize=(9.5, 4.2), layout="constrained")
    for axes, (name, chance) in zip(figure.subplots(1, 2, sharey=True), CANDIDATES.items(), strict=True):
        for estimator, (colour, dashes) in STYLES.items():
            curve = [100 * outcome[name][estimator] for outcome in errors.values()]
            label = f"{estimator}, fitted Q" if estimator in ("dm", "dr") else estimator
            width = 4 if estimator == "state_ips" else 1.5  # On so few states dm is the same, and is drawn over it.
            axes.loglog(list(errors), curve, dashes, color=colour, linewidth=width, label=label)
        axes.set(title=f"A {name} candidate: {chance:.0%} for production's 50%", xlabel="Steps in an episode")
        axes.set_xticks(list(errors), map(str, errors))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter("{x:g}%")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e5e5e5")
    figure.axes[0].set_ylabel("RMSE, as a share of the true value")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    CHART.parent.mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "horizon"}):
        figure.savefig(CHART, metadata={"Date": None})


def main(trials: int = 30) -> None:
    errors = {}
    print("steps candidate", *(f"{estimator:>9}" for estimator in STYLES))
    for horizon in HORIZONS:
        errors[horizon] = rmse(horizon, trials)
        for name, outcome in errors[horizon].items():
            print(f"{horizon:5} {name:9}", *(f"{outcome[estimator]:9.2%}" for estimator in STYLES), flush=True)
    draw(errors)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
