"""A small project on disk, and nights run on it with or without Prefect."""

import json
import subprocess
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ope.flows.gate import ask
from ope.tasks.config import load_config
from ope.tasks.decide import run_record
from ope.tasks.scan.evaluate import evaluate_logs
from ope.tasks.state.incremental import summarise_window
from ope.tasks.state.runs import RunStore
from ope.tasks.state.window import plan_window
from tests.projects import OPE

START = date(2024, 3, 4)
CONFIG = """
name = "shop"
[logs]
path = "logs"
time = "ts"
action = "action"
[rewards.click]
range = [0, 1]
[candidates.good]
target = "good"
[candidates.bad]
target = "bad"
[window]
days = 4
"""
NO_USERS = CONFIG.replace("[rewards", "user = false\n[rewards")  # so that no warning tells of a guess
EVENTS = CONFIG.replace(
    "[candidates.good]",
    '[rewards.click.events]\npath = "events"\ntime = "ts"\non = ["id"]\nwindow = "1h"\nvalue = 1\n[candidates.good]',
)


def day(number):
    return START + timedelta(number)


def morning_after(number):
    return datetime.combine(day(number + 1), time(3), UTC)


def decisions(number, rows=2000, seed=0, hours=24, rates=(0.2, 0.6)):
    """Two actions, logged equally. `good` prefers the one that is clicked more, and `bad` the other."""
    rng = np.random.default_rng([number + 100_000, seed])
    action = rng.integers(0, 2, rows)
    start = np.datetime64(day(number), "us")
    return pl.DataFrame(
        {
            "ts": start + np.sort(rng.integers(0, int(hours * 3600e6), rows)).astype("timedelta64[us]"),
            "id": rng.integers(0, 2**62, rows),
            "user": rng.integers(0, 500, rows),
            "action": action,
            "propensity": 0.5,
            "click": (rng.random(rows) < np.take(rates, action)).astype(int),
            "good": np.where(action, 0.9, 0.1),
            "bad": np.where(action, 0.1, 0.9),
        }
    ).with_columns(pl.col("ts").dt.replace_time_zone("UTC"))


def clicks(frame):
    return frame.filter(pl.col("click") == 1).select("id", pl.col("ts") + timedelta(minutes=30))


class Project:
    def __init__(self, folder, config=CONFIG):
        self.folder, self.path = Path(folder), Path(folder, "ope.toml")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path.write_text(config)

    @property
    def config(self):
        return load_config(self.path).nightly

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new, 1))

    def append(self, text):
        self.path.write_text(f"{self.path.read_text()}\n{text}\n")

    def write(self, name, frame):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (frame.write_csv if name.endswith(".csv") else frame.write_parquet)(path)
        return path

    def log(self, *numbers, **options):
        for number in numbers:
            self.write(f"logs/date={day(number)}/0.parquet", decisions(number, **options))
        return self

    def window(self, number, now=None):
        return summarise_window(plan_window(self.config, day(number), now or morning_after(number)))

    def night(self, number, now=None, **changes):
        """All of a night but Prefect and MLflow."""
        from ope.tasks.validation.window import validate_window  # Great Expectations is slow to import.

        store = RunStore(self.config)
        store.begin(day(number))
        window = self.window(number, now)
        night = run_record(window, validate_window(window))
        store.finish(replace(night, **changes))
        window.plan.keep_only_recent(store.latest())
        return night.result.to_dict()

    def scratch(self, number):
        return evaluate_logs(self.config, last=day(number)).to_dict()

    def gate(self, candidate="good", on=3, about=None):
        """The verdict, or else why there is none."""
        answer = ask(load_config(self.path), candidate, None if about is None else day(about), morning_after(on))
        return answer.verdict or answer.reasons[0].check

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([OPE, *map(str, arguments)], cwd=self.folder, text=True, **pipes, **options)

    def command(self, *arguments, **options):
        """The exit code, the JSON document and standard error."""
        process = self.start(*arguments, "--json", **options)
        output, errors = process.communicate(timeout=400)
        assert "Traceback" not in errors, errors
        return process.returncode, json.loads(output), errors


def failed(result):
    return {check["check"]: check["severity"] for check in result["checks"] if not check["passed"]}


def verdicts(result):
    return {name: candidate["verdict"] for name, candidate in result["candidates"].items()}


def figures(result):
    def leaves(value, path):
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(item, (*path, key))
        elif isinstance(value, int | float):
            yield path, value

    worded = ("reasons", "warnings", "more_days")
    candidates = {name: {k: v for k, v in c.items() if k not in worded} for name, c in result["candidates"].items()}
    return dict(leaves({key: result[key] for key in ("rows", "counts", "comparisons")} | candidates, ()))


def assert_same_figures(result, expected):
    assert figures(result) == pytest.approx(figures(expected), rel=1e-7, abs=1e-9)


def read_days(result):
    return [(date.fromisoformat(each) - START).days for each in result["days_read"]]


def current_runs(project):
    """The date, candidate, verdict and `latest` of each of the candidates' runs in MLflow."""
    from ope.tasks.services.mlflow import connect

    with connect(project.config) as mlflow:
        tags = [run.data.tags for run in mlflow.runs({})]
    keys = ("date", "candidate", "verdict", "latest")
    return sorted(tuple(each[key] for key in keys) for each in tags if "date" in each and "candidate" in each)
