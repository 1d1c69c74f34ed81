"""The reference's tables of keys, result fields and commands, made from the code and its comments."""

import ast
import inspect
import json
import re
from dataclasses import MISSING, fields, is_dataclass
from datetime import timedelta
from itertools import takewhile
from typing import Literal, get_args, get_origin, get_type_hints

from typer.main import get_command

from ope import result
from ope.config.pipeline import Config
from ope.config.section import Section
from ope.flows.cli import app
from tests.manual.thresholds import thresholds

_MARKED = re.compile(r"(<!-- (keys|fields|commands|thresholds)([\w ]*) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page):
    """The page, with a current table between each `<!-- keys Logs -->`, or its like, and `<!-- end -->`."""
    rows = {"keys": _keys, "fields": _fields, "commands": _commands, "thresholds": _thresholds}
    return _MARKED.sub(lambda mark: f"{mark[1]}\n{_table(*rows[mark[2]](*mark[3].split()))}\n{mark[4]}", page)


def sections(base=Section):
    """Every table of the config, by its class's name."""
    classes = {}
    for section in (each for each in base.__subclasses__() if each.__module__.startswith("ope.")):
        classes |= {section.__name__: section} | sections(section)
    return classes


def _table(headings, *rows):
    lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") + "\n" for row in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def _comments(record):
    """The comment beside, or else above, each field that the class itself declares."""
    source = inspect.getsource(record)
    lines, comments = source.splitlines(), {}
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            beside = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode().strip()
            above = takewhile(lambda line: line.startswith("#"), map(str.strip, reversed(lines[: node.lineno - 1])))
            comment = beside or " ".join(line.removeprefix("# ") for line in reversed([*above]))
            comments[node.target.id] = re.sub(r"^# |(?<!\.)\.$", "", comment)
    return comments


def _sentence(record, name, comment):
    assert comment, f"{record.__name__}.{name} needs a comment, which becomes its line in the manual."
    return comment[0].upper() + comment[1:]


def _within(hint):
    """The type, and all that it is made of."""
    yield hint
    for part in get_args(hint):
        yield from _within(part)


def _code(values):
    return ", ".join(f"`{value}`" for value in values)


def _choices(hint):
    literals = [value for part in _within(hint) if get_origin(part) is Literal for value in get_args(part)]
    return f". One of {_code(filter(None, literals))}" if any(literals) else ""


def _default(field):
    if field.default is MISSING:
        return "required"
    value = "0s" if field.default == timedelta(0) else field.default
    return "" if value in (None, (), "") else f"`{json.dumps(value)}`"


def _keys(*names):
    yield "Key", "Default", "Meaning"
    # Sections that share a table are told apart by their names, unless one extends the other.
    is_one = issubclass(sections()[names[-1]], sections()[names[0]])
    for name in names:
        section = sections()[name]
        hints, declared = get_type_hints(section), {field.name: field for field in fields(section)}
        is_top = issubclass(Config, section)
        prefix = "" if is_one else f"{name.lower()}."
        for key, comment in _comments(section).items():
            is_table = is_top and any(map(is_dataclass, _within(hints[key])))
            if not is_table and "set by" not in comment.lower():
                meaning = _sentence(section, key, comment) + _choices(hints[key])
                yield f"`{prefix}{key}`", _default(declared[key]), meaning


def _fields(*names):
    """A comment that begins "with `a` and `b`," gives those fields the same row."""
    yield "Field", "Meaning"
    shown = set()
    for record in (getattr(result, name) for name in names):
        hints = get_type_hints(record)
        for name, comment in _comments(record).items():
            if name in shown:
                continue
            others, meaning = re.fullmatch(r"(?:[Ww]ith (`[^,]*`), )?(.*)", comment).groups("")
            together = [name, *re.findall(r"`(\w+)`", others)]
            shown.update(together)
            yield _code(together), _sentence(record, name, meaning) + _choices(hints[name]) + _parts(hints[name])


def _parts(hint):
    """The fields of the records in a list."""
    item = get_args(hint)[0] if get_origin(hint) is list else None
    return f". Each has {_code(field.name for field in fields(item))}" if is_dataclass(item) else ""


def _thresholds():
    yield "Constant", "Value", "Meaning"
    for module, name, value, comment in thresholds():
        assert comment[:1].isupper(), f"{module}.{name} needs a sentence as its comment, for its line in the manual."
        yield f"`{module.rpartition('/')[2]}.{name}`", f"`{value}`", comment.removesuffix(".")


def _commands():
    yield "Command", "Does", "Options"
    for name, command in get_command(app).commands.items():
        usage, options = ["ope", name], []
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                label = (parameter.metavar or parameter.name).strip("[]").upper()
                usage.append(label if parameter.required else f"[{label}]")
            else:
                options.append((parameter.secondary_opts or parameter.opts)[0])
        yield f"`{' '.join(usage)}`", " ".join(command.help.split()), _code(options)
