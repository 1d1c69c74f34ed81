"""The report, and delivery to MLflow as its history grows."""

from io import StringIO
from tempfile import TemporaryDirectory

import ope
from ope.tasks.report import render
from ope.tasks.tracking.delivery import deliver
from tests.benchmarks import logs
from tests.benchmarks.measure import best_of, heading, row, seconds, times
from tests.nights import Project
from tests.tasks.tracking.nights import night

NIGHTS = max(logs.scaled(365), 7)


def bare_charts(count):
    from matplotlib.figure import Figure

    for _ in range(count):
        figure = Figure()
        figure.subplots().plot([1, 2, 3])
        figure.savefig(StringIO(), format="svg")


def run():
    heading("Recording", "Work", "Time", "Floor", "Times the floor")
    for count in (5, 50):
        candidates = {f"c{i}": f"target_{i % logs.CANDIDATES}" for i in range(count)}
        result = ope.evaluate(logs.simulate(10_000), candidates=candidates)
        ours = best_of(3, render, result)
        floor = best_of(3, bare_charts, charts := ours.value.count("<svg"))
        row(
            f"The report, {count} candidates",
            seconds(ours),
            f"{seconds(floor)}: {charts} bare charts",
            times(ours, floor),
        )
    with TemporaryDirectory() as folder:
        config = Project(folder).config
        counts = max(NIGHTS // 10, 6), NIGHTS
        nights = [best_of(1, deliver, config, night(day), "") for day in range(1, NIGHTS + 1)]
        floor, *later = (min(nights[end - 5 : end], key=lambda timing: timing.seconds) for end in (6, *counts))
        for count, ours in zip(counts, later, strict=True):
            row(
                f"Delivery after {count} nights", seconds(ours), f"{seconds(floor)}: the first week", times(ours, floor)
            )
