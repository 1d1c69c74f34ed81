"""Every other feature, at a usual size and at ten times that, through Python, the command and the flow."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ope.tasks.services.prefect import temporary_server
from tests.benchmarks import cases, logs, ranker
from tests.benchmarks.cases import prepare, run_floor, run_ours
from tests.benchmarks.commands import ope
from tests.benchmarks.measure import heading, megabytes, row, seconds, timed, times
from tests.nights import Project

USUAL = {
    cases.csv: 500_000,
    cases.json_lines: 500_000,
    cases.dsjson: 100_000,
    cases.small_files: 1000,
    cases.wide_table: 500_000,
    cases.fifty_candidates: 500_000,
    cases.shuffled_days: 1_000_000,
    cases.audited: 1_000_000,
    cases.reward_join: 1_000_000,
    cases.table_candidate: 1_000_000,
    cases.per_decision_table: 1_000_000,
    cases.function_candidate: 1_000_000,
    cases.model_candidate: 1_000_000,
    ranker.ranker_with_lookups: 10_000,
    cases.reward_model: 200_000,
    cases.shuffled_episodes: 500_000,
    cases.episodes_of_5000_steps: 500_000,
    cases.rankings: 500_000,
}


def _row(case, size, folder, server):
    project = Project(folder, timed(prepare, case, size, repeats=1).value)
    floor, ours = (timed(job, case, size, repeats=2, set_up=True) for job in (run_floor, run_ours))
    command, flow = ope(project, "evaluate"), ope(project, "run", "--date", "2024-03-24", server=server)
    cells = seconds(floor), seconds(ours), times(ours, floor), megabytes(ours), seconds(command), seconds(flow)
    row(case.__name__.replace("_", " "), f"{size:,}", *cells)


def run():
    heading("Other features", "Feature", "Size", "Floor", "Python", "Times the floor", "Memory", "Command", "Flow")
    with TemporaryDirectory() as folder, temporary_server(Path(folder)) as server:
        ope(Project(folder).log(0), "run", "--date", "2024-03-04", server=server)  # makes MLflow's database
        for case, usual in USUAL.items():
            for size in (usual, 10 * usual):
                _row(case, logs.scaled(size), folder, server)
