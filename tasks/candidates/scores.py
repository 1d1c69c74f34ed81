"""Candidates that give a score, or a probability, for each action."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats
from ope.config.candidates import Action, Actions, Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, as_action, items_of, lengths_of, spelled, starts_of
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.policy import Policy, like, raw, raw_alias
from ope.tasks.candidates.table_rules import sum_slack
from ope.tasks.sources.coerce import lists_from_text

_offers: dict[tuple[int, str], ActionSets | None] = {}


def scores_policy(_: Study, candidate: Candidate) -> Policy:
    given: str | Mapping[Action, str | float] = candidate.scores or candidate.probabilities or {}
    if isinstance(lists := given, str):
        needs = action_column(candidate.actions) | raw(lists)
        return Policy(needs, lambda frame: of_scores(candidate, frame[raw_alias(lists)], frame))
    named = dict(zip(spelled(lists), lists.values(), strict=True))
    needs = {f"@score:{each}": Column(each, Kind.NUMBER) for each in named.values() if isinstance(each, str)}

    def scores(frame: pl.DataFrame) -> Scores:
        columns = {
            action: frame[f"@score:{each}"] if isinstance(each, str) else np.full(frame.height, float(each))
            for action, each in named.items()
        }
        return of_scores(candidate, pl.DataFrame(columns), frame)

    return Policy(needs, scores)


def action_column(actions: Actions | None) -> dict[str, Column]:
    return raw(actions) if isinstance(actions, str) else {}


def as_lists(column: pl.Series) -> pl.Series | None:
    """A column of lists of single values, which a text file spells like [1, 2]; None if it holds anything else."""
    column = lists_from_text(column)
    if column.dtype == pl.Null:
        return column.cast(pl.List(pl.Float64))
    if not isinstance(column.dtype, pl.List | pl.Array) or column.dtype.inner.is_nested():
        return None
    return column.arr.to_list() if column.dtype == pl.Array else column


def offered_in(frame: pl.DataFrame, column: str) -> ActionSets | None:
    """Each row's actions, if the column holds lists. Policies often share it, so it is read once for each frame."""
    if (key := (id(frame), column)) not in _offers:
        lists = as_lists(frame[raw_alias(column)])
        _offers[key] = None if lists is None else ActionSets.listed(lists)
        weakref.finalize(frame, _offers.pop, key)
    return _offers[key]


def of_scores(candidate: Candidate, given: pl.Series | pl.DataFrame, frame: pl.DataFrame) -> Scores:
    """`given` has a column for each action, or is one column of lists. An empty score: not available."""
    are_probabilities = candidate.form == "probabilities"
    absent = 0.0 if are_probabilities else -np.inf
    if isinstance(given, pl.DataFrame):
        sets = ActionSets.repeated(spelled(given.columns), given.height)
        values = given.cast(pl.Float64).fill_null(absent).to_numpy(order="c").ravel()
    else:
        sets, values = _aligned(candidate.actions, given, frame, absent)
    return Scores(sets, _summing_to_one(sets, values, frame) if are_probabilities else values, are_probabilities)


def _summing_to_one(sets: ActionSets, probabilities: Floats, frame: pl.DataFrame) -> Floats:
    """What rounding took from a row's sum is restored. A row without any probability is left to the row rules."""
    totals = sets.totals(probabilities)
    wrong = (abs(totals - 1) > sum_slack(np.diff(sets.starts), digits=3)) & (totals != 0)
    if probabilities.min(initial=0) < 0:
        wrong |= sets.totals(probabilities.clip(max=0)) < 0
    if wrong.any():
        first = int(wrong.argmax())
        message = (
            "Each row's probabilities must be 0 or more and sum to 1; those of row "
            f"{frame[c.ROW][first]} sum to {totals[first]:g}."
        )
        remedy = 'Give every action one. Name scores as scores, or for code declare returns = "scores".'
        raise InputError(Finding("sums_to_one", message, remedy))
    return np.asarray(probabilities / sets.spread(np.where(totals == 0, 1, totals)))


def _aligned(
    actions: Actions | None, column: pl.Series, frame: pl.DataFrame, absent: float
) -> tuple[ActionSets, Floats]:
    """Lists of scores, each beside its action: named by `actions`, or else numbered from 0."""
    lists = as_lists(column)
    sets = offered_in(frame, actions) if isinstance(actions, str) else None
    if lists is None or (isinstance(actions, str) and sets is None):
        wrong = "The scores" if lists is None else f"Column {actions!r}"
        message = f"{wrong} must hold a list on each row, with one plain value for each action."
        raise InputError(Finding("scores", message, 'For a column per action, write scores = {A = "column", ...}.'))
    if isinstance(actions, str) and (offers := frame[raw_alias(actions)]).has_nulls():
        lists = pl.select(pl.when(offers.is_not_null()).then(lists)).to_series()  # The row rules report such rows.
    lengths = lengths_of(lists)
    if sets is not None:
        _require_lengths(frame, lists, lengths, np.diff(sets.starts))
        if lists.has_nulls():  # A row without scores has no actions either.
            sets = ActionSets(starts_of(lengths), sets.codes[sets.spread(lengths > 0)], sets.names)
    elif isinstance(actions, tuple):
        _require_lengths(frame, lists, lengths, np.full(len(lists), len(actions)))
        sets = ActionSets.numbered(lengths, spelled(actions))
    else:
        if isinstance(actions, int):
            _require_lengths(frame, lists, lengths, np.full(len(lists), actions))
        if c.ACTION in frame.columns:
            _require_numbered(frame, lengths)
        sets = ActionSets.numbered(lengths)
    scores = items_of(lists)
    numbers = scores.cast(pl.Float64, strict=False)
    if numbers.null_count() > scores.null_count():  # Text that is no number spoils its row.
        numbers = numbers.set(numbers.is_null() & scores.is_not_null(), np.nan)
    return sets, (numbers.fill_null(absent) if numbers.has_nulls() else numbers).to_numpy()


def _require_lengths(frame: pl.DataFrame, lists: pl.Series, lengths: NDArray[Any], offered: NDArray[Any]) -> None:
    """A row without a list has no probability, which the row rules report."""
    unequal = lengths != offered
    if unequal.any() and (unequal := unequal & lists.is_not_null().to_numpy()).any():
        first = int(unequal.argmax())
        message = f"Row {frame[c.ROW][first]} has {lengths[first]:,} scores for {offered[first]:,} actions."
        raise InputError(Finding("scores", message, "Give one score for each of the row's actions, in their order."))


def _require_numbered(frame: pl.DataFrame, lengths: NDArray[Any]) -> None:
    """If the logs number their actions from 1, each score would go to the wrong one."""
    logged = frame[c.ACTION]
    number = like(as_action(logged), pl.Int64()).to_numpy()
    outside = ~((number >= 0) & (number < lengths)) & (lengths > 0)
    if outside.any() and (outside := outside & logged.is_not_null().to_numpy()).any():
        first = int(outside.argmax())
        message = (
            f"Row {frame[c.ROW][first]} logs the action {logged[first]!r}, but its {lengths[first]:,} scores are "
            f"taken to be for the actions 0 to {lengths[first] - 1:,}."
        )
        raise InputError(Finding("scores", message, "Name the actions in the scores' order, as actions = [1, 2, ...]."))
