"""Candidates that are run: a user's function, or an MLflow model."""

import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ope.config.candidates import Candidate
from ope.config.study import Study, plain_name
from ope.errors import Finding, InputError
from ope.tasks.candidates.modules import Setting
from ope.tasks.candidates.policy import Policy, raw, raw_alias
from ope.tasks.candidates.scores import action_column, of_choice, of_scores, spelled
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.faults import Unreadable, first_line

Function = Callable[[pl.DataFrame], Any]

_FIRST_ROWS = 64  # of a function that answers for every action, until it is known how many there are
_MOST_CELLS = 1_000_000
# Vowpal Wabbit's logs are read with their label under all of these names.
_VOWPAL_REWARDS = ("reward", "cost", "reward_first", "reward_sum", "reward_mean", "reward_max")
_SHAPES = {
    "probability": "one number a row: the probability of the logged action",
    "action": "one action a row",
    "scores": "a frame with a column for each action, a rows-by-actions array, or a list for each row",
}


def failed(what: str, error: BaseException, remedy: str) -> InputError:
    """Users' code raised: say what and where, without a traceback."""
    libraries = ("<frozen", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    message = f"{what} raised {type(error).__name__}: {first_line(error)}{where}."
    return InputError(Finding("candidate_code", message, remedy))


def code_policy(
    study: Study, candidate: Candidate, function: Function, features: Sequence[str], what: str, setting: Setting
) -> Policy:
    hidden = {plain_name(column) for column in study.reward_columns}
    holders = {name.partition(".")[0] for name in hidden}  # a nested reward comes inside its outermost column
    if leaked := [feature for feature in features if plain_name(feature) in hidden]:
        message = f"{what} takes the reward {leaked[0]!r} as an input, which no policy can know."
        raise InputError(Finding("candidate_code", message, "Train it without that column."))
    for_all = candidate.form in ("scores", "probabilities")
    step = _FIRST_ROWS if for_all else None

    def call(frame: pl.DataFrame, others: Sequence[str]) -> tuple[list[pl.Series], int]:
        is_vowpal = {"reward", "cost"} <= {*frame.columns} and {"features", "reward_first"} & {*frame.columns}
        own = [name for name in frame.columns if not name.startswith("@") and plain_name(name) not in hidden]
        own = [name for name in own if not (plain_name(name) in holders and frame[name].dtype == pl.Struct)]
        own = [name for name in own if not (is_vowpal and name in _VOWPAL_REWARDS)]
        aliases = {name: raw_alias(name) for name in features} or {name: name for name in own}
        inputs = pl.DataFrame({name: frame.get_column(alias) for name, alias in aliases.items()})  # never as patterns
        try:
            with setting():
                answer = function(inputs)
                answer = inputs.with_columns(answer.alias("@"))["@"] if isinstance(answer, pl.Expr) else answer
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            raise failed(what, error, "Correct it. It gets a Polars frame without the rewards.") from None
        try:
            return _interpret(candidate, _as_polars(answer, frame.height, for_all), frame, others)
        except InputError:
            raise
        except (TypeError, ValueError, Unreadable, pl.exceptions.PolarsError) as error:
            message = f"{what} returned a {type(answer).__name__} that cannot be used: {first_line(error)}."
            remedy = f"Return {_SHAPES['scores' if for_all else candidate.form]}; or declare what it returns."
            raise InputError(Finding("candidate_code", message, remedy)) from None

    def probabilities(frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
        nonlocal step
        pieces, start = [], 0
        while start < frame.height:
            rows = frame.slice(start, step)
            found, cells = call(rows, others)
            pieces.append(found)
            start += rows.height
            step = max(_MOST_CELLS * rows.height // max(cells, 1), 1) if for_all else None
        return [pl.concat(column) for column in zip(*pieces, strict=False)]

    needs = {alias: column for name in features for alias, column in raw(name).items()}
    return Policy(needs | action_column(candidate.actions), probabilities, everything=not features, takes_turns=True)


def _as_polars(answer: Any, rows: int, for_all: bool) -> pl.Series | pl.DataFrame:
    if type(answer).__module__.partition(".")[0] == "pandas":
        # Labels may be rows that were reordered or keys that were looked up, and nothing tells which.
        if hasattr(answer, "index") and not np.array_equal(answer.index, np.arange(len(answer))):
            raise ValueError(
                "its index is not 0, 1, 2, ..., so its rows may be out of order; end with .sort_index() to restore "
                "the order, or .reset_index(drop=True) if it is right"
            )
        answer = {name: answer[name].to_numpy() for name in answer} if answer.ndim == 2 else answer.tolist()
    if isinstance(answer, Mapping):
        answer = pl.DataFrame({str(action): values for action, values in answer.items()}, strict=False)
    if not isinstance(answer, pl.Series | pl.DataFrame | list | tuple):
        answer = np.asarray(answer)
        if answer.ndim not in (1, 2):
            raise ValueError(f"it has {answer.ndim} dimensions")
        answer = answer[:, 0] if answer.shape[1:] == (1,) and not for_all else answer
        answer = answer.tolist() if answer.dtype == object else answer
    found = answer if isinstance(answer, pl.DataFrame) else pl.Series(answer, strict=False)
    if len(found) != rows:
        raise ValueError(f"it has {len(found):,} rows, for a batch of {rows:,}")
    return found.to_series() if isinstance(found, pl.DataFrame) and found.width == 1 and not for_all else found


def _interpret(
    candidate: Candidate, answer: pl.Series | pl.DataFrame, frame: pl.DataFrame, others: Sequence[str]
) -> tuple[list[pl.Series], int]:
    """The chances, and how many numbers the answer held."""
    if candidate.form in ("scores", "probabilities"):
        if isinstance(answer, pl.DataFrame):
            if isinstance(names := candidate.actions, tuple) and {*spelled(answer.columns)} != {*spelled(names)}:
                raise ValueError(f"its columns are {', '.join(answer.columns[:10])}, not the declared actions")
            cells = answer.height * answer.width
        else:
            cells = len(answer.explode()) if answer.dtype.is_nested() else 0
        return of_scores(candidate, answer, frame, others), cells
    if isinstance(answer, pl.DataFrame) or answer.dtype.is_nested():
        raise ValueError("it has several values a row")
    if candidate.form == "action":
        return of_choice(candidate, as_key(answer), frame, others), len(answer)
    if not (answer.dtype.is_float() or answer.dtype == pl.Boolean or (candidate.returns and answer.dtype.is_numeric())):
        raise ValueError(f'it holds {answer.dtype}; if those are actions, declare returns = "action"')
    return [answer.cast(pl.Float64)], len(answer)
