"""From a chosen action, or from scores, to probabilities."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.candidates import Action, Actions, Candidate
from ope.data import columns as c
from ope.data.columns import Column
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSet, Grid, Ragged, items_of
from ope.tasks.candidates.policy import like, raw, raw_alias
from ope.tasks.sources.coerce import WHOLE_FLOAT


def spelled(actions: Sequence[Action]) -> list[str]:
    """As the readers spell ids."""
    names = (str(action).lower() if isinstance(action, bool) else str(action).strip() for action in actions)
    ids = [re.sub(WHOLE_FLOAT, r"\1", name) for name in names]
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        message = f"The action {twice[0]!r} is named twice: 7 and 7.0 are one id, and spaces around it do not count."
        raise InputError(Finding("actions", message, "Name each action once."))
    return ids


def action_column(actions: Actions | None) -> dict[str, Column]:
    return raw(actions) if isinstance(actions, str) else {}


def as_lists(column: pl.Series) -> pl.Series | None:
    """A column of lists, which a text file spells like [1, 2]; None if it holds anything else."""
    if column.dtype == pl.String and column.str.starts_with("[").all():
        items = column.str.extract_all(r""""[^"]*"|'[^']*'|[^\[\],\s"'][^\[\],]*""")
        return items.list.eval(pl.element().str.strip_chars("\"' "))
    return column.arr.to_list() if column.dtype == pl.Array else column if column.dtype == pl.List else None


def uniformly(actions: Actions, frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
    if isinstance(actions, int):
        return [pl.repeat(1 / actions, frame.height, eager=True)] * (1 + len(others))
    if isinstance(actions, tuple):
        names = spelled(actions)
        taken = frame[c.ACTION].cast(pl.String).is_in(names)
        return [taken / len(names), *(pl.repeat((a in names) / len(names), frame.height, eager=True) for a in others)]
    column = frame[raw_alias(actions)]
    if (lists := as_lists(column)) is None:
        count = column.cast(pl.Float64, strict=False)
        return [(1 / count).set(~((count >= 1) & (count % 1 == 0)), None)]
    if c.ACTION not in frame.columns:
        return [1 / lists.list.len().replace(0, None)]
    action_set = Ragged.listed(lists)
    return action_set.probabilities(1 / action_set.total(np.ones(len(action_set.row))), frame[c.ACTION], others)


def exploring(
    candidate: Candidate, greedy: list[pl.Series], frame: pl.DataFrame, others: Sequence[str]
) -> list[pl.Series]:
    """Epsilon-greedy, from whether each action is the chosen one."""
    if not candidate.epsilon or candidate.actions is None:
        return [chosen.cast(pl.Float64) for chosen in greedy]
    pairs = zip(greedy, uniformly(candidate.actions, frame, others), strict=False)
    return [chosen.cast(pl.Float64) * (1 - candidate.epsilon) + any_ * candidate.epsilon for chosen, any_ in pairs]


def of_choice(candidate: Candidate, choice: pl.Series, frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
    logged = frame[c.ACTION]
    if choice.dtype != logged.dtype or others:
        choice, logged = choice.cast(pl.String), logged.cast(pl.String)
    return exploring(candidate, [choice == logged, *(choice == action for action in others)], frame, others)


def of_truth(candidate: Candidate, frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
    """For `always = true` or `false`, which files spell in several ways."""
    spellings = ["true", "1"] if candidate.always else ["false", "0"]
    taken = frame[c.ACTION].cast(pl.String).str.to_lowercase().is_in(spellings)
    rest = (pl.repeat(action.lower() in spellings, frame.height, eager=True) for action in others)
    return exploring(candidate, [taken, *rest], frame, others)


@np.errstate(all="ignore")
def shares_of(candidate: Candidate, scores: Floats, action_set: ActionSet) -> Floats:
    """Each action's probability within its row: greedy with ties split, or softmax, and then epsilon.

    A score of minus infinity means that the action is not available. NaN spoils its row.
    """
    best, available, temperature = action_set.largest(scores), scores > -np.inf, candidate.temperature
    odds = (scores == best) & available if temperature is None else np.exp((scores - best) / temperature)
    shares: Floats = odds / action_set.total(odds)
    if candidate.epsilon:
        shares = shares * (1 - candidate.epsilon) + candidate.epsilon * available / action_set.total(available)
    return shares


def of_scores(
    candidate: Candidate, scores: pl.Series | pl.DataFrame, frame: pl.DataFrame, others: Sequence[str]
) -> list[pl.Series]:
    """`scores` has a column for each action, or is one column of lists. An empty score: not available."""
    absent = 0.0 if candidate.form == "probabilities" else -np.inf
    action_set: ActionSet
    if isinstance(scores, pl.DataFrame):
        action_set = Grid(pl.Series(spelled(scores.columns)))
        numbers = scores.cast(pl.Float64).fill_null(absent).to_numpy().T
    else:
        action_set, numbers = _align(candidate.actions, scores, frame, absent)
    if candidate.form != "probabilities":
        return action_set.probabilities(shares_of(candidate, numbers, action_set), frame[c.ACTION], others)
    totals = action_set.total(numbers)
    if (numbers < 0).any() or not np.allclose(totals, 1, rtol=0, atol=1e-3):
        message = (
            f"Each row's probabilities must be 0 or more and sum to 1; sums reach {totals[abs(totals - 1).argmax()]:g}."
        )
        raise InputError(Finding("sums_to_one", message, 'If they are scores, declare returns = "scores".'))
    return action_set.probabilities(numbers, frame[c.ACTION], others)


def _align(actions: Actions | None, column: pl.Series, frame: pl.DataFrame, absent: float) -> tuple[ActionSet, Floats]:
    """Lists of scores, each beside its action: named by `actions`, or else numbered from 0."""
    lists = as_lists(column)
    names = as_lists(frame[raw_alias(actions)]) if isinstance(actions, str) else None
    if lists is None or (isinstance(actions, str) and names is None):
        wrong = "The scores" if lists is None else f"Column {actions!r}"
        message = f"{wrong} must hold a list on each row, with one item for each action."
        raise InputError(Finding("scores", message, 'For a column per action, write scores = {A = "column", ...}.'))
    scores, lengths = items_of(lists), lists.list.len().fill_null(0)
    expected = (
        len(actions) if isinstance(actions, tuple) else actions if names is None else names.list.len().fill_null(0)
    )
    if expected is not None and (unequal := lengths != expected).any():
        first = unequal.arg_max() or 0
        offered = expected[first] if isinstance(expected, pl.Series) else expected
        message = f"Row {frame[c.ROW][first]} has {lengths[first]:,} scores for {offered:,} actions."
        raise InputError(Finding("scores", message, "Give one score for each of the row's actions, in their order."))
    action_set: ActionSet
    if names is not None:
        action_set = Ragged.listed(names)
    elif isinstance(actions, tuple):
        action_set = Grid(pl.Series(spelled(actions)))
    else:
        _require_numbered(frame, lengths)
        same = len(scores) and (lengths == lengths[0]).all()
        action_set = Grid(pl.int_range(lengths[0], eager=True)) if same else Ragged.numbered(lengths)
    numbers = scores.cast(pl.Float64, strict=False).fill_null(np.nan).to_numpy()
    return action_set, action_set.arranged(
        np.where(scores.is_null().to_numpy(), absent, numbers) if scores.has_nulls() else numbers
    )


def _require_numbered(frame: pl.DataFrame, lengths: pl.Series) -> None:
    """If the logs number their actions from 1, each score would go to the wrong one."""
    logged = frame[c.ACTION]
    number = like(logged, pl.Int64())
    outside = ((number < 0) | (number >= lengths)).fill_null(True) & logged.is_not_null() & (lengths > 0)
    if outside.any():
        first = outside.arg_max() or 0
        message = (
            f"Row {frame[c.ROW][first]} logs the action {logged[first]!r}, but its {lengths[first]:,} scores are "
            f"taken to be for the actions 0 to {lengths[first] - 1:,}."
        )
        raise InputError(Finding("scores", message, "Name the actions in the scores' order, as actions = [1, 2, ...]."))
