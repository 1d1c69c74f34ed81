"""Settings from the keywords of `ope.evaluate`, laid over a config."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ope.config.gate import Gate
from ope.config.logs import Logs
from ope.config.pipeline import Config
from ope.config.study import Study, plain_name
from ope.config.sweep import Sweep
from ope.errors import ConfigError, nearest, require
from ope.formatting import described
from ope.tasks.config import parse, read_config

# Any key of these tables is a keyword too.
_TABLES = {"logs": Logs, "sweep": Sweep, "gate": Gate}
_TABLE_OF = {field.name: table for table, section in _TABLES.items() for field in fields(section)}
_TABLE_OF |= {"timezone": "window", "days": "window"}
_REWARD_KEYS = {"reward_range": "range"}
_REWARD_KEYS |= {key: key for key in ("goal", "q_logged", "margin", "expression", "winsorize_at", "per")}
_REWARD_KEYS |= {key: key for key in ("return_range", "at_most", "at_least")}
_CANDIDATE_KEYS = {"v_target": "v_target", "target_scale": "scale", "trained_until": "trained_until"}
_NAMING_COLUMNS = {"reward", "rewards", "propensity", "candidates", "production", "action", "user", "episode", "step"}
_NAMING_COLUMNS |= {"q_logged", "v_target", "features", "segments", "shown", "time"}
_TOP_KEYS = {field.name for field in fields(Study)} - {"logs"}


def study_from(config: str | os.PathLike[str] | None, keywords: Mapping[str, Any]) -> Study:
    """The config's settings, if there is one, with the keywords laid over them."""
    document = laid_over(read_config(os.fspath(config)) if config else {}, keywords)
    return parse(Config, document, os.fspath(config) if config else "settings")


def laid_over(configured: Mapping[str, Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    document = dict(configured)
    for key in _NAMING_COLUMNS & keywords.keys():
        _refuse_values(key, keywords[key])
    given = {key: _listed(value) for key, value in keywords.items() if value is not None}
    rewards = document["rewards"] = _rewards(document, given.pop("rewards", None), given.pop("reward", None))
    candidates = document["candidates"] = _candidates(document, given.pop("candidates", None))
    given |= {key: [given[key]] for key in ("segments", "features") if isinstance(given.get(key), str)}
    if (production := given.pop("production", None)) is not None:  # Like a candidate, it is given whole.
        document["production"] = _table_of(production, "production", "target")
    for name, lookup in _table(given.pop("lookups", {}), "lookups").items():
        lookups = _table(document.get("lookups", {}), "lookups")
        keys = lookup if isinstance(lookup, Mapping) else {"path": lookup}  # A frame or a path may stand alone.
        document["lookups"] = lookups | {name: _over(lookups.get(name), keys)}
    document |= {key: _over(document.get(key), given.pop(key)) for key in _TOP_KEYS & given.keys()}
    if "features" in given:
        models = _table(document.get("models", {}), "models")
        document["models"] = models | {"reward": _over(models.get("reward"), {"features": given.pop("features")})}
    for keyword, value in given.items():
        if keyword in _REWARD_KEYS and rewards:
            first = next(iter(rewards))
            rewards[first] = rewards[first] | {_REWARD_KEYS[keyword]: value}
        elif keyword in _CANDIDATE_KEYS:
            for name, each in (value if isinstance(value, Mapping) else dict.fromkeys(candidates, value)).items():
                if name not in candidates:
                    raise ConfigError(f"{keyword} names {name!r}, which is no candidate.{nearest(name, candidates)}")
                candidates[name] = candidates[name] | {_CANDIDATE_KEYS[keyword]: each}
        elif table := _TABLE_OF.get(keyword):
            document[table] = _table(document.get(table, {}), table) | {keyword: value}
        else:
            known = [*_TABLE_OF, *_REWARD_KEYS, *_CANDIDATE_KEYS, *_TOP_KEYS, "reward", "features"]
            raise ConfigError(f"Unknown setting {keyword!r}.{nearest(keyword, known)}")
    _keep_canaries(configured, candidates)
    return document


def _refuse_values(key: str, given: Any) -> None:
    """Other libraries take arrays where these keywords take the names of columns."""
    if isinstance(given, Mapping):
        if key in ("rewards", "candidates", "v_target"):  # Other mappings are tables of settings.
            for name, each in given.items():
                _refuse_values(f"{key}[{name!r}]", each)
    elif isinstance(given, list | tuple) or len(getattr(given, "shape", ())):
        first = next(iter(given), "") if len(getattr(given, "shape", [0])) == 1 else None
        require(
            isinstance(first, str),
            f"{key} is {described(given)}, where a column's name is required. Put the values in the logs, as in "
            'ope.evaluate({"reward": rewards, "propensity": propensities, "target": probabilities}).',
        )


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _table(value: Any, key: str) -> dict[str, Any]:
    require(isinstance(value, Mapping), f"{key} should be a table of settings.")
    return dict(value)


def _over(configured: Any, given: Any) -> Any:
    """A table keeps the keys that the keyword does not name."""
    return {**configured, **given} if isinstance(configured, Mapping) and isinstance(given, Mapping) else given


def _tables(given: Any, key: str, column_key: str) -> dict[str, dict[str, Any]]:
    """A column, a list of columns, or names with a column, a function or a table of settings each."""
    given = [given] if isinstance(given, str) else given
    if isinstance(given, list | tuple) and all(isinstance(column, str) for column in given):
        given = {column: column for column in given}
    named = isinstance(given, Mapping) and all(isinstance(name, str) for name in given)
    require(named, f"{key} must be a list of columns, or map each name to a column or a table of settings.")
    return {name: _table_of(each, f"{key}.{name}", column_key) for name, each in given.items()}


def _table_of(given: Any, key: str, column_key: str) -> dict[str, Any]:
    if callable(given):
        return {"function": given}
    return {column_key: given} if isinstance(given, str) else _table(given, key)


def _known_as(word: str, tables: Mapping[str, Mapping[str, Any]], column_key: str) -> str | None:
    """The table of that name, or else the one that reads that column."""
    spellings = [(name, name) for name in tables] + [(name, each.get(column_key)) for name, each in tables.items()]
    alike = (name for name, spelled in spellings if spelled and plain_name(str(spelled)) == plain_name(word))
    return word if word in tables else next(alike, None)


def _rewards(document: Mapping[str, Any], several: Any, deciding: Any) -> dict[str, dict[str, Any]]:
    """Those that the keywords name come first. The config's others stay, so that no guardrail is lost."""
    default: dict[str, Any] = {"reward": {}} if several is None and deciding is None else {}
    rewards = _tables(document.get("rewards", default), "rewards", "column")
    given = {} if several is None else _tables(several, "rewards", "column")
    for word, table in reversed(given.items()):
        others = {name: each for name, each in rewards.items() if name == word or name not in given}
        name = _known_as(word, others, "column") or word
        rewards = {name: rewards.pop(name, {}) | table} | rewards
    if deciding is not None:
        require(isinstance(deciding, str), "reward names one column; give several as rewards={name: {...}}.")
        name = _known_as(deciding, rewards, "column") or deciding
        rewards = {name: rewards.pop(name, {})} | rewards
    return rewards


def _candidates(document: Mapping[str, Any], chosen: Any) -> dict[str, dict[str, Any]]:
    """The keyword says which to evaluate, but cannot make one forget the rows that it was trained on."""
    configured = _tables(document.get("candidates", "target"), "candidates", "target")
    if chosen is None:
        return configured
    candidates = _tables(chosen, "candidates", "target")
    for name, table in candidates.items():
        known = name if name in configured else _known_as(str(table.get("target", name)), configured, "target")
        if known and "trained_until" in configured[known]:
            table.setdefault("trained_until", configured[known]["trained_until"])
    return candidates


def _keep_canaries(configured: Mapping[str, Any], chosen: dict[str, dict[str, Any]]) -> None:
    """A canary wrote some of the logs, so no choice of candidates may leave it out."""
    for name, table in _tables(configured.get("candidates", {}), "candidates", "target").items():
        given = chosen.get(name, {})
        if "canary" in table and "canary" not in given:
            require(
                all(given[key] == table.get(key) for key in given.keys() - _CANDIDATE_KEYS.values()),
                f"candidates.{name} is the config's canary, which wrote some of the logs; give this one another name.",
            )
            chosen[name] = table | given
