"""The reward model of a bandit: boosted trees for the context, and a ridge regression for what each action adds.

That split prices every action for the cost of one prediction, and leaves a model that ignores the action for
candidates of which only one probability is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from ope._base import Floats, Ints
from ope.config.models import Model
from ope.config.study import Study
from ope.data import columns as c
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import Codes, Encoder, alone, commonest, index_in, rewards_of
from ope.tasks.models.quality import reward_errors
from ope.tasks.models.scored import PRICED_ACTIONS, Scored, shares_over

SAMPLE = 100_000
_FEWEST_ROWS = 30  # to fit anything but a mean
_PENALTIES = (1, 10, 100, 1e3, 1e4, 1e6)


@dataclass(frozen=True)
class _Fit:
    mean: float
    limits: tuple[float, float]
    trees: Any
    advantages: Floats  # [one-hot column, action], and a last action of zeros for all the others

    @classmethod
    def of(cls, encoder: Encoder, codes: Codes, action: Ints, actions: int, reward: Floats, mass: Floats) -> Self:
        design = encoder.one_hot(codes)
        advantages = np.zeros((design.shape[1], actions + 1))
        if not len(reward):
            return cls(0, (0, 0), None, advantages)
        mean, trees = float(np.average(reward, weights=mass)), None
        residual, weights = reward - mean, mass if np.ptp(mass) else None
        if len(reward) >= _FEWEST_ROWS and encoder.levels and (spread := residual.std()):
            trees = HistGradientBoostingRegressor(
                learning_rate=0.2,
                max_iter=60,
                max_leaf_nodes=15,
                categorical_features=encoder.categorical,
                early_stopping=True,
                n_iter_no_change=3,
                tol=1e-4 * spread**2,
                random_state=0,
            ).fit(codes, residual, weights)
            residual = residual - trees.predict(codes)
        for index in np.flatnonzero(np.bincount(action, minlength=actions)[:actions] >= _FEWEST_ROWS):
            rows = action == index
            ridge = RidgeCV(_PENALTIES, fit_intercept=False)
            advantages[:, index] = ridge.fit(
                design[rows], residual[rows], None if weights is None else mass[rows]
            ).coef_
        return cls(mean, (reward.min(), reward.max()), trees, advantages)

    def predict(self, encoder: Encoder, codes: Codes) -> Floats:
        """[row, action]"""
        with alone():
            context = self.mean + (self.trees.predict(codes)[:, None] if self.trees else 0)
        return np.clip(context + encoder.one_hot(codes) @ self.advantages, *self.limits)  # type: ignore[no-any-return]


class RewardModel:
    def __init__(self, study: Study, settings: Model, sample: pl.DataFrame, evaluated: Candidates) -> None:
        self.study, self.evaluated, self.encoder = study, evaluated, Encoder.of(sample, settings.features)
        named = study.logs.action and not study.logs.kernel
        self.actions: Sequence[str] = commonest(sample[c.ACTION], PRICED_ACTIONS) if named else []
        self.distinct = sample[c.ACTION].n_unique() if named else 0
        (reward, mass), fold = rewards_of(sample, study.deciding), fold_of(sample, settings.folds)
        codes, action = self.encoder(sample), self._logged(sample)
        with alone():
            self.fits = [
                _Fit.of(self.encoder, codes[rows], action[rows], len(self.actions), reward[rows], mass[rows])
                for rows in ((fold != held_out) & (mass > 0) for held_out in range(settings.folds))
            ]

    def _logged(self, frame: pl.DataFrame) -> Ints:
        return index_in(frame[c.ACTION], self.actions) if self.actions else np.zeros(frame.height, np.intp)

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes = fold_of(frame, len(self.fits)), self.encoder(frame)
        predicted = np.empty((frame.height, len(self.actions) + 1))
        for index in np.unique(fold):
            predicted[fold == index] = self.fits[index].predict(self.encoder, codes[fold == index])
        logged = predicted[np.arange(frame.height), self._logged(frame)]
        values = {}
        for name in self.evaluated.policies:
            frame, shares = shares_over(self.evaluated, name, frame, self.actions, self.distinct)
            # Whatever ignores the action is its own expectation under any policy.
            values[name] = (predicted[:, -1],) * 2 if shares is None else (logged, (predicted * shares).sum(axis=1))
        reward, mass = rewards_of(frame, self.study.deciding)
        constant = np.array([fit.mean for fit in self.fits])[fold]
        return Scored(frame, values, reward_errors(reward, mass, logged, constant))
