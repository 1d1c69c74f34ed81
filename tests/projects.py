"""A user's project folder, and the commands that run in it."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import polars as pl
import psutil

REPOSITORY = Path(__file__).parents[1]
OPE = Path(sys.executable).with_name("ope")
VALUE = 0.9  # ips of the candidate on these logs: weights 1.6, 0.4, 2, 0 and rewards 1, 0, 1, 1


def write_day(project, day, propensity=0.5):
    rows = pl.DataFrame({"reward": [1, 0, 1, 1], "propensity": propensity, "target": [0.8, 0.2, 1.0, 0.0]})
    pl.concat([rows] * 100).write_parquet(project / "logs" / f"date={day}" / "part.parquet", mkdir=True)


def write_project(project, last_day, days=1, timezone="UTC", more=""):
    """With modules of the user's own that share our folders' names, and must never be imported."""
    (project / "flows").mkdir(parents=True)
    for own in ("tasks.py", "flows/__init__.py", "expectations.py"):
        (project / own).write_text(f"raise SystemExit('{own} belongs to the user')\n")
    for ago in range(days):
        write_day(project, last_day - timedelta(ago))
    config = f'name = "feed"\n[logs]\npath = "logs"\n[window]\ndays = 1\ntimezone = "{timezone}"\n'
    (project / "ope.toml").write_text(config + more)
    return project


def own_environment(**more):
    """As on a machine where no server has been set up."""
    foreign = ("PREFECT_", "MLFLOW_", "PYTHONPATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | more


def run(*command, cwd, exit=0, **options):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == exit, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []


def survivors(family, word=None):
    """Those that still run, if need be with the word in their command. Any of them may end while we look."""
    running = []
    for member in family:
        with suppress(psutil.NoSuchProcess):
            is_alive = member.is_running() and member.status() != psutil.STATUS_ZOMBIE
            if is_alive and (word is None or (word in member.cmdline() and member.name() != "sh")):
                running.append(member)
    return running


@contextmanager
def background(*command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    except BaseException:
        print(f"--- {log.name}\n{log.read_text()[-6000:]}")
        raise
    finally:
        family = descendants(process)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def eventually(condition, *running, seconds=600):
    """The condition's first true value, for as long as those processes run."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert all(process.poll() is None for process in running), "a process has ended"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return value
