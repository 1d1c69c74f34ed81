"""From a batch to weighted units."""

from typing import Any

import numpy as np

from ope._base import Floats
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.weights import continuous, layout_of
from ope.weights.units import RowWeights, SequenceWeights, Units


def log_ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    if study.candidates[candidate].canary:
        return batch[c.canary_ratio(candidate)]
    target, propensity = batch[c.target(candidate)], batch[c.PROPENSITY]
    if study.smoothed(candidate):
        log_target = continuous.log_density(study.logs, target, batch[c.ACTION])
    else:
        log_target = target if study.target_scale(candidate).startswith("log") else np.log(target)
    return log_target - (propensity if study.logs.scale.startswith("log") else batch.log(c.PROPENSITY))


def ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    logarithms = study.logs.scale.startswith("log") or study.target_scale(candidate).startswith("log")
    if logarithms or study.logs.kernel or study.candidates[candidate].canary:
        return np.exp(log_ratio(batch, study, candidate))
    return batch[c.target(candidate)] / batch[c.PROPENSITY]


def weights_of(batch: Batch, study: Study, candidate: str) -> RowWeights | SequenceWeights:
    layout = layout_of(study.logs)
    if layout.combine is None:
        return RowWeights(
            weight=ratio(batch, study, candidate), sample_weight=batch.sample_weight, user_group=batch.user_group
        )
    sequences = batch.sequences
    log_weight, sign = layout.combine(log_ratio(batch, study, candidate), sequences)
    return SequenceWeights(
        sequences=sequences,
        log_weight=log_weight,
        sign=sign,
        discounts=sequences.discounts(study.logs.discount),
        independent=layout.independent,
        examination=batch[c.EXAMINATION] if layout.examined else None,
        sample_weight=None if batch.sample_weight is None else batch.sample_weight[batch.starts],
        group=batch.sequence_group,
        user_group=batch.sequence_group if c.USER in batch else None,
    )


def units_of(
    batch: Batch, study: Study, candidate: str, reward: str, weights: RowWeights | SequenceWeights
) -> Units[Any]:
    """The candidate's weights, with one of the rewards."""
    columns = {"reward": batch[c.reward(reward)]}
    # A kernel compares the rewards with the model's value of the candidate's own action.
    predicted = c.v_target(candidate) if study.smoothed(candidate) else c.q_logged(reward)
    if study.rewards[reward].per:
        columns["denominator"] = batch[c.per(reward)]
    elif reward == study.deciding and c.v_target(candidate) in batch and predicted in batch:
        columns |= {"residual": batch.difference(c.reward(reward), predicted), "model": batch[c.v_target(candidate)]}
    if isinstance(weights, RowWeights):
        return Units(weights, **columns)
    if weights.discounts is not None:
        columns = {name: column * weights.discounts for name, column in columns.items()}
    if "model" in columns and layout_of(study.logs).cumulative:
        following = np.roll(columns["model"], -1)  # The next step's value is reached with this step's weight.
        following[weights.sequences.last_rows] = 0
        columns |= {"residual": columns["residual"] + following, "model": columns["model"][batch.starts]}
    elif "model" in columns:
        columns["model"] = weights.sequences.total(columns["model"])
    return Units(weights, **columns)
