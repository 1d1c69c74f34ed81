"""The real nightly flow on simulated logs, where the truth is known."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from ope.errors import ServiceError, require
from ope.flows.cli.run_nights import run_nights
from ope.flows.demo_logs import Simulation, simulate, with_canary
from ope.flows.plan import plan_nights
from ope.planning.plan import Option
from ope.planning.planner import Question
from ope.result import Result, plain
from ope.tasks.config import load_config
from ope.tasks.scan.evaluate import evaluate_logs

NIGHTS, WINDOW = 3, 7
HELD, LIFT = "long-shot", "20%"  # the candidate to plan for, and the gain that would be worth finding
MARKER = ".ope-demo"  # a copy of the config as it was written, by which the demo knows its own folder
CONFIG = f"""\
# Written by `ope demo`. The logs are simulated, so each candidate's true value is known.
name = "ope-demo"

[logs]
path = "logs"
propensity = "propensity"     # production's probability of the story that it showed
action = "story"
segments = ["device"]

[rewards.click]
range = [0, 1]

[candidates.personalised]     # mostly shows each device its best story
target = "p_personalised"

[candidates.sponsored]        # mostly shows the story that readers like least
target = "p_sponsored"

[candidates.long-shot]        # always shows the rare story that did best in these very logs
target = "p_long-shot"

[window]
days = {WINDOW}

[gate]
min_ess = 1000
"""


@dataclass(frozen=True)
class Canary:
    """The plan's smallest canary that fits the window, and the nights that followed until it was settled."""

    config: Path
    option: Option
    nights: list[Result]


@dataclass(frozen=True)
class Demo:
    config: Path
    nights: list[Result]
    true_values: dict[str, float]
    true_logged_value: float
    canary: Canary

    def to_dict(self) -> dict[str, Any]:
        """The last night's result, with the true values and every night's verdicts added."""
        last = self.nights[-1].to_dict()
        for name, candidate in last["candidates"].items():
            candidate["true_value"] = self.true_values[name]
        nights = [
            {"date": str(night.date), "verdicts": {name: each.verdict for name, each in night.candidates.items()}}
            for night in self.nights
        ]
        canary = {
            "candidate": HELD,
            "config": str(self.canary.config),
            "option": plain(self.canary.option),
            "verdicts": [night.candidates[HELD].verdict for night in self.canary.nights],
        }
        truth = {"true_logged_value": self.true_logged_value}
        return last | {"config": str(self.config), **truth, "nights": nights, "canary": canary}


def demo(folder: Path, seed: int = 0) -> Demo:
    path = _claim(folder)
    simulation = simulate(WINDOW + NIGHTS - 1, WINDOW, seed)
    days = _write_logs(simulation.days, folder / "logs")
    outcome = run_nights(path, load_config(path), days[-NIGHTS:], backfill=False)
    if outcome.outage:
        raise ServiceError(outcome.outage)
    canary = follow_plan(path, simulation, seed)
    return Demo(path, outcome.results, simulation.true_values, simulation.true_logged_value, canary)


def follow_plan(config: Path, simulation: Simulation, seed: int) -> Canary:
    """The days to come are written to a study of their own, as if they had passed. Nothing of them is recorded."""
    plan = plan_nights(load_config(config), None, datetime.now(UTC), Question.of(LIFT, explore=()))
    option = next(each for each in plan.candidates[HELD].options if each.kind == "canary" and each.fits_window)
    later = config.parent / "canary" / config.name
    days = _write_logs(with_canary(simulation, HELD, option.share, WINDOW, seed), later.parent / "logs")
    declared = f'target = "p_{HELD}"\n'
    text = CONFIG.replace(declared, f"{declared}{option.config}\ncanary_since = {days[0]}\n")
    later.write_text(text.replace('"ope-demo"', '"ope-demo-canary"'), encoding="utf-8")
    study, nights = load_config(later).nightly, []
    for day in days:
        nights.append(evaluate_logs(study, last=day))
        if nights[-1].candidates[HELD].verdict != "hold":
            break
    return Canary(later, option, nights)


def _claim(folder: Path) -> Path:
    config, marker = folder / "ope.toml", folder / MARKER
    elsewhere = "Name another folder: ope demo DIR."
    if not marker.is_file():
        unused = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
        require(unused, f"{folder} exists, and the demo did not make it. {elsewhere}")
    elif config.exists():
        unedited = config.read_bytes() == marker.read_bytes()
        require(unedited, f"{config} has been edited, and the demo would overwrite it. {elsewhere}")
    folder.mkdir(parents=True, exist_ok=True)
    for file in (marker, config):
        file.write_text(CONFIG, encoding="utf-8")
    return config


def _write_logs(frames: list[pl.DataFrame], logs: Path) -> list[date]:
    """A folder for each day, ending yesterday."""
    today = datetime.now(UTC).date()
    days = [today - timedelta(ago) for ago in range(len(frames), 0, -1)]
    for day, rows in zip(days, frames, strict=True):
        rows.write_parquet(logs / f"date={day}" / "simulated.parquet", mkdir=True)
    return days
