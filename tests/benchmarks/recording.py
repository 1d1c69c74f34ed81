"""The report, and delivery to MLflow as its history grows."""

from io import StringIO
from tempfile import TemporaryDirectory

from ope.tasks.report import render
from ope.tasks.tracking.delivery import deliver
from tests.benchmarks import logs
from tests.benchmarks.measure import best_of, evaluate, heading, row, seconds, times
from tests.nights import Project
from tests.tasks.tracking.nights import night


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
        document = evaluate(logs.simulate(10_000), candidates=candidates)
        ours = best_of(3, render, document)
        floor = best_of(3, bare_charts, charts := ours.value.count("<svg"))
        row(
            f"The report, {count} candidates",
            seconds(ours),
            f"{seconds(floor)}: {charts} bare charts",
            times(ours, floor),
        )
    with TemporaryDirectory() as folder:
        config = Project(folder).config
        nights = [best_of(1, deliver, config, night(day), "") for day in range(1, 366)]
        floor, *later = (min(nights[end - 5 : end], key=lambda timing: timing.seconds) for end in (6, 36, 365))
        for count, ours in zip((36, 365), later, strict=True):
            row(
                f"Delivery after {count} nights", seconds(ours), f"{seconds(floor)}: the first week", times(ours, floor)
            )
