"""Candidates that choose one action, or any action evenly."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.candidates import Actions, Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.tasks.candidates.action_sets import ActionSets, spelled
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.policy import Policy, raw_alias
from ope.tasks.candidates.scores import action_column, offered_in


def choice_policy(_: Study, candidate: Candidate) -> Policy:
    alias = c.key(column := str(candidate.choice))
    needs = action_column(candidate.actions) | {alias: Column(column, Kind.KEY)}
    return Policy(needs, lambda frame: of_choice(frame[alias], candidate.actions, frame))


def always_policy(_: Study, candidate: Candidate) -> Policy:
    action, actions = spelled([str(candidate.always)]), candidate.actions

    def scores(frame: pl.DataFrame) -> Scores:
        return of_choice(action.new_from_index(0, frame.height), actions, frame)

    if actions is None or isinstance(actions, tuple):
        return _constant(scores, float(candidate.epsilon))
    return Policy(action_column(actions), scores)


def uniform_policy(study: Study, candidate: Candidate) -> Policy:
    actions = candidate.uniform or 1

    def scores(frame: pl.DataFrame) -> Scores:
        offered = _offered(actions, frame)
        if isinstance(offered, ActionSets):
            return Scores(offered, np.zeros(len(offered.codes)))
        return Scores(ActionSets.numbered(np.zeros(frame.height, np.intp)), np.zeros(0), count=offered)

    def one_in_so_many(frame: pl.DataFrame) -> pl.Series:
        offered = _offered(actions, frame)
        count = pl.Series(np.diff(offered.starts) if isinstance(offered, ActionSets) else offered)
        return (1 / count).set(~((count >= 1) & (count % 1 == 0)), None)

    if isinstance(actions, tuple):
        return _constant(scores, 0)
    if isinstance(actions, int):
        unnamed = pl.DataFrame(schema={"action": pl.String, "share": pl.Float64})
        return Policy({}, scores, lambda frame: pl.repeat(1 / actions, frame.height, eager=True), unnamed)
    return Policy(action_column(actions), scores, None if study.logs.action else one_in_so_many)


def of_choice(choice: pl.Series, actions: Actions | None, frame: pl.DataFrame) -> Scores:
    """The choice scores 1, and the other actions, if they are named, 0."""
    chosen, values = ActionSets.single(choice), np.where(choice.is_null().to_numpy(), np.nan, 1.0)
    offered = None if actions is None else _offered(actions, frame)
    if not isinstance(offered, ActionSets):
        return Scores(chosen, values, count=offered)
    sets, explored, values = offered.aligned(np.ones(len(offered.codes)), chosen, values)
    return Scores(sets, values, explored=explored)


def _offered(actions: Actions, frame: pl.DataFrame) -> ActionSets | Floats:
    """Each row's actions, or else their number."""
    if isinstance(actions, int):
        return np.full(frame.height, float(actions))
    if isinstance(actions, tuple):
        return ActionSets.repeated(spelled(actions), frame.height)
    sets = offered_in(frame, actions)
    return frame[raw_alias(actions)].cast(pl.Float64, strict=False).to_numpy() if sets is None else sets


def _constant(scores: Callable[[pl.DataFrame], Scores], epsilon: float) -> Policy:
    """A policy that is the same on every row is worked out for one."""
    one_row = scores(pl.DataFrame({c.ROW: [1]})).distribution(epsilon=epsilon)
    names, shares = one_row.sets.names, one_row.action_totals()

    def logged(frame: pl.DataFrame) -> pl.Series:
        return pl.Series(np.append(shares, 0)[ActionSets.single(frame[c.ACTION]).codes_among(names)])

    return Policy({}, scores, logged, pl.DataFrame({"action": names, "share": shares}))
