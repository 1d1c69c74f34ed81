"""The command line and the flow, as whole processes."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ope.config.pipeline import Mlflow
from ope.tasks.services.mlflow_server import serving
from ope.tasks.services.prefect import temporary_server
from ope.tasks.services.process import free_port
from tests.benchmarks import logs
from tests.benchmarks.measure import best_of, heading, row, seconds, times
from tests.nights import CONFIG, OPE, Project, day

ROWS_A_DAY, LARGE = logs.scaled(200_000), logs.scaled(10_000_000)


def ope(project, *arguments, server=None, repeats=1):
    environment = {key: value for key, value in os.environ.items() if key != "PREFECT_API_URL"}
    environment |= {"PREFECT_API_URL": server} if server else {}

    def once():
        done = subprocess.run([OPE, *map(str, arguments)], cwd=project.folder, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    return best_of(repeats, once)


def next_nights(folder, days, server):
    """The best of three nights that each have one new day, after a first that read the rest."""
    project = Project(folder).log(*range(30 - days, 30), rows=ROWS_A_DAY)
    project.edit("days = 4", f"days = {days}")
    ope(project, "run", "--date", day(29), server=server)
    nights = [ope(project.log(n, rows=ROWS_A_DAY), "run", "--date", day(n), server=server) for n in (30, 31, 32)]
    return min(nights, key=lambda timing: timing.seconds)


def suite_config(path):
    candidates = "".join(f'{n} = {{target = "target_{n}", v_target = "v_target_{n}"}}\n' for n in logs.NAMES)
    sweep = f"sweep.caps = {logs.SUITE['caps']}"
    return f"logs.path = '{path}'\nrewards.reward.q_logged = 'q_logged'\n{sweep}\n[candidates]\n{candidates}"


def run():
    heading("Commands", "Work", "Time", "Target")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = Project(folder / "small").log(0, rows=10_000)
        row("`ope run`, the very first, with no Prefect server", seconds(ope(small, "run", "--date", day(0))), "25 s")
        row("`ope run`'s fixed cost, with no server", seconds(ope(small, "run", "--date", day(0), repeats=3)), "25 s")
        row("`ope gate`", seconds(ope(small, "gate", "good", "--date", day(0), repeats=5)), "0.5 s")
        config = replace(small.config, mlflow=Mlflow(port=free_port()))
        with serving(config):
            shared = Project(folder / "ci", f'{CONFIG}[mlflow]\nuri = "http://127.0.0.1:{config.mlflow.port}"')
            asked = ope(shared, "gate", "good", "--date", day(0), repeats=5)
            row("`ope gate`, with an MLflow server", seconds(asked), "2.5 s")
        with temporary_server(folder) as url:
            fixed = ope(small, "run", "--date", day(0), server=url, repeats=3)
            row("`ope run`'s fixed cost, on a running server", seconds(fixed), "10 s")
            one, thirty = (next_nights(folder / f"window-{days}", days, url) for days in (1, 30))
            ratio = f"{seconds(thirty)}: {times(thirty, one)} times a one-day window"
            row(f"`ope run`, one new day of {ROWS_A_DAY:,} rows in a 30-day window", ratio, "1.5 times")
            large = Project(folder / "large", suite_config(logs.bandit(LARGE)))
            row(f"The suite on {LARGE:,} rows, `ope evaluate`", seconds(ope(large, "evaluate", repeats=3)), "")
            ope(large, "run", server=url)
            shutil.rmtree(large.folder / ".ope" / "studies")
            night = ope(large, "run", server=url)
            row(f"The suite on {LARGE:,} rows, `ope run` on a running server", seconds(night), "")
