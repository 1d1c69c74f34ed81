"""The calibration study: `python -m tests.calibration` prints the tables behind the manual's figures."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np

from tests.calibration import (
    breakdowns,
    decisiveness,
    episode_verdicts,
    guards,
    nights,
    rejecting,
    samplers,
    state_weights,
)
from tests.calibration.further import FURTHER
from tests.calibration.later import LATER
from tests.calibration.rows_needed import rows_needed
from tests.calibration.scenarios import MISLOGGED, SCENARIOS, Scenario
from tests.calibration.stresses import FALSE_FLOORS, STRESSES
from tests.calibration.trials import Cell, measure, seeded
from tests.worlds import WORLDS

_TWINS = ("tiny_epsilon_good", "deficient_30_good")  # these test coverage; with a set lift their twins stand for them
_LIFTS = {"own": (None, 2), "tie": (0.0, 1), "better": (0.05, 4)}  # and what divides the trials
_COLUMNS = {
    "Covers": ("own", "nothing", "covers"),
    "Covers, no actions": ("own", "no actions", "covers"),
    "Covers, production": ("own", "production", "covers"),
    "Normal covers": ("own", "nothing", "normal_covers"),
    "Bootstrap covers": ("own", "nothing", "bootstrap_covers"),
    "Width": ("own", "nothing", "width"),
    "Width, production": ("own", "production", "width"),
    "False launch": ("tie", "nothing", "launches"),
    "False launch, no actions": ("tie", "no actions", "launches"),
    "False launch, production": ("tie", "production", "launches"),
    "False launch, floor": ("tie", "floor", "launches"),
    "ESS gate": ("tie", "nothing", "ess_launches"),
    "ESS and normal": ("tie", "nothing", "normal_launches"),
    "Power": ("better", "nothing", "launches"),
    "Power, no actions": ("better", "no actions", "launches"),
    "Power, production": ("better", "production", "launches"),
}
_OVERALL = {
    "Covers at a tie": ("tie", "nothing", "covers"),
    "Covers at a tie, no actions": ("tie", "no actions", "covers"),
    "Covers at a tie, production": ("tie", "production", "covers"),
    "Coverage of the bounds": ("own", "nothing", "bounds_cover"),
    "False reject": ("tie", "nothing", "rejects"),
    "False reject, production": ("tie", "production", "rejects"),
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
            episodes = "episode" in scenario(1000, seeded(), None).columns
            plan = [(1000, 2), (10_000, 4)] if episodes else [(1000, 1), (10_000, 1), (100_000, 4)]
            plan = plan[: max(sizes - episodes, 1)]
            cells += [Cell(name, scenario, size, None, max(self.trials // fewer, 1)) for size, fewer in plan]
        return cells

    def verdicts(self, scenarios: Mapping[str, Scenario], sizes: int) -> None:
        cells, wanted = self.cells(scenarios, sizes), {}
        for (index, cell), (kind, knowledge, _) in product(enumerate(cells), _COLUMNS.values()):
            lift, fewer = _LIFTS[kind]
            if lift is None or cell.name not in _TWINS:
                trials = max(cell.trials // fewer // (1 + (knowledge == "floor")), 1)
                wanted[index, kind, knowledge] = replace(cell, lift=lift, trials=trials, knowledge=knowledge)
        rates = dict(zip(wanted, self.map(measure, wanted.values()), strict=True))

        def column(kind: str, knowledge: str, key: str) -> list[float]:
            return [rates.get((index, kind, knowledge), {}).get(key, np.nan) for index in range(len(cells))]

        columns = [[_figure(value, each[-1]) for value in column(*each)] for each in _COLUMNS.values()]
        _table(["Scenario", "Size", *_COLUMNS], [[*_label(c), *row] for c, *row in zip(cells, *columns, strict=True)])
        summaries = (np.nanmin, np.nanmean, np.nanmax)
        _table(
            ["Over these cells", "Least", "Mean", "Most"],
            [
                [title, *(_figure(summary(column(*each)), each[-1]) for summary in summaries)]
                for title, each in (_COLUMNS | _OVERALL).items()
            ],
        )
        counts = np.array([(each["invalid"], 1) for each in rates.values() if each]).T
        invalid, logs = counts @ [wanted[key].trials for key, each in rates.items() if each]
        print(f"`invalid` on {invalid:,.0f} of {logs:,.0f} logs.\n")

    def rows(self, users: bool) -> None:
        needs = self.map(partial(rows_needed, trials=max(self.trials // 2, 2), users=users), WORLDS)
        rival = "clustered t-test" if users else "efficient test"
        _table(
            ["World", f"Rows for the {rival}", "Our rows, times that", "An A/B test's", "Tried at", "Launched"],
            [
                [
                    f"`{name}`",
                    f"{need.rival_rows:,.0f}",
                    *(f"{x:.2f}" for x in (need.rows, need.ab_test, need.tried)),
                    _figure(need.power),
                ]
                for name, need in zip(WORLDS, needs, strict=True)
            ],
        )

    def feeds(self) -> None:
        rates = self.map(partial(decisiveness.feed_launches, trials=max(self.trials // 10, 1)), decisiveness.FEEDS)
        _table(["Candidate", "Launched"], zip(decisiveness.FEEDS, map(_figure, rates), strict=True))

    def samplers(self) -> None:
        for header, rows in samplers.tables(self.trials, self.map):
            _table(header, rows)

    def wrong_production(self) -> None:
        cases = list(product(decisiveness.WRONG_PRODUCTIONS, (True, False)))
        rates = self.map(
            partial(decisiveness.wrong_production, trials=max(self.trials // 2, 1)), *zip(*cases, strict=True)
        )
        rows = [
            [case, "yes" if logged else "no", _figure(rate)] for (case, logged), rate in zip(cases, rates, strict=True)
        ]
        _table(["Declared production", "Propensities logged", "Invalid"], rows)

    def family(self) -> None:
        outcomes = self.map(partial(decisiveness.family, trials=self.trials), decisiveness.FAMILIES)
        rows = [
            [case, _figure(rate), f"{cost:.2f}"]
            for case, (rate, cost) in zip(decisiveness.FAMILIES, outcomes, strict=True)
        ]
        _table(["Ten tied settings", "Any launches", "Rows, over those of one"], rows)

    def weeks(self) -> None:
        rates = self.map(partial(decisiveness.weeks_launch, trials=self.trials), decisiveness.WEEKS)
        _table(["Fortnight", "Launched"], zip(decisiveness.WEEKS, map(_figure, rates), strict=True))

    def guards(self) -> None:
        outcomes = {kind: list(self.map(partial(guards.night, kind), range(4 * self.trials))) for kind in guards.KINDS}
        outcomes["All"] = [outcome for each in outcomes.values() for outcome in each]
        _table(["Logs", "Fortnights", "Would launch", "Held", "By"], map(guards.row, outcomes, outcomes.values()))

    def episode_verdicts(self) -> None:
        _table(episode_verdicts.HEADER, episode_verdicts.table(max(self.trials // 5, 1)))

    def state_weights(self) -> None:
        for tasks in (state_weights.TRUE, state_weights.FALSE):
            _table(state_weights.HEADER, self.map(partial(state_weights.row, logs=self.trials), tasks))

    def rejecting(self) -> None:
        ratios = self.map(partial(rejecting.rows_to_reject, logs=max(self.trials // 3, 2)), rejecting.CASES)
        rows = [[case, f"{ratio:.2f}"] for case, ratio in zip(rejecting.CASES, ratios, strict=True)]
        _table(["World, weighting or task", "Rows to a reject, over those to a launch"], rows)

    def false_floors(self) -> None:
        cells = [replace(cell, lift=0.0, knowledge="floor") for cell in self.cells(FALSE_FLOORS, 2)]
        rows = zip(cells, self.map(measure, cells), strict=True)
        _table(
            ["Scenario", "Size", "False launch"], [[*_label(cell), _figure(rates["launches"])] for cell, rates in rows]
        )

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
                [f"`{name}`", f"{tie.rows:,}", *map(_figure, each)]
                for (name, tie), each in zip(nights.TIES.items(), rates, strict=True)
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
    "later": lambda runner: runner.verdicts(LATER, 2),
    "rows": partial(Runner.rows, users=False),
    "rows-with-users": partial(Runner.rows, users=True),
    "feeds": Runner.feeds,
    "samplers": Runner.samplers,
    "wrong-production": Runner.wrong_production,
    "family": Runner.family,
    "weeks": Runner.weeks,
    "guards": Runner.guards,
    "episode-verdicts": Runner.episode_verdicts,
    "state-weights": Runner.state_weights,
    "rejecting": Runner.rejecting,
    "false-floors": Runner.false_floors,
    "mislogged": Runner.mislogged,
    "nights": Runner.nights,
    "breakdowns": Runner.breakdowns,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tests.calibration", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="a part to run; all of them by default")
    parser.add_argument("--trials", type=int, default=100, help="logs in each small cell (default: %(default)s)")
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
