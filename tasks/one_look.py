"""One evaluation with nothing recorded: what `ope.evaluate` and `ope evaluate` do."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any

from ope.errors import ConfigError, nearest, require
from ope.result import Result
from ope.settings.config import Config
from ope.settings.gate import Gate
from ope.settings.logs import Logs
from ope.settings.study import Study
from ope.settings.sweep import Sweep
from ope.tasks.conclude import conclude
from ope.tasks.config import parse, read_config
from ope.tasks.pull import Job
from ope.tasks.sources import frame_part, list_parts
from ope.tasks.summarise import summarise

# Any key of these tables is a keyword too.
_TABLES = {"logs": Logs, "sweep": Sweep, "gate": Gate}
_TABLE_OF = {field.name: table for table, section in _TABLES.items() for field in fields(section)}
_TABLE_OF |= {"timezone": "window", "days": "window"}
_REWARD_KEYS = {"reward_range": "range", "goal": "goal", "q_logged": "q_logged", "margin": "margin"}
_CANDIDATE_KEYS = {"v_target": "v_target", "target_scale": "scale", "trained_until": "trained_until"}
_TOP_KEYS = {field.name for field in fields(Study)} - {"logs"}


def study_from(config: str | os.PathLike[str] | None, keywords: Mapping[str, Any]) -> Study:
    """The config's settings, if there is one, with the keywords laid over them."""
    document = read_config(os.fspath(config)) if config else {}
    given = {key: _listed(value) for key, value in keywords.items() if value is not None}
    if "reward" in given:
        column = given.pop("reward")
        require(isinstance(column, str), "reward names one column; give several as rewards={name: {...}}.")
        document["rewards"] = {column: document.get("rewards", {}).get(column, {})} | given.pop("rewards", {})
    given |= {key: [given[key]] for key in ("segments", "features") if isinstance(given.get(key), str)}
    document |= {key: given.pop(key) for key in _TOP_KEYS & given.keys()}
    if "features" in given:
        models = document.get("models", {})
        document["models"] = models | {"reward": models.get("reward", {}) | {"features": given.pop("features")}}
    rewards = document["rewards"] = dict(document.get("rewards", {"reward": {}}))
    candidates = document["candidates"] = _candidates(document.get("candidates", "target"))
    for keyword, value in given.items():
        if keyword in _REWARD_KEYS and rewards:
            first = next(iter(rewards))
            rewards[first] = rewards[first] | {_REWARD_KEYS[keyword]: value}
        elif keyword in _CANDIDATE_KEYS:
            for name, each in (value if isinstance(value, Mapping) else dict.fromkeys(candidates, value)).items():
                require(
                    name in candidates, f"{keyword} names {name!r}, which is no candidate.{nearest(name, candidates)}"
                )
                candidates[name] = candidates[name] | {_CANDIDATE_KEYS[keyword]: each}
        elif table := _TABLE_OF.get(keyword):
            document[table] = document.get(table, {}) | {keyword: value}
        else:
            known = [*_TABLE_OF, *_REWARD_KEYS, *_CANDIDATE_KEYS, *_TOP_KEYS, "reward", "features"]
            raise ConfigError(f"Unknown setting {keyword!r}.{nearest(keyword, known)}")
    return parse(Config, document, os.fspath(config) if config else "settings")


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _candidates(given: Any) -> Any:
    """A column, a list of columns, or names with a column, a function or a table of settings each."""
    if isinstance(given, str | list | tuple):
        given = {column: column for column in ([given] if isinstance(given, str) else given)}
    require(isinstance(given, Mapping), "candidates must map each name to a column, a function or a table of settings.")
    return {
        name: {"target": each} if isinstance(each, str) else {"function": each} if callable(each) else each
        for name, each in given.items()
    }


def window(study: Study, last: date) -> list[date]:
    return [last - timedelta(back) for back in reversed(range(study.window.days))]


def look(study: Study, logs: Any = None, last: date | None = None, progress: Callable[[int], object] = int) -> Result:
    """Evaluate the window that ends on `last`, or else all the logs. `logs` is a path or a frame."""
    if isinstance(logs, str | os.PathLike):
        study, logs = replace(study, logs=replace(study.logs, path=os.fspath(logs))), None
    zone = study.window.timezone
    parts = list_parts(study.logs, zone) if logs is None else [frame_part(logs)]
    events = {name: list_parts(reward.events, zone) for name, reward in study.rewards.items() if reward.events}
    job = Job(parts, window(study, last) if last else None, events, datetime.now(UTC))
    return replace(conclude(study, summarise(study, job, progress=progress)), date=last)
