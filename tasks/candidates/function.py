"""Candidates that are run: a user's function, or an MLflow model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.candidates import Candidate
from ope.config.lookups import ITEM
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import spelled
from ope.tasks.candidates.choices import of_choice
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.fingerprint import require_files
from ope.tasks.candidates.inputs import Inputs, Offers
from ope.tasks.candidates.mlflow_model import load_model
from ope.tasks.candidates.policy import Policy
from ope.tasks.candidates.retrained import Answer, load_retrained, with_times
from ope.tasks.candidates.scores import of_scores
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.faults import Unreadable, failed, first_line
from ope.tasks.user_code.modules import Setting, import_function
from ope.tasks.user_code.registry import versions

T = TypeVar("T")

_MOST_VALUES = 4_000_000  # in the frame of one call, where each offered item is a row
_SHAPES = {
    "probability": "one number a row: the probability of the logged action",
    "score": "one number for each row that it is given, which is a request and an item",
    "action": "one action a row",
    "scores": "a frame with a column for each action, a rows-by-actions array, or a list for each row",
}


@dataclass(frozen=True)
class Code:
    """A user's function, ready to be called inside its `setting`."""

    function: Callable[..., Any]
    name: str  # as messages call it
    setting: Setting = nullcontext

    @classmethod
    def load(cls, study: Study, given: str | Callable[..., Any], name: str) -> "Code":
        """`name` is for a function that Python passed. One that a config names goes by its reference."""
        if callable(given):
            return cls(given, name)
        with _loading(given):
            function, setting = import_function(given, study.folder)
        return cls(function, given, setting)


def function_policy(study: Study, candidate: Candidate) -> Policy:
    assert candidate.function
    require_files(study.folder, candidate)
    features = candidate.features
    if candidate.returns == "score" and features and ITEM not in features:
        features = (*features, ITEM)  # A model is not given it unasked, since it may take its columns by position.
    return _code_policy(study, candidate, Code.load(study, candidate.function, "The function"), features)


def model_policy(study: Study, candidate: Candidate) -> Policy:
    require_files(study.folder, candidate)
    uri, for_all = str(candidate.model), candidate.form in ("scores", "probabilities")
    with _loading(uri):
        in_turn = versions(study, candidate) if candidate.is_registered else []
        if candidate.retrained:
            function, signature = load_retrained(study, candidate, in_turn, for_all, _as_polars)
        else:
            function, signature = load_model(study, in_turn[0].uri if in_turn else uri, for_all)
    # Beside a sampler, `features` may name only what the sampler needs.
    features = signature or candidate.features if candidate.sampler else candidate.features or signature
    return _code_policy(study, candidate, Code(function, uri), features)


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise failed(f"Loading {what}", error, "Check its name, and that what it needs is installed.") from None


def _code_policy(study: Study, candidate: Candidate, code: Code, features: Sequence[str]) -> Policy:
    hidden, what = {plain_name(column) for column in study.reward_columns}, code.name
    if leaked := [feature for feature in features if plain_name(feature) in hidden]:
        message = f"{what} takes the reward {leaked[0]!r} as an input, which no policy can know."
        raise InputError(Finding("candidate_code", message, "Train it without that column."))
    inputs = Inputs(study, candidate, features, by_item=candidate.returns == "score")
    for_all = candidate.form in ("scores", "probabilities") and not inputs.by_item

    def call(frame: pl.DataFrame, interpret: Callable[[Candidate, Answer, pl.DataFrame], T]) -> T:
        given = inputs(frame)
        if candidate.retrained:
            times = frame.select(alias for alias in (c.TIME, c.DAY) if alias in frame.columns)
            given = with_times(given, times[Offers(candidate, frame).request] if inputs.by_item else times)
        try:
            with code.setting():
                answer = code.function(given)
                answer = given.with_columns(answer.alias("@"))["@"] if isinstance(answer, pl.Expr) else answer
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            raise failed(what, error, "Correct it. It gets a Polars frame without the rewards.") from None
        try:
            return interpret(candidate, _as_polars(answer, given.height or frame.height, for_all), frame)
        except InputError:
            raise
        except (TypeError, ValueError, Unreadable, pl.exceptions.PolarsError) as error:
            message = f"{what} returned a {type(answer).__name__} that cannot be used: {first_line(error)}."
            shape = _SHAPES["scores" if for_all else candidate.returns or candidate.form]
            raise InputError(
                Finding("candidate_code", message, f"Return {shape}; or declare what it returns.")
            ) from None

    def item_by_item(frame: pl.DataFrame) -> Scores:
        offers = Offers(candidate, frame)
        offering = frame if offers.lengths.all() else frame.filter(offers.lengths > 0)
        calls = 1 + len(offers.sets.codes) * len(features or frame.columns + inputs.features) // _MOST_VALUES
        pieces = [offering] if calls == 1 else offering.iter_slices(-(-offering.height // calls))
        scores = [call(piece, _as_score) for piece in pieces if piece.height]
        return Scores(offers.sets, np.concatenate([np.empty(0), *scores]))

    policy = Policy(inputs.needs, everything=inputs.everything, takes_turns=True, matches=(inputs.matches,))
    if inputs.by_item:
        return replace(policy, scores=item_by_item)
    if candidate.form == "probability":
        return replace(policy, logged=lambda frame: call(frame, _as_probability))
    return replace(policy, scores=lambda frame: call(frame, _as_scores))


def _as_polars(answer: Any, rows: int, for_all: bool) -> Answer:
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
    if (
        for_all
        and isinstance(answer, list | tuple)
        and any(isinstance(row, list | tuple | np.ndarray) for row in answer)
    ):
        # Polars would take the type from the first row, and cut 0.8 to 0 after a row of whole numbers.
        lists = [row.tolist() if isinstance(row, np.ndarray) else row for row in answer]
        answer = pl.Series(lists, dtype=pl.List(pl.Float64))
    table = answer if isinstance(answer, pl.DataFrame) else pl.Series(answer, strict=False)
    if len(table) != rows:
        raise ValueError(f"it has {len(table):,} rows, for a batch of {rows:,}")
    return table.to_series() if isinstance(table, pl.DataFrame) and table.width == 1 and not for_all else table


def _one_a_row(answer: Answer) -> pl.Series:
    if isinstance(answer, pl.DataFrame) or answer.dtype.is_nested():
        raise ValueError("it has several values a row")
    return answer


def _as_scores(candidate: Candidate, answer: Answer, frame: pl.DataFrame) -> Scores:
    if candidate.form == "action":
        return of_choice(as_key(_one_a_row(answer)), candidate.actions, frame)
    names = candidate.actions
    if (
        isinstance(answer, pl.DataFrame)
        and isinstance(names, tuple)
        and {*spelled(answer.columns)} != {*spelled(names)}
    ):
        raise ValueError(f"its columns are {', '.join(answer.columns[:10])}, not the declared actions")
    return of_scores(candidate, answer, frame)


def _as_score(candidate: Candidate, answer: Answer, _: pl.DataFrame) -> Floats:
    """A classifier scores an item by its probability of the second class. An empty score means not available."""
    if candidate.model and isinstance(answer, pl.DataFrame) and answer.width == 2:
        answer = answer.to_series(1)
    return _one_a_row(answer).cast(pl.Float64).fill_null(-np.inf).to_numpy()


def _as_probability(candidate: Candidate, answer: Answer, _: pl.DataFrame) -> pl.Series:
    kind = (column := _one_a_row(answer)).dtype
    if not (kind.is_float() or kind == pl.Boolean or (candidate.returns and kind.is_numeric())):
        raise ValueError(f'it holds {kind}; if those are actions, declare returns = "action"')
    return column.cast(pl.Float64)
