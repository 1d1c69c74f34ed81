"""Fitted Q evaluation (Le, Voloshin and Yue, 2019), backwards from the last step.

Random trees cut the states into cells once (Ernst, Geurts and Wehenkel, 2005). Each step's regression is then a mean
for each cell and action, so a candidate costs one pass and the values cannot diverge. Rows are weighted by their own
step's ratio alone: that evaluates a candidate of which only one probability is known, with all actions taken as one.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from ope._base import Flags, Floats, Ints
from ope.config.models import Model
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.rules import LARGEST_NUMBER
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.scored import Scored
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import Codes, Encoder, PricedActions, RowArrays, alone, rewards_of
from ope.tasks.models.quality import reward_errors
from ope.weights.importance import ratio

SAMPLE = 500_000
MOST_ACTIONS = 15  # the rest are taken as one
_TREES, _TREE_ROWS = 8, 20_000
_EPISODES_PER_CELL = 20
_MOST_VALUES = 1_000_000  # in one table
_FAINT = 1e-6  # the weight of a wider mean, which counts only where a cell has no rows of its own


@dataclass(frozen=True)
class _Steps(RowArrays):
    """Whole episodes in order, as one candidate sees them."""

    step: Ints
    goes_on: Flags  # whether the next row is the same episode's
    reward: Floats
    weight: Floats
    action: Ints
    shares: NDArray[Any]  # [row, action]


@dataclass(frozen=True)
class _Cells:
    forest: Any
    numbers: Ints  # [tree, node]: each leaf's number among those of all the trees
    count: int

    @classmethod
    def of(cls, codes: Codes, step: Ints, reward: Floats, actions: int) -> Self:
        """States share a cell if they earn alike, now and later, and lead to similar states."""
        starts = np.flatnonzero(step == 0)
        if not codes.size or len(starts) < 2:
            return cls(None, np.zeros((1, 1), np.intp), 1)
        ends, earned = np.append(starts[1:], len(step)), np.append(0, reward.cumsum())
        to_go = np.repeat(earned[ends], ends - starts) - earned[:-1]
        to_go -= (np.bincount(step, to_go) / np.bincount(step))[step]
        rows = np.random.default_rng(0).permutation(len(step))[:_TREE_ROWS]
        following = codes.take(rows + 1, axis=0, mode="wrap")
        outcomes = np.c_[reward[rows], to_go[rows], step.take(rows + 1, mode="wrap") == 0, following]
        outcomes /= np.where(spread := outcomes.std(axis=0), spread, 1)
        outcomes[:, 3:] /= np.sqrt(codes.shape[1])
        room = _MOST_VALUES // (_TREES * (step.max() + 1) * actions)
        leaves = max(min(max(len(starts) // _EPISODES_PER_CELL, 8), 256, room), 2)
        with alone():
            forest = ExtraTreesRegressor(_TREES, max_leaf_nodes=int(leaves), random_state=0).fit(codes[rows], outcomes)
        is_leaf = np.zeros((_TREES, 2 * leaves), bool)
        for flags, tree in zip(is_leaf, forest, strict=True):
            flags[: tree.tree_.node_count] = tree.tree_.children_left < 0
        return cls(forest, is_leaf.cumsum().reshape(is_leaf.shape) - 1, int(is_leaf.sum()))

    def __call__(self, codes: Codes) -> Ints:
        """[row, tree]"""
        if self.forest is None:
            return np.zeros((len(codes), 1), np.intp)
        states = codes.astype(np.float32)
        return np.stack(
            [at[tree.apply(states, check_input=False)] for at, tree in zip(self.numbers, self.forest, strict=True)], 1
        )


def _backwards(steps: _Steps, cells: Ints, count: int, discount: float) -> Floats:
    """Q as [step, cell, action], with zeros for a step past the last."""
    by_step = np.split(steps.step.argsort(kind="stable"), np.bincount(steps.step).cumsum()[:-1]) if len(cells) else []
    actions, value = steps.shares.shape[1], np.zeros(len(cells))
    table = np.zeros((len(by_step) + 1, count, actions))
    for step, rows in reversed(list(enumerate(by_step))):
        weight = steps.weight[rows] + _FAINT
        target = steps.reward[rows] + discount * steps.goes_on[rows] * value.take(rows + 1, mode="wrap")
        at = (cells[rows] * actions + steps.action[rows, None]).ravel()
        counts, total = (
            np.bincount(at, term.repeat(cells.shape[1]), count * actions).reshape(count, actions)
            for term in (weight, weight * target)
        )
        of_cell = (total.sum(axis=1) + _FAINT * total.sum() / counts.sum()) / (counts.sum(axis=1) + _FAINT)
        table[step] = (total + _FAINT * of_cell[:, None]) / (counts + _FAINT)
        value[rows] = (table[step, cells[rows]].mean(axis=1) * steps.shares[rows]).sum(axis=1)
    return table


class FittedQ:
    def __init__(self, study: Study, settings: Model, sample: pl.DataFrame, candidates: Candidates) -> None:
        self.study, self.candidates, self.encoder = study, candidates, Encoder.of(sample, settings.features)
        self.actions = PricedActions.of(study.logs, sample, MOST_ACTIONS)
        (reward, sample_weight), step = rewards_of(sample, study.deciding), _step_of(sample)
        episode, fold = sample[sequences.NUMBER].to_numpy(), fold_of(sample, settings.folds)
        sound = np.bincount(episode, (sample_weight == 0) | (step > sequences.MAX_HORIZON))[episode] == 0
        training, codes = [sound & (fold != held_out) for held_out in range(settings.folds)], self.encoder(sample)
        self.cells = [_Cells.of(codes[rows], step[rows], reward[rows], len(self.actions) + 1) for rows in training]
        places = [cells(codes[rows]).astype(np.int16) for cells, rows in zip(self.cells, training, strict=True)]

        def solve(steps: _Steps, discount: float) -> list[Floats]:
            folds = zip(training, places, self.cells, strict=True)
            return [_backwards(steps[rows], at.astype(np.intp), cells.count, discount) for rows, at, cells in folds]

        logged = self._as_logged(sample)
        self.means = np.array(
            [reward[rows] @ sample_weight[rows] / max(sample_weight[rows].sum(), 1) for rows in training]
        )
        self.rewards = solve(logged, discount=0)  # The quality must not depend on any candidate.
        seen_by = ((name, self._as_seen_by(name, sample, logged)) for name in candidates.policies)
        self.tables = {name: solve(steps, study.logs.discount) for name, steps in seen_by if steps}

    def _as_logged(self, frame: pl.DataFrame) -> _Steps:
        (reward, sample_weight), step = rewards_of(frame, self.study.deciding), _step_of(frame)
        action = self.actions.logged(frame)
        no_shares = np.zeros((frame.height, len(self.actions) + 1), bool)
        return _Steps(step, np.roll(step, -1) > 0, reward, sample_weight, action, no_shares)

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
        steps = replace(logged, weight=np.where((weight >= 0) & (weight <= LARGEST_NUMBER), weight, 0) * logged.weight)
        if priced and all(priced):
            return replace(steps, shares=shares)
        return replace(steps, action=np.zeros(frame.height, np.intp), shares=np.ones((frame.height, 1)))

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes, every = fold_of(frame, len(self.cells)), self.encoder(frame), np.arange(frame.height)
        logged, cells = self._as_logged(frame), np.zeros((frame.height, _TREES), np.intp)
        for index in np.unique(fold):
            cells[fold == index] = self.cells[index](codes[fold == index])

        def predict(tables: list[Floats], rows: Ints) -> Floats:
            predicted = np.empty((len(rows), tables[0].shape[2]))
            for index, table in enumerate(tables):
                own = rows[in_fold := fold[rows] == index]
                predicted[in_fold] = table[logged.step[own, None].clip(max=len(table) - 1), cells[own]].mean(axis=1)
            return predicted

        values = {name: (np.zeros(frame.height), np.zeros(frame.height)) for name in self.tables}
        by_action = {name for name, tables in self.tables.items() if tables[0].shape[2] > 1}
        for name in values.keys() - by_action:
            values[name][0][:] = values[name][1][:] = predict(self.tables[name], every)[:, 0]

        def price(name: str, rows: Ints, candidate: Distribution) -> None:
            if name in by_action and (shares := self.actions.shares(candidate)) is not None:
                predicted, (q_logged, v_target) = predict(self.tables[name], rows), values[name]
                q_logged[rows] = predicted[np.arange(len(rows)), logged.action[rows]]
                v_target[rows] = (predicted * shares).sum(axis=1)

        scored = self.candidates.score(frame, price=price)
        guess = predict(self.rewards, every)[every, logged.action]
        errors = reward_errors(logged.reward, logged.weight, guess, self.means[fold])
        return replace(scored, values=values, fits=scored.fits | errors)


def _step_of(frame: pl.DataFrame) -> Ints:
    """Counted from 0 in each episode."""
    rows = np.arange(frame.height)
    return rows - np.maximum.accumulate(rows * frame[sequences.FIRST].to_numpy())
