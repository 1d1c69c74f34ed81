"""From a batch to weighted units."""

from typing import Any

import numpy as np

from ope._base import Floats, Ints
from ope.config.logs import is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, as_numbers, digests, group_of
from ope.weights import continuous, layout_of
from ope.weights.units import RowWeights, SequenceWeights, Units


def log_ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    if candidate in study.canaries:
        return batch[c.canary_ratio(candidate)]
    target, propensity = batch[c.target(candidate)], batch[c.PROPENSITY]
    if study.smoothed(candidate):
        log_target = continuous.log_density(study.logs, target, batch[c.ACTION])
    else:
        log_target = target if is_log(study.target_scale(candidate)) else np.log(target)
    return log_target - (propensity if is_log(study.logs.scale) else batch.log(c.PROPENSITY))


def ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    logarithms = is_log(study.logs.scale) or is_log(study.target_scale(candidate))
    if logarithms or study.logs.kernel or candidate in study.canaries:
        return np.exp(log_ratio(batch, study, candidate))
    return batch[c.target(candidate)] / batch[c.PROPENSITY]


def weights_of(batch: Batch, study: Study, candidate: str) -> RowWeights | SequenceWeights:
    layout = layout_of(study.logs)
    if layout.combine is None:
        return RowWeights(
            weight=ratio(batch, study, candidate), sample_weight=batch.sample_weight, user_group=batch.user_group
        )
    sequences, log_ratios = batch.sequences, log_ratio(batch, study, candidate)
    log_weight, sign = layout.combine(log_ratios, sequences)
    return SequenceWeights(
        sequences=sequences,
        log_ratio=log_ratios,
        log_weight=log_weight,
        sign=sign,
        discounts=sequences.discounts(study.logs.discount),
        independent=layout.independent,
        examination=batch[c.EXAMINATION] if layout.examined else None,
        sample_weight=None if batch.sample_weight is None else batch.sample_weight[batch.starts],
        group=_by_content(batch, study, log_ratios)
        if study.logs.shown and c.USER not in batch
        else batch.sequence_group,
        user_group=batch.sequence_group if c.USER in batch else None,
    )


def _by_content(batch: Batch, study: Study, log_ratios: Floats) -> Ints:
    """Groups for slates that have neither a user nor an id of their own. Row numbers would change with the rows' order.

    Slates that are alike must not all share a group, which would overstate the error. So unless the batch is large
    and shows that none are alike, its slates are sorted by content and then dealt out at random.
    """
    numbers = (log_ratios.clip(-100, 100), batch[c.PROPENSITY], batch[c.reward(study.deciding)])
    hashes = digests(batch.sequences.bounds, np.array(numbers, np.float32).view(np.uint32))
    for alias in filter(batch.__contains__, (c.TIME, c.ID)):
        hashes += as_numbers(batch.frame[alias].gather(batch.starts).to_physical())
    order = hashes.argsort()
    if len(order) < GROUPS or not np.diff(hashes[order]).all():
        hashes[order] = np.random.default_rng(hashes.sum()).bit_generator.random_raw(len(order))
    return group_of(hashes)


def units_of(
    batch: Batch, study: Study, candidate: str, reward: str, weights: RowWeights | SequenceWeights
) -> Units[Any]:
    """The candidate's weights, with one of the rewards."""
    companions = {key: batch[c.companion(key, reward)] for key in study.rewards[reward].companions}
    columns = {"reward": batch[c.reward(reward)]} | companions
    # A kernel compares the rewards with the model's value of the candidate's own action.
    predicted = c.v_target(candidate) if study.smoothed(candidate) else c.q_logged(reward)
    if not companions and reward == study.deciding and c.v_target(candidate) in batch and predicted in batch:
        columns |= {"residual": batch.difference(c.reward(reward), predicted), "model": batch[c.v_target(candidate)]}
    if isinstance(weights, SequenceWeights):
        columns = _over_steps(columns, weights, layout_of(study.logs).cumulative)
    rewards, model = columns.pop("reward"), columns.pop("model", None)
    return Units(weights, rewards, columns, model)


def _over_steps(columns: dict[str, Floats], weights: SequenceWeights, cumulative: bool) -> dict[str, Floats]:
    """Discounted, and with one value of the model for each sequence."""
    sequences = weights.sequences
    if weights.discounts is not None:
        columns = {name: column * weights.discounts for name, column in columns.items()}
    if (model := columns.get("model")) is None:
        return columns
    if not cumulative:
        return columns | {"model": sequences.total(model)}
    following = np.roll(model, -1)  # The next step's value is reached with this step's weight.
    following[sequences.last_rows] = 0
    return columns | {"residual": columns["residual"] + following, "model": model[sequences.bounds[:-1]]}
