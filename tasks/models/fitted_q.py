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

from ope._base import Floats, Ints
from ope.config.models import Model
from ope.config.study import Study
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.rules import LARGEST_NUMBER
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import Codes, Encoder, alone, commonest, index_in, rewards_of
from ope.tasks.models.quality import reward_errors
from ope.tasks.models.scored import Scored, shares_over
from ope.weights.importance import ratio

SAMPLE = 500_000
MOST_ACTIONS = 15  # the rest are taken as one
_TREES, _TREE_ROWS = 8, 20_000
_EPISODES_PER_CELL = 20
_MOST_VALUES = 1_000_000  # in one table
_FAINT = 1e-6  # the weight of a wider mean, which counts only where a cell has no rows of its own


@dataclass(frozen=True)
class _Steps:
    """Whole episodes in order, as one candidate sees them."""

    step: Ints
    goes_on: NDArray[np.bool_]  # whether the next row is the same episode's
    reward: Floats
    weight: Floats
    action: Ints
    shares: NDArray[Any]  # [row, action]

    def __getitem__(self, rows: Any) -> "_Steps":
        return _Steps(*(column[rows] for column in vars(self).values()))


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
        mass, total = (
            np.bincount(at, term.repeat(cells.shape[1]), count * actions).reshape(count, actions)
            for term in (weight, weight * target)
        )
        of_cell = (total.sum(axis=1) + _FAINT * total.sum() / mass.sum()) / (mass.sum(axis=1) + _FAINT)
        table[step] = (total + _FAINT * of_cell[:, None]) / (mass + _FAINT)
        value[rows] = (table[step, cells[rows]].mean(axis=1) * steps.shares[rows]).sum(axis=1)
    return table


class FittedQ:
    def __init__(self, study: Study, settings: Model, sample: pl.DataFrame, evaluated: Candidates) -> None:
        self.study, self.evaluated, self.encoder = study, evaluated, Encoder.of(sample, settings.features)
        named = study.logs.action and not study.logs.kernel
        self.actions = commonest(sample[c.ACTION], MOST_ACTIONS) if named else []
        self.distinct = sample[c.ACTION].n_unique() if named else 0
        (reward, mass), step = rewards_of(sample, study.deciding), _step_of(sample)
        episode, fold = sample[sequences.NUMBER].to_numpy(), fold_of(sample, settings.folds)
        sound = np.bincount(episode, (mass == 0) | (step > sequences.MAX_HORIZON))[episode] == 0
        training, codes = [sound & (fold != held_out) for held_out in range(settings.folds)], self.encoder(sample)
        self.cells = [_Cells.of(codes[rows], step[rows], reward[rows], len(self.actions) + 1) for rows in training]
        found = [cells(codes[rows]).astype(np.int16) for cells, rows in zip(self.cells, training, strict=True)]

        def solve(steps: _Steps, discount: float) -> list[Floats]:
            folds = zip(training, found, self.cells, strict=True)
            return [_backwards(steps[rows], at.astype(np.intp), cells.count, discount) for rows, at, cells in folds]

        logged = self._as_logged(sample)
        self.means = np.array([reward[rows] @ mass[rows] / max(mass[rows].sum(), 1) for rows in training])
        self.rewards = solve(logged, discount=0)  # for the quality, which must not depend on any candidate
        seen_by = ((name, self._as_seen_by(name, sample, logged)[1]) for name in evaluated.policies)
        self.tables = {name: solve(steps, study.logs.discount) for name, steps in seen_by if steps}

    def _as_logged(self, frame: pl.DataFrame) -> _Steps:
        (reward, mass), step = rewards_of(frame, self.study.deciding), _step_of(frame)
        action = index_in(frame[c.ACTION], self.actions) if self.actions else np.zeros(frame.height, np.intp)
        no_shares = np.zeros((frame.height, len(self.actions) + 1), bool)
        return _Steps(step, np.roll(step, -1) > 0, reward, mass, action, no_shares)

    def _as_seen_by(self, name: str, frame: pl.DataFrame, logged: _Steps) -> tuple[pl.DataFrame, _Steps | None]:
        frame, shares = shares_over(self.evaluated, name, frame, self.actions, self.distinct)
        if c.target(name) not in frame.columns or name in self.evaluated.broken:
            return frame, None
        weight = ratio(Batch(frame, np.zeros(0, np.intp)), self.study, name)
        steps = replace(logged, weight=np.where((weight >= 0) & (weight <= LARGEST_NUMBER), weight, 0) * logged.weight)
        if shares is None:
            return frame, replace(steps, action=np.zeros(frame.height, np.intp), shares=np.ones((frame.height, 1)))
        return frame, replace(steps, shares=shares)

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes, rows = fold_of(frame, len(self.cells)), self.encoder(frame), np.arange(frame.height)
        cells = {index: self.cells[index](codes[fold == index]) for index in np.unique(fold)}
        logged, values = self._as_logged(frame), {}

        def predict(tables: list[Floats]) -> Floats:
            predicted = np.empty((frame.height, tables[0].shape[2]))
            for index, at in cells.items():
                step = logged.step[fold == index, None].clip(max=len(tables[index]) - 1)
                predicted[fold == index] = tables[index][step, at].mean(axis=1)
            return predicted

        for name in self.evaluated.policies:
            frame, steps = self._as_seen_by(name, frame, logged)
            if steps and name in self.tables:
                predicted = predict(self.tables[name])
                values[name] = predicted[rows, steps.action], (predicted * steps.shares).sum(axis=1)
        guess = predict(self.rewards)[rows, logged.action]
        return Scored(frame, values, reward_errors(logged.reward, logged.weight, guess, self.means[fold]))


def _step_of(frame: pl.DataFrame) -> Ints:
    """Counted from 0 in each episode."""
    rows = np.arange(frame.height)
    return rows - np.maximum.accumulate(rows * frame[sequences.FIRST].to_numpy())
