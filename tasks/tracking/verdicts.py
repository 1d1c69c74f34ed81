"""What the gate needs from MLflow: the runs' standings, and a tag on the experiment for each unfinished night."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from ope.config.pipeline import Config
from ope.tasks.services.light_client import experiment_of
from ope.tasks.state.run_record import STANDING_TAG
from ope.tasks.tracking.tags import EMPTY

_UNFINISHED = "ope.unfinished."


def post_unfinished(config: Config, day: date) -> None:
    with experiment_of(config) as experiment:
        if experiment and f"{_UNFINISHED}{day}" not in experiment.tags:
            experiment.set_tag(f"{_UNFINISHED}{day}")


def clear_unfinished(config: Config, day: date) -> None:
    with experiment_of(config) as experiment:
        if experiment and f"{_UNFINISHED}{day}" in experiment.tags:
            experiment.delete_tag(f"{_UNFINISHED}{day}")


def read(config: Config, day: date | None) -> tuple[dict[str, dict[str, Any]], list[date]]:
    """The candidates' standings from the last attempt at that day, or at the latest; and the unfinished days."""
    with experiment_of(config) as experiment:
        if not experiment:
            return {}, []
        # An empty night may have given up `latest` to an earlier day, which must not open the gate again.
        wanted = {"date": str(day)} if day else {"latest": "true", EMPTY: "true"}
        runs = [run for key, value in wanted.items() for run in experiment.run_tags(key, value)]
    found = [(run["candidate"], json.loads(run[STANDING_TAG])) for run in runs if {STANDING_TAG, "candidate"} <= {*run}]
    newest = last_attempt(each for _, each in found)
    standings = {name: each for name, each in found if last_attempt([each]) == newest}
    marks = [key.removeprefix(_UNFINISHED) for key in experiment.tags if key.startswith(_UNFINISHED)]
    return standings, sorted(map(date.fromisoformat, marks))


def last_attempt(standings: Iterable[Mapping[str, Any]]) -> tuple[str, str]:
    """Its day, and when it finished."""
    return max(((each.get("date", ""), each.get("finished", "")) for each in standings), default=("", ""))
