"""The calibration study: `python -m tests.calibration` prints the tables of docs/calibration.md."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context

import numpy as np

from tests.calibration import breakdowns, nights
from tests.calibration.further import FURTHER
from tests.calibration.scenarios import MISLOGGED, SCENARIOS, Scenario
from tests.calibration.stresses import FALSE_FLOORS, STRESSES
from tests.calibration.trials import Cell, measure, seeded

_TWINS = ("tiny_epsilon_good", "deficient_30_good")  # these test coverage; with a set lift their twins stand for them
_LIFTS = {"own": (None, 1), "tie": (0.0, 1), "better": (0.05, 4), "worse": (-0.3, 8)}  # and what divides the trials
_COLUMNS = {
    "Covers": ("own", "covers"),
    "Normal": ("own", "normal_covers"),
    "Bootstrap": ("own", "bootstrap_covers"),
    "Width": ("own", "width"),
    "False launch": ("tie", "launches"),
    "With floor": ("tie", "floor_launches"),
    "ESS gate": ("tie", "ess_launches"),
    "ESS and normal": ("tie", "normal_launches"),
    "Power": ("better", "launches"),
    "Power with floor": ("better", "floor_launches"),
    "Reject at -30%": ("worse", "rejects"),
}
_OVERALL = {
    "Coverage with a floor": ("own", "floor_covers"),
    "Coverage of the bounds": ("own", "bounds_cover"),
    "False reject": ("tie", "rejects"),
    "False reject with a floor": ("tie", "floor_rejects"),
    "Power of ESS and normal": ("better", "normal_launches"),
    "False launch of ESS and normal, on plain IPS": ("tie", "plain_launches"),
    "Power of ESS and normal, on plain IPS": ("better", "plain_launches"),
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def _figure(value: float, key: str = "") -> str:
    return "-" if np.isnan(value) else f"{value:.2f}" if key == "width" else f"{100 * value:.1f}"


def _label(cell: Cell) -> list[str]:
    return [f"`{cell.name}`", f"{cell.size:,}"]


@dataclass(frozen=True)
class Runner:
    trials: int
    map: Callable

    def cells(self, scenarios: Mapping[str, Scenario], sizes: int = 3) -> list[Cell]:
        """The first so many of 1,000, 10,000 and 100,000 rows, or of 1,000 and 10,000 episodes."""
        cells = []
        for name, scenario in scenarios.items():
            episodes = "episode" in scenario(10, seeded(), None).columns
            plan = [(1000, 2), (10_000, 4)] if episodes else [(1000, 1), (10_000, 1), (100_000, 4)]
            plan = plan[: max(sizes - episodes, 1)]
            cells += [Cell(name, scenario, size, None, max(self.trials // fewer, 1)) for size, fewer in plan]
        return cells

    def verdicts(self, scenarios: Mapping[str, Scenario], sizes: int) -> None:
        cells = self.cells(scenarios, sizes)
        wanted = {
            (index, kind): replace(cell, lift=lift, trials=max(cell.trials // fewer, 1))
            for index, cell in enumerate(cells)
            for kind, (lift, fewer) in _LIFTS.items()
            if lift is None or cell.name not in _TWINS
        }
        found = dict(zip(wanted, self.map(measure, wanted.values()), strict=True))

        def column(kind: str, key: str) -> list[float]:
            return [found.get((index, kind), {}).get(key, np.nan) for index in range(len(cells))]

        columns = [[_figure(value, key) for value in column(kind, key)] for kind, key in _COLUMNS.values()]
        _table(["Scenario", "Size", *_COLUMNS], [[*_label(c), *row] for c, *row in zip(cells, *columns, strict=True)])
        summaries = (np.nanmin, np.nanmean, np.nanmax)
        _table(
            ["Over these cells", "Least", "Mean", "Most"],
            [
                [title, *(_figure(summary(column(kind, key)), key) for summary in summaries)]
                for title, (kind, key) in (_COLUMNS | _OVERALL).items()
            ],
        )
        counts = np.array([(rates["invalid"], 1) for rates in found.values() if rates]).T
        invalid, logs = counts @ [wanted[key].trials for key, rates in found.items() if rates]
        print(f"`invalid` on {invalid:,.0f} of {logs:,.0f} logs.\n")

    def mislogged(self) -> None:
        cells = [replace(cell, lift=0.0) for cell in self.cells(MISLOGGED)]
        keys = ("invalid", "launches", "ess_launches")
        rows = zip(cells, self.map(measure, cells), strict=True)
        _table(
            ["Scenario", "Size", "Invalid", "False launch", "ESS gate"],
            [[*_label(cell), *(_figure(rates[key]) for key in keys)] for cell, rates in rows],
        )

    def nights(self) -> None:
        rates = self.map(partial(nights.false_launches, months=max(self.trials // 3, 1)), nights.TIES)
        _table(
            ["Scenario", "Rows a day", "False launch", "ESS gate", "ESS and normal"],
            [
                [f"`{name}`", f"{tie.rows:,}", *map(_figure, found)]
                for (name, tie), found in zip(nights.TIES.items(), rates, strict=True)
            ],
        )

    def breakdowns(self) -> None:
        cells = [replace(cell, trials=max(cell.trials // 3, 1)) for cell in self.cells(breakdowns.CASES, 2)]
        covered = self.map(breakdowns.head_to_head, cells)
        flagged = self.map(breakdowns.harmed, [replace(cell, lift=0.0) for cell in cells])
        _table(
            ["Scenario", "Size", "Head-to-head covers", "Any segment flagged at a tie"],
            [[*_label(cell), *map(_figure, rates)] for cell, *rates in zip(cells, covered, flagged, strict=True)],
        )


PARTS: dict[str, Callable[[Runner], None]] = {
    "standard": lambda runner: runner.verdicts(SCENARIOS, 3),
    "further": lambda runner: runner.verdicts(FURTHER, 2),
    "stresses": lambda runner: runner.verdicts(STRESSES, 2),
    "false-floors": lambda runner: runner.verdicts(FALSE_FLOORS, 2),
    "mislogged": Runner.mislogged,
    "nights": Runner.nights,
    "breakdowns": Runner.breakdowns,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tests.calibration", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="a part to run; all of them by default")
    parser.add_argument("--trials", type=int, default=600, help="logs in each small cell (default: %(default)s)")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="the results do not depend on it")
    options = parser.parse_args(arguments)
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        runner = Runner(options.trials, pool.map if options.processes > 1 else map)
        for part in options.part or PARTS:
            print(f"## {part}\n", flush=True)
            PARTS[part](runner)


if __name__ == "__main__":
    os.environ |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each worker has a core to itself
    main()
