"""Fitted Q evaluation (Le, Voloshin and Yue, 2019), as dynamic programming on cells of similar states.

Random trees cut the states into cells once (Ernst, Geurts and Wehenkel, 2005). The logged moves between cells, pooled
over steps and weighted by their ratios, are then a Markov chain, as they are for `markov_state`. So a candidate costs
one pass, and its values cannot diverge. If only one of its probabilities is known, all actions are taken as one.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor

from ope._base import Flags, Floats, Ints
from ope.aggregates.transitions import sums_by
from ope.config.models import Model
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.rules import LARGEST_NUMBER
from ope.estimators.chain import Chain
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.policy import Scored
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import Codes, Encoder, PricedActions, RowArrays, alone, rewards_of
from ope.tasks.models.quality import reward_errors
from ope.weights.importance import ratio

SAMPLE = 500_000
MOST_ACTIONS = 15  # the rest are taken as one
_TREES, _TREE_ROWS = 4, 40_000
_ROWS_PER_CELL, _MOST_CELLS = 50, 1000  # of one tree
_MEMORIES = (2, 4, 8, 16, 32)  # steps
_MARKS = 32  # numbers of steps left at which values are kept
_MOST_VALUES = 1_000_000  # in one table
_FAINT = 1e-6  # the weight of rows that count only where a cell has no better ones


@dataclass(frozen=True)
class _Steps(RowArrays):
    """Whole episodes in order, as one candidate sees them."""

    step: Ints
    goes_on: Flags  # whether the next row is the same episode's
    reward: Floats
    count: Floats  # how many steps each stands for
    ratio: Floats
    action: Ints
    shares: NDArray[Any]  # [row, action]


@dataclass(frozen=True)
class _Cells:
    forest: Any
    numbers: Ints  # [tree, node]: each leaf's number among those of all the trees
    count: int
    merges_states: bool  # whether a cell may hold states with different features

    @classmethod
    def of(cls, codes: Codes, step: Ints, reward: Floats, actions: int) -> Self:
        """States share a cell if they earn alike, now and later, and lead to similar states."""
        starts = np.flatnonzero(step == 0)
        if not codes.size or len(starts) < 2:
            return cls(None, np.zeros((1, 1), np.intp), 1, merges_states=False)
        ends, earned = np.append(starts[1:], len(step)), np.append(0, reward.cumsum())
        to_go = np.repeat(earned[ends], ends - starts) - earned[:-1]
        to_go -= (np.bincount(step, to_go) / np.bincount(step))[step]
        rows = np.random.default_rng(0).permutation(len(step))[:_TREE_ROWS]
        following = codes.take(rows + 1, axis=0, mode="wrap")
        outcomes = np.c_[reward[rows], to_go[rows], step.take(rows + 1, mode="wrap") == 0, following]
        outcomes /= np.where(spread := outcomes.std(axis=0), spread, 1)
        outcomes[:, 3:] /= 2 * np.sqrt(codes.shape[1])
        room = _MOST_VALUES // (_TREES * _MARKS * actions)
        leaves = min(max(len(step) // _ROWS_PER_CELL, 8), _MOST_CELLS, room)
        with alone():
            forest = ExtraTreesRegressor(_TREES, max_leaf_nodes=leaves, random_state=0).fit(codes[rows], outcomes)
        is_leaf = np.zeros((_TREES, 2 * leaves), bool)
        for flags, tree in zip(is_leaf, forest, strict=True):
            flags[: tree.tree_.node_count] = tree.tree_.children_left < 0
        numbers, count = is_leaf.cumsum().reshape(is_leaf.shape) - 1, int(is_leaf.sum())
        return cls(forest, numbers, count, merges_states=count == _TREES * leaves)

    def __call__(self, codes: Codes) -> Ints:
        """[row, tree]"""
        if self.forest is None:
            return np.zeros((len(codes), 1), np.intp)
        states = codes.astype(np.float32)
        return np.stack(
            [at[tree.apply(states, check_input=False)] for at, tree in zip(self.numbers, self.forest, strict=True)], 1
        )


@dataclass(frozen=True)
class _Table:
    marks: Ints  # numbers of steps left, from 1 to the horizon
    q: Floats  # [mark, cell, action]

    def at(self, step: Ints, cells: Ints) -> Floats:
        """[row, action]: the mean over the trees, on a straight line between the two nearest marks."""
        place = np.interp(self.marks[-1] - step, self.marks, np.arange(len(self.marks)))
        below, beyond = place.astype(np.intp)[:, None], place[:, None] % 1
        above = np.minimum(below + 1, len(self.marks) - 1)
        return np.asarray((1 - beyond) * self.q[below, cells].mean(axis=1) + beyond * self.q[above, cells].mean(axis=1))


def _recent_weights(steps: _Steps, cells: _Cells) -> Floats:
    """[row]: the product of the ratios of the last few steps, for as many as leave each cell one effective row.

    Within a cell, production's states are not the candidate's, which would draw the values towards production's. Rows
    that the candidate would have reached in the same way stand for its own states better.
    """
    weights, rows = np.ones(len(steps.step)), np.arange(len(steps.step))
    before = np.append(0, np.log(steps.ratio + _FAINT).cumsum())
    for memory in _MEMORIES if cells.merges_states else ():
        longer = np.exp(before[:-1] - before[rows - np.minimum(steps.step, memory)])
        whole = longer * steps.ratio
        if not whole.sum() ** 2 > cells.count / _TREES * (whole @ whole):
            break
        weights = longer + _FAINT
    return weights


def _solved(steps: _Steps, places: Ints, cells: _Cells, discount: float, horizon: int) -> _Table:
    """`places` has each row's cell in each tree. The trees' chains are solved side by side, as one."""
    trees, actions = places.shape[1], steps.shares.shape[1]
    pairs, size = places * actions + steps.action[:, None], cells.count * actions  # of a cell and an action

    def by_pair(terms: Floats) -> Floats:
        return sums_by(pairs.ravel(), terms.repeat(trees), size).reshape(-1, actions)

    reach = steps.count * _recent_weights(steps, cells)
    weight = reach * (steps.ratio + _FAINT)
    seen = by_pair(weight)
    rewards = np.nan_to_num(by_pair(weight * steps.reward) / seen)

    # A step that the horizon cut off says nothing of where it led.
    leaving, moving = by_pair(weight * (steps.step < horizon - 1)).ravel(), np.flatnonzero(steps.goes_on)
    ends = pairs[moving].ravel(), places[moving + 1].ravel()
    onward = csr_array((weight[moving].repeat(trees), ends), (size, cells.count)).tocoo()
    onward.data = np.nan_to_num(onward.data / leaving[onward.row], posinf=0)

    wanted = [np.bincount(places.ravel(), (reach * share).repeat(trees), cells.count) for share in steps.shares.T]
    policy = np.column_stack(wanted) * (seen > 0) + _FAINT * seen
    policy = np.nan_to_num(policy / policy.sum(axis=1, keepdims=True))
    chances = onward.data * policy.ravel()[onward.row]
    chain = Chain.of(onward.row // actions, onward.col, chances, cells.count, discount, horizon)

    marks = np.unique(np.geomspace(1, horizon, _MARKS).round()) if horizon > _MARKS else np.arange(1, horizon + 1)
    tables, later, kept = [], np.zeros(cells.count), set(marks.tolist())
    for left, values in enumerate(chain.values((policy * rewards).sum(axis=1)), 1):
        if left in kept:  # An action that a cell has never seen is given the cell's value.
            q = rewards + discount * (onward @ later).reshape(-1, actions)
            tables.append(np.where(seen > 0, q, values[:, None]))
        later = values
    return _Table(marks.astype(np.intp), np.array(tables))


class FittedQ:
    def __init__(self, study: Study, settings: Model, sample: pl.DataFrame, candidates: Candidates) -> None:
        self.study, self.candidates, self.encoder = study, candidates, Encoder.of(sample, settings.features)
        self.actions = PricedActions.of(study.logs, sample, MOST_ACTIONS)
        (reward, sample_weight), step = rewards_of(sample, study.deciding), _step_of(sample)
        episode, fold = sample[sequences.NUMBER].to_numpy(), fold_of(sample, settings.folds)
        longest = min(study.logs.horizon or sequences.MAX_HORIZON, sequences.MAX_HORIZON)
        sound = np.bincount(episode, (sample_weight == 0) | (step >= longest))[episode] == 0
        horizon = longest if study.logs.horizon else int(step[sound].max(initial=0)) + 1
        training, codes = [sound & (fold != held_out) for held_out in range(settings.folds)], self.encoder(sample)
        self.cells = [_Cells.of(codes[rows], step[rows], reward[rows], len(self.actions) + 1) for rows in training]
        places = [cells(codes[rows]).astype(np.int16) for cells, rows in zip(self.cells, training, strict=True)]

        def solve(steps: _Steps, horizon: int) -> list[_Table]:
            return [
                _solved(steps[rows], at.astype(np.intp), cells, study.logs.discount, horizon)
                for rows, at, cells in zip(training, places, self.cells, strict=True)
            ]

        logged = self._as_logged(sample)
        self.means = np.array(
            [reward[rows] @ sample_weight[rows] / max(sample_weight[rows].sum(), 1) for rows in training]
        )
        # The quality must not depend on any candidate, so it is that of one step's reward.
        self.rewards = solve(replace(logged, goes_on=np.zeros(len(step), bool)), horizon=1)
        seen_by = ((name, self._as_seen_by(name, sample, logged)) for name in candidates.policies)
        self.tables = {name: solve(steps, horizon) for name, steps in seen_by if steps}

    def _as_logged(self, frame: pl.DataFrame) -> _Steps:
        (reward, sample_weight), step = rewards_of(frame, self.study.deciding), _step_of(frame)
        action = self.actions.logged(frame)
        no_shares = np.zeros((frame.height, len(self.actions) + 1), bool)
        return _Steps(step, np.roll(step, -1) > 0, reward, sample_weight, np.ones(frame.height), action, no_shares)

    def _as_seen_by(self, name: str, frame: pl.DataFrame, logged: _Steps) -> _Steps | None:
        shares, priced = np.zeros((frame.height, len(self.actions) + 1)), []

        def note(_: str, rows: Ints, candidate: Distribution) -> None:
            table = self.actions.shares(candidate)
            priced.append(table is not None)
            shares[rows] = 0 if table is None else table

        frame = self.candidates.score(frame, [name], note).frame
        if not {c.target(name), c.PROPENSITY} <= {*frame.columns} or name in self.candidates.broken:
            return None
        weight = ratio(Batch(frame, np.zeros(0, np.intp)), self.study, name)
        steps = replace(logged, ratio=np.where((weight >= 0) & (weight <= LARGEST_NUMBER), weight, 0))
        if priced and all(priced):
            return replace(steps, shares=shares)
        return replace(steps, action=np.zeros(frame.height, np.intp), shares=np.ones((frame.height, 1)))

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes, every = fold_of(frame, len(self.cells)), self.encoder(frame), np.arange(frame.height)
        logged, cells = self._as_logged(frame), np.zeros((frame.height, _TREES), np.intp)
        for index in np.unique(fold):
            cells[fold == index] = self.cells[index](codes[fold == index])

        def predict(tables: list[_Table], rows: Ints) -> Floats:
            predicted = np.empty((len(rows), tables[0].q.shape[2]))
            for index, table in enumerate(tables):
                own = rows[in_fold := fold[rows] == index]
                predicted[in_fold] = table.at(logged.step[own], cells[own])
            return predicted

        values = {name: (np.zeros(frame.height), np.zeros(frame.height)) for name in self.tables}
        by_action = {name for name, tables in self.tables.items() if tables[0].q.shape[2] > 1}
        for name in values.keys() - by_action:
            values[name][0][:] = values[name][1][:] = predict(self.tables[name], every)[:, 0]

        def price(name: str, rows: Ints, candidate: Distribution) -> None:
            if name in by_action and (shares := self.actions.shares(candidate)) is not None:
                predicted, (q_logged, v_target) = predict(self.tables[name], rows), values[name]
                q_logged[rows] = predicted[np.arange(len(rows)), logged.action[rows]]
                v_target[rows] = (predicted * shares).sum(axis=1)

        scored = self.candidates.score(frame, price=price)
        guess = predict(self.rewards, every)[every, logged.action]
        errors = reward_errors(logged.reward, logged.count, guess, self.means[fold])
        return replace(scored, values=values, fits=scored.fits | errors)


def _step_of(frame: pl.DataFrame) -> Ints:
    """Counted from 0 in each episode."""
    rows = np.arange(frame.height)
    return rows - np.maximum.accumulate(rows * frame[sequences.FIRST].to_numpy())
