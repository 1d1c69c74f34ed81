"""The reward model of a bandit: boosted trees for the context, and a ridge regression for what each action adds.

That split prices every action for the cost of one prediction, and leaves a model that ignores the action for
candidates of which only one probability is known.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from ope._base import Floats, Ints
from ope.config.logs import Logs
from ope.config.models import Model
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.policy import Scored
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import BOOSTING, Codes, Encoder, PricedActions, RowArrays, alone, rewards_of
from ope.tasks.models.quality import PRICED_ACTIONS, reward_errors

SAMPLE = 100_000
_FEWEST_ROWS = 30  # to fit anything but a mean
_PENALTIES = (1, 10, 100, 1e3, 1e4, 1e6)


@dataclass(frozen=True)
class _Rows(RowArrays):
    codes: Codes
    design: Any  # the codes as a sparse one-hot matrix
    action: Ints
    reward: Floats
    weight: Floats


@dataclass(frozen=True)
class _Fit:
    mean: float
    limits: tuple[float, float]
    trees: Any
    advantages: Floats  # [one-hot column, action], and a last action of zeros for all the others

    @classmethod
    def of(cls, rows: _Rows, categorical: list[bool], actions: int) -> Self:
        advantages = np.zeros((rows.design.shape[1], actions + 1))
        if not len(rows.reward):
            return cls(0, (0, 0), None, advantages)
        mean, trees = float(np.average(rows.reward, weights=rows.weight)), None
        residual, weights = rows.reward - mean, rows.weight if np.ptp(rows.weight) else None
        if len(residual) >= _FEWEST_ROWS and categorical and (spread := residual.std()):
            trees = HistGradientBoostingRegressor(
                **BOOSTING,
                categorical_features=categorical,
                max_leaf_nodes=15,
                n_iter_no_change=3,
                tol=1e-4 * spread**2,
            )
            residual = residual - trees.fit(rows.codes, residual, weights).predict(rows.codes)
        for index in np.flatnonzero(np.bincount(rows.action, minlength=actions)[:actions] >= _FEWEST_ROWS):
            taken, ridge = rows.action == index, RidgeCV(_PENALTIES, fit_intercept=False)
            ridge.fit(rows.design[taken], residual[taken], None if weights is None else weights[taken])
            advantages[:, index] = ridge.coef_
        return cls(mean, (rows.reward.min(), rows.reward.max()), trees, advantages)

    def predict(self, rows: _Rows) -> Floats:
        """[row, action]"""
        with alone():
            context = self.mean + (self.trees.predict(rows.codes)[:, None] if self.trees else 0)
        return np.clip(context + rows.design @ self.advantages, *self.limits)  # type: ignore[no-any-return]


class RewardModel:
    def __init__(self, settings: Model, logs: Logs, reward: str, sample: pl.DataFrame, candidates: Candidates) -> None:
        self.reward, self.candidates, self.encoder = reward, candidates, Encoder.of(sample, settings.features)
        self.actions = PricedActions.of(logs, sample, PRICED_ACTIONS)
        rows, fold = self._rows(sample), fold_of(sample, settings.folds)
        training = (rows[(fold != held_out) & (rows.weight > 0)] for held_out in range(settings.folds))
        with alone():
            self.fits = [_Fit.of(each, self.encoder.categorical, len(self.actions)) for each in training]

    def _rows(self, frame: pl.DataFrame) -> _Rows:
        codes = self.encoder(frame)
        return _Rows(codes, self.encoder.one_hot(codes), self.actions.logged(frame), *rewards_of(frame, self.reward))

    def score(self, frame: pl.DataFrame) -> Scored:
        rows, fold = self._rows(frame), fold_of(frame, len(self.fits))
        predicted = np.empty((frame.height, len(self.actions) + 1))
        for index in np.unique(fold):
            predicted[fold == index] = self.fits[index].predict(rows[fold == index])
        logged = predicted[np.arange(frame.height), rows.action]
        # Whatever ignores the action is its own expectation under any policy.
        blind = predicted[:, -1].copy()
        values: dict[str, tuple[Floats, Floats]] = {}

        def price(name: str, places: Ints, candidate: Distribution) -> None:
            if (shares := self.actions.shares(candidate)) is not None:
                q_logged, v_target = values.get(name) or values.setdefault(name, (blind.copy(), blind.copy()))
                q_logged[places], v_target[places] = logged[places], (predicted[places] * shares).sum(axis=1)

        scored = self.candidates.score(frame, price=price)
        errors = reward_errors(rows.reward, rows.weight, logged, np.array([fit.mean for fit in self.fits])[fold])
        values = dict.fromkeys(self.candidates.policies, (blind, blind)) | values
        return replace(scored, values=values, fits=scored.fits | errors)
