"""Propensities for logs that have none: boosted trees that predict the logged action."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

from ope._base import Floats, Ints
from ope.config.models import Model
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import as_action
from ope.tasks.candidates.policy import Scored
from ope.tasks.models.days import fold_of
from ope.tasks.models.features import BOOSTING, Codes, Encoder, alone, commonest, index_in, sample_weights
from ope.tasks.models.quality import CALIBRATION_EDGES

SAMPLE = 100_000
MOST_ACTIONS = 100
_FEWEST_ROWS = 100


@dataclass(frozen=True)
class _Fit:
    totals: Floats  # [action], and a last for actions that the sample lacks
    trees: Any

    @classmethod
    def of(cls, categorical: list[bool], codes: Codes, action: Ints, actions: int, weight: Floats) -> Self:
        totals = np.bincount(action, weight, actions + 1).astype(np.float64)
        learn = np.arange(len(action)) % 7 > 0
        check = ~learn & np.isin(action, action[learn])
        if len(action) < _FEWEST_ROWS or not categorical or not np.ptp(action[learn]) or not check.any():
            return cls(totals, None)
        trees = HistGradientBoostingClassifier(
            **BOOSTING,
            categorical_features=categorical,
            max_leaf_nodes=8,
            l2_regularization=10,
            n_iter_no_change=2,
            tol=1e-4,
        )
        held = {"X_val": codes[check], "y_val": action[check], "sample_weight_val": weight[check]}
        return cls(totals, trees.fit(codes[learn], action[learn], weight[learn], **held))

    def _smoothed(self, counts: Floats) -> Floats:
        """As if every action had been seen once more, so that no propensity is 0."""
        return (counts + 1) / (self.totals.sum() + len(self.totals))  # type: ignore[no-any-return]

    @property
    def rates(self) -> Floats:
        return self._smoothed(self.totals)

    def predict(self, codes: Codes) -> Floats:
        """[row, action]"""
        counts = np.tile(self.totals, (len(codes), 1))
        if self.trees:
            counts[:, self.trees.classes_] = self.trees.predict_proba(codes) * self.totals[self.trees.classes_].sum()
        return self._smoothed(counts)


class PropensityModel:
    def __init__(self, settings: Model, sample: pl.DataFrame) -> None:
        self.encoder = Encoder.of(sample, settings.features)
        self.actions = commonest(_actions(sample), MOST_ACTIONS + 1)
        if len(self.actions) > MOST_ACTIONS:
            message = f"The logs hold more than {MOST_ACTIONS} actions, too many to estimate propensities for."
            raise InputError(Finding("propensity_model", message, "Log the propensities, or group the actions."))
        codes, action = self.encoder(sample), index_in(_actions(sample), self.actions)
        weight, fold = sample_weights(sample), fold_of(sample, settings.folds)
        with alone():
            self.fits = [
                _Fit.of(self.encoder.categorical, codes[rows], action[rows], len(self.actions), weight[rows])
                for rows in ((fold != held_out) & (weight > 0) for held_out in range(settings.folds))
            ]

    def score(self, frame: pl.DataFrame) -> Scored:
        fold, codes, weight = fold_of(frame, len(self.fits)), self.encoder(frame), sample_weights(frame)
        action, predicted = index_in(_actions(frame), self.actions), np.empty((frame.height, len(self.actions) + 1))
        with alone():
            for index in np.unique(fold):
                predicted[fold == index] = self.fits[index].predict(codes[fold == index])
        logged = predicted[np.arange(frame.height), action]
        rate = np.array([fit.rates for fit in self.fits])[fold, action]
        edges, weights = np.array(CALIBRATION_EDGES[1:-1]), weight.repeat(predicted.shape[1])
        bins, size = edges.searchsorted(predicted.ravel()), len(edges) + 1
        calibration = [
            np.bincount(bins, weights, size),
            np.bincount(bins, weights * predicted.ravel(), size),
            np.bincount(edges.searchsorted(logged), weight, size),
        ]
        losses = np.array([weight.sum(), -weight @ np.log(logged), -weight @ np.log(rate)])
        fits = {"propensity": losses, "calibration": np.array(calibration)}
        return Scored(frame.with_columns(pl.Series(c.PROPENSITY, logged)), fits=fits)


def _actions(rows: pl.DataFrame) -> pl.Series:
    return as_action(rows[c.ACTION].cast(pl.String))
