"""Small inputs, and the features that do the most work for each row at a usual size and at ten times that."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ope.tasks.services.prefect import temporary_server
from tests.benchmarks import everyday, logs
from tests.benchmarks.cases import prepare, run_ours
from tests.benchmarks.commands import ope
from tests.benchmarks.measure import evaluate, heading, megabytes, row, seconds, timed
from tests.nights import Project

USUAL = 500_000
WEEK = "--date", "2024-03-07"  # the last day of the logs that have times
FEATURES = {
    "`[production]` beside a softmax": everyday.production,
    "A feed": everyday.feed,
    "A family of ten": everyday.family,
    "A feed with a family of ten": everyday.feed_family,
    "`where` and `expression`": everyday.where_and_expression,
    "`prepare`": everyday.prepared,
    "A ratio": everyday.ratio,
    "Three candidates against an incumbent": everyday.incumbent,
    "Markov episodes": everyday.markov_episodes,
}


def _small(folder):
    heading("Small inputs", "Work", "Time")
    frame = logs.simulate(2000).rename({"target_0": "target"})
    row("A warm `ope.evaluate`, 2,000 rows", f"{timed(evaluate, frame, repeats=50).seconds * 1000:.1f} ms")
    project = Project(folder).log(0, rows=10_000)
    row("`ope --help`", seconds(ope(project, "--help", repeats=3)))
    row("`ope evaluate`, 10,000 rows", seconds(ope(project, "evaluate", repeats=3)))
    row("The same with `--report`", seconds(ope(project, "evaluate", "--report", "r.html", repeats=2)))


def _rows(folder, server, feature, case, run=run_ours, command="evaluate"):
    for size in map(logs.scaled, (USUAL, 10 * USUAL)):
        project = Project(Path(folder, f"{case.__name__}-{size}"), timed(prepare, case, size, repeats=1).value)
        ours = timed(run, case, size, repeats=2, set_up=True)
        flow = seconds(ope(project, "run", *WEEK, server=server)) if command == "evaluate" else ""
        row(feature, f"{size:,}", seconds(ours), megabytes(ours), seconds(ope(project, command)), flow)


def run():
    with TemporaryDirectory() as folder:
        _small(folder)
        heading("Features at two sizes", "Feature", "Rows", "Python", "Peak memory", "Command", "Flow")
        with temporary_server(Path(folder)) as server:
            for feature, case in FEATURES.items():
                _rows(folder, server, feature, case)
        _rows(folder, None, "`ope plan`", everyday.everyday_config, everyday.run_plan, "plan")
