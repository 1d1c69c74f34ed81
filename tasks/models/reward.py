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
from ope.config.models import Model
from ope.config.study import Study
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.scored import Scored
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import Codes, Encoder, PricedActions, alone, rewards_of
from ope.tasks.models.quality import PRICED_ACTIONS, reward_errors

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
    def of(
        cls, encoder: Encoder, codes: Codes, action: Ints, actions: int, reward: Floats, sample_weight: Floats
    ) -> Self:
        design = encoder.one_hot(codes)
        advantages = np.zeros((design.shape[1], actions + 1))
        if not len(reward):
            return cls(0, (0, 0), None, advantages)
        mean, trees = float(np.average(reward, weights=sample_weight)), None
        residual, weights = reward - mean, sample_weight if np.ptp(sample_weight) else None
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
                design[rows], residual[rows], None if weights is None else sample_weight[rows]
            ).coef_
        return cls(mean, (reward.min(), reward.max()), trees, advantages)

    def predict(self, encoder: Encoder, codes: Codes) -> Floats:
        """[row, action]"""
        with alone():
            context = self.mean + (self.trees.predict(codes)[:, None] if self.trees else 0)
        return np.clip(context + encoder.one_hot(codes) @ self.advantages, *self.limits)  # type: ignore[no-any-return]


class RewardModel:
    def __init__(self, study: Study, settings: Model, sample: pl.DataFrame, candidates: Candidates) -> None:
        self.study, self.candidates, self.encoder = study, candidates, Encoder.of(sample, settings.features)
        self.actions = PricedActions.of(study.logs, sample, PRICED_ACTIONS)
        (reward, sample_weight), fold = rewards_of(sample, study.deciding), fold_of(sample, settings.folds)
        codes, action = self.encoder(sample), self.actions.logged(sample)
        with alone():
            self.fits = [
                _Fit.of(self.encoder, codes[rows], action[rows], len(self.actions), reward[rows], sample_weight[rows])
                for rows in ((fold != held_out) & (sample_weight > 0) for held_out in range(settings.folds))
            ]

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes = fold_of(frame, len(self.fits)), self.encoder(frame)
        predicted = np.empty((frame.height, len(self.actions) + 1))
        for index in np.unique(fold):
            predicted[fold == index] = self.fits[index].predict(self.encoder, codes[fold == index])
        logged = predicted[np.arange(frame.height), self.actions.logged(frame)]
        # Whatever ignores the action is its own expectation under any policy.
        blind = predicted[:, -1].copy()
        values: dict[str, tuple[Floats, Floats]] = {}

        def price(name: str, rows: Ints, candidate: Distribution) -> None:
            if (shares := self.actions.shares(candidate)) is not None:
                q_logged, v_target = values.get(name) or values.setdefault(name, (blind.copy(), blind.copy()))
                q_logged[rows], v_target[rows] = logged[rows], (predicted[rows] * shares).sum(axis=1)

        scored = self.candidates.score(frame, price=price)
        reward, sample_weight = rewards_of(frame, self.study.deciding)
        errors = reward_errors(reward, sample_weight, logged, np.array([fit.mean for fit in self.fits])[fold])
        values = dict.fromkeys(self.candidates.policies, (blind, blind)) | values
        return replace(scored, values=values, fits=scored.fits | errors)
