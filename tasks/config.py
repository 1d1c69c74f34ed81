"""Reading `ope.toml`, and checking settings wherever they come from."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from ope.config.candidates import KNOBS
from ope.config.pipeline import Config
from ope.config.source import Reference
from ope.errors import ConfigError, nearest, require

T = TypeVar("T")

# Keys that hold a path, wherever they stand. Paths are relative to the config file.
_PATH_KEYS = frozenset({"path", "table", "state", "suite"})
_LIMITS = {
    "greater_than": "it must be above {gt:g}",
    "greater_than_equal": "it must be {ge:g} or more",
    "less_than": "it must be below {lt:g}",
    "less_than_equal": "it must be at most {le:g}",
    "too_long": "the limit is {max_length:,}",
}


def load_config(path: str | Path = "ope.toml") -> Config:
    return parse(Config, read_config(path), str(path))


def read_config(path: str | Path) -> dict[str, Any]:
    """The file's keys, unchecked, with absolute paths."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. `ope init LOGS` proposes a config.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text, as TOML requires; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    folder = Path(path).absolute().parent
    return _anchored({"state": Config.state} | document, folder) | {"folder": str(folder)}


def _anchored(table: dict[str, Any], folder: Path, above: tuple[str, ...] = ()) -> dict[str, Any]:
    is_policy = above in (("production",), ("marginals", "logger")) or above[:-1] == ("candidates",)

    def anchor(key: str, value: Any) -> Any:
        by_action = key in ("scores", "probabilities") and is_policy
        if isinstance(value, dict) and not by_action:
            return _anchored(value, folder, (*above, key))
        is_path = key in _PATH_KEYS and isinstance(value, str) and "://" not in value and table.get("format") != "sql"
        return str(folder / os.path.expanduser(value)) if is_path else value  # noqa: PTH111 (pathlib raises for ~typo)

    return {key: anchor(key, value) for key, value in table.items()}


def parse(section: type[T], document: Mapping[str, Any], where: str) -> T:
    """Every problem is reported at once."""
    problems: list[str] = []
    document = _with_references(document, document.get("folder", "."))
    if isinstance(candidates := document.get("candidates"), Mapping):
        members, problems = _with_families(candidates)
        document = {**document, "candidates": members}
    try:
        parsed: T = _adapter(section).validate_python(document)  # type: ignore[arg-type]
    except ValidationError as error:
        by_key = dict(reversed([_problem(section, detail) for detail in error.errors()]))
        problems += reversed(by_key.values())
    if problems:
        raise ConfigError(*(f"{where}: {problem}" for problem in problems))
    return parsed


def _with_references(table: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """A source is read without its config at hand, so its `prepare` must know where to look for the function."""
    settings = {
        key: _with_references(value, folder) if isinstance(value, dict) else value for key, value in table.items()
    }
    if isinstance(settings.get("prepare"), str):
        reference = Reference(settings["prepare"])
        reference.folder = folder
        return settings | {"prepare": reference}
    return settings


def _with_families(candidates: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A candidate with a list for a knob becomes one for each setting. Also returns what is wrong with such lists."""
    members: dict[str, Any] = {}
    problems = []
    for name, table in candidates.items():
        knobs = [knob for knob in KNOBS if isinstance(table, Mapping) and _is_list(table.get(knob))]
        try:
            members |= _family(name, table, knobs, [*members, *candidates]) if knobs else {name: table}
        except ConfigError as error:
            problems.append(str(error))
            members[name] = {key: value for key, value in table.items() if key not in knobs}
    return members, problems


def _family(name: str, table: Mapping[str, Any], knobs: list[str], taken: list[str]) -> dict[str, Any]:
    """The members, in rising order."""
    knob, key = knobs[0], f"candidates.{name}"
    require(len(knobs) == 1, f"{key} has lists for {' and '.join(knobs)}; a family varies one. Keep one list.")
    settings = list(table[knob])
    numbers = all(isinstance(each, Real) and not isinstance(each, bool) for each in settings)
    require(settings and numbers, f"{key}.{knob} should be a number, or a list of one or more numbers.")
    members: dict[str, Any] = {}
    for setting in sorted(map(float, settings)):
        member = f"{name}/{setting:.12g}"
        require(member not in members and member not in taken, f"{key}.{knob} makes {member} twice; remove one.")
        members[member] = {**table, knob: setting, "family": name, "knob": knob}
    return members


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


@cache
def _adapter(section: type) -> TypeAdapter[Any]:
    return TypeAdapter(section)


def _problem(section: type, detail: ErrorDetails) -> tuple[str, str]:
    """The key concerned, and a sentence about it. Values are not shown, since one could be a secret."""
    keys, known = _locate(section, detail["loc"])
    key = ".".join(keys)
    if detail["type"] == "unexpected_keyword_argument":
        return key, f"unknown key {key}.{nearest(keys[-1], known) or ' The keys here are ' + ', '.join(known) + '.'}"
    if isinstance(cause := detail.get("ctx", {}).get("error"), ConfigError):
        return key, f"{key}: {cause}" if key else str(cause)
    subject = ": ".join(key.rsplit(".", 1))
    if detail["type"] == "value_error":
        return key, f"{subject} {cause}"
    if detail["type"] in _LIMITS:
        seen = f"has {len(detail['input']):,} values" if detail["type"] == "too_long" else f"is {detail['input']}"
        return key, f"{subject} {seen}; {_LIMITS[detail['type']].format_map(detail['ctx'])}."
    if detail["type"] == "missing":
        return key, f"{key} is incomplete or missing."
    expected = "should be a table" if detail["type"] in ("dataclass_type", "dict_type") else detail["msg"]
    return key, f"{key} {expected.removeprefix('Input ').replace('valid tuple', 'list')}."


def _locate(kind: Any, location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The keys along an error's location, without pydantic's names for types, and the keys of the last table."""
    keys: list[str] = []
    known: list[str] = []
    for step in map(str, location):
        if section := next(_sections(kind), None):
            known, kind = [field.name for field in fields(section)], get_type_hints(section).get(step)
        elif getattr(kind, "__origin__", None) is dict:
            kind = get_args(kind)[1]
        else:
            break
        keys.append(step)
    return keys, known


def _sections(kind: Any) -> Iterator[type]:
    options = () if getattr(kind, "__origin__", None) is dict else (kind, *get_args(kind))
    return (option for option in options if isinstance(option, type) and is_dataclass(option))
