"""Commands that record nothing."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from ope.errors import ConfigError, require
from ope.flows.cli.options import DEFAULT_CONFIG, AsJson, Exit, LastDay
from ope.formatting import printable, to_json

commands = typer.Typer()

_POLICY = """probability of the action, or its keys, as in '{scores="s", temperature=1}'."""
_WEIGHTINGS = "whole, cascade, independent, pseudo_inverse or position_based."


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COL", help=meaning, show_default=False)


def _many(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"{meaning} May be repeated.", show_default=False)


@commands.command()
def evaluate(
    logs: Annotated[str | None, typer.Argument(help="A file, folder or glob.", show_default=False)] = None,
    config: Annotated[Path | None, typer.Option(help="A config file; ope.toml if LOGS is not given.")] = None,
    reward: Annotated[str | None, _column("The reward.")] = None,
    propensity: Annotated[str | None, _column("The logger's probability of the action, or a constant.")] = None,
    candidate: Annotated[list[str] | None, _many("NAME=COL", f"A candidate's {_POLICY}")] = None,
    production: Annotated[str | None, _column(f"Production's {_POLICY}")] = None,
    goal: Annotated[str | None, typer.Option(help="maximize or minimize.")] = None,
    margin: Annotated[str | None, typer.Option(help="How much worse the reward may be: 0.01 or 2%.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition that picks the rows.")] = None,
    id: Annotated[str | None, _column("The decision's id; a repeat counts once.")] = None,
    action: Annotated[str | None, _column("The action, to audit the propensities.")] = None,
    user: Annotated[str | None, _column("The user, if users have several rows; false if there is none.")] = None,
    time: Annotated[str | None, _column("The time of the decision.")] = None,
    episode: Annotated[str | None, _column("The episode; false if there is none.")] = None,
    step: Annotated[str | None, _column("The step within the episode.")] = None,
    discount: Annotated[float | None, typer.Option(help="The discount per step.")] = None,
    slate: Annotated[str | None, _column("The slate, for rankings; false if there is none.")] = None,
    position: Annotated[str | None, _column("The position within the slate.")] = None,
    shown: Annotated[str | None, _column("The list of items shown, if a row is a whole slate.")] = None,
    weighting: Annotated[str | None, typer.Option(help=_WEIGHTINGS)] = None,
    examination: Annotated[list[str] | None, _many("1,0.6,0.4", "The chance that each position is seen.")] = None,
    assume: Annotated[list[str] | None, _many("NAME,NAME", "The assumptions that a verdict may rest on.")] = None,
    kernel: Annotated[str | None, typer.Option(help="The kernel, for continuous actions.")] = None,
    bandwidth: Annotated[float | None, typer.Option(help="The kernel's bandwidth.")] = None,
    q_logged: Annotated[str | None, _column("A reward model's prediction for the logged action.")] = None,
    v_target: Annotated[list[str] | None, _many("NAME=COL", "That model's expectation under a candidate.")] = None,
    caps: Annotated[list[str] | None, _many("2,5,10", "Caps for the sweep.", "--caps", "--cap")] = None,
    segments: Annotated[list[str] | None, _many("COL,COL", "Columns to segment by.", "--segments", "--segment")] = None,
    reward_range: Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Of the reward.")] = None,
    min_ess: Annotated[float | None, typer.Option(help="The least effective sample size for a launch.")] = None,
    looks: Annotated[int | None, typer.Option(help="How many times you will look at these candidates.")] = None,
    settings: Annotated[list[str] | None, _many("KEY=VALUE", "Any other keyword of ope.evaluate.", "--set")] = None,
    date: LastDay = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report there.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take one look at the logs. Nothing is recorded."""
    keywords = dict(locals())
    from ope.tasks.keywords import study_from
    from ope.tasks.report import terminal
    from ope.tasks.scan.evaluate import evaluate_logs

    for own in ("logs", "config", "candidate", "settings", "date", "report", "as_json"):
        del keywords[own]
    keywords |= {
        "candidates": {name: _policy(text) for name, text in (_pairs(candidate) or {}).items()} or None,
        "production": production and _policy(production),
        **{key: False for key in ("user", "episode", "slate") if keywords[key] == "false"},
        "margin": margin and _number_or_text(margin),
        "examination": _items(examination),
        "assume": _items(assume),
        "v_target": v_target[0] if v_target and "=" not in v_target[0] else _pairs(v_target),
        "caps": _items(caps),
        "segments": _items(segments),
        "propensity": propensity and _number_or_text(propensity),
        **{key: _value(text) for key, text in (_pairs(settings) or {}).items()},
    }
    study = study_from(config or (None if logs else DEFAULT_CONFIG), keywords)
    with terminal.progress("Reading") as advance:
        result = evaluate_logs(study, logs, date.date() if date else None, advance)
    if report:
        result.report(report)
    terminal.show(result, as_json)
    raise typer.Exit(Exit.INVALID if result.invalid else Exit.DONE)


@commands.command()
def init(
    logs: Annotated[str, typer.Argument(help="A file, folder or glob.")],
    config: Annotated[Path, typer.Option(help="The file to write.")] = DEFAULT_CONFIG,
    encoding: Annotated[str | None, typer.Option(help="Of text logs that are not Unicode, such as cp1252.")] = None,
    header: Annotated[list[str] | None, typer.Option(help="The columns' names, for a file that has none.")] = None,
    prepare: Annotated[str | None, typer.Option(help="Your function that reshapes the rows: file.py:name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Propose a commented config from the logs' columns."""
    from ope.flows.init import propose

    require(not config.exists(), f"{config} exists already; remove it, or name another file with --config.")
    if config.absolute().parent != Path.cwd():  # The config's paths will be read from its own folder.
        logs = logs if "://" in logs else os.path.abspath(logs)  # noqa: PTH100 (a glob is no path)
        prepare = str(Path(prepare).absolute()) if prepare and ".py:" in prepare else prepare
    text = propose(logs, encoding, _items(header) or (), prepare)
    config.write_text(text, encoding="utf-8")
    typer.echo(to_json({"config": str(config), "text": text}) if as_json else printable(text))
    typer.echo(f"Wrote {config}. Check its guesses, then run `ope check`.", err=True)


def _items(given: list[str] | None) -> list[str] | None:
    return [item.strip() for text in given for item in text.split(",")] if given else None


def _pairs(given: list[str] | None) -> dict[str, str] | None:
    """NAME=VALUE; a lone word names itself."""
    pairs = [(name, value or name) for name, _, value in (text.partition("=") for text in given or ())]
    if len(dict(pairs)) < len(pairs):
        raise ConfigError(f"A name is given twice in {', '.join(given or ())}.")
    return dict(pairs) or None


def _value(text: str) -> Any:
    """A TOML value, or else the text itself, which spares users the quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _policy(text: str) -> Any:
    """A column, or an inline TOML table of a policy's keys."""
    if not text.startswith("{"):
        return text
    policy = _value(text)
    require(isinstance(policy, dict), f'{text} is not a TOML table; write it as {{scores="s"}}.')
    return policy


def _number_or_text(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
