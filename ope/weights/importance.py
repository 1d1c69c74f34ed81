"""From a batch to weighted units. The formula for each kind of log is here."""

from collections.abc import Callable, Iterator

import numpy as np

from ope._base import Floats
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.sequences import Block
from ope.errors import require
from ope.weights import continuous
from ope.weights.units import WeightedRows, WeightedSequences

Signed = tuple[Floats, Floats | None]  # the log of a weight's magnitude, and its sign if it can be negative


def cascade(log_ratio: Floats, block: Block) -> Signed:
    """The product of the ratios so far: episodes, and rankings that are read from the top."""
    return block.padded(log_ratio).cumsum(axis=0), None


def whole(log_ratio: Floats, block: Block) -> Signed:
    """The product of all the slate's ratios, at every position."""
    return np.broadcast_to(block.padded(log_ratio).sum(axis=0), block.rows.shape), None


def independent(log_ratio: Floats, block: Block) -> Signed:
    """Each position's own ratio (Li et al., 2018)."""
    return log_ratio.take(block.rows), None


def pseudo_inverse(log_ratio: Floats, block: Block) -> Signed:
    """1 + sum(ratio - 1), at every position (Swaminathan et al., 2017)."""
    weight = np.broadcast_to(1 + np.expm1(block.padded(log_ratio)).sum(axis=0), block.rows.shape)
    return np.log(np.abs(weight)), np.sign(weight)


WEIGHTINGS: dict[str, Callable[[Floats, Block], Signed]] = {
    weighting.__name__: weighting for weighting in (cascade, whole, independent, pseudo_inverse)
}


def log_ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    target, propensity = batch[c.target(candidate)], batch[c.PROPENSITY]
    if study.smoothed(candidate):
        log_target = continuous.log_density(study, target, batch[c.ACTION])
    else:
        log_target = target if study.target_scale(candidate).startswith("log") else np.log(target)
    return log_target - (propensity if study.logs.scale.startswith("log") else batch.log(c.PROPENSITY))


def ratio(batch: Batch, study: Study, candidate: str) -> Floats:
    if study.logs.kernel or study.logs.scale.startswith("log") or study.target_scale(candidate).startswith("log"):
        return np.exp(log_ratio(batch, study, candidate))
    return batch[c.target(candidate)] / batch[c.PROPENSITY]


def _predicted(batch: Batch, study: Study, candidate: str, reward: str) -> str | None:
    """The column on the model's side of the residual, if any. A kernel compares rewards with the candidate's own."""
    if c.v_target(candidate) not in batch or reward != study.deciding:
        return None
    require(
        not study.logs.slate or study.logs.weighting != "whole",
        'A reward model cannot be used with weighting = "whole". Use "cascade", which reads the same probabilities, '
        "or remove q_logged and v_target.",
    )
    alias = c.v_target(candidate) if study.smoothed(candidate) else c.q_logged(reward)
    return alias if alias in batch else None


def weigh(batch: Batch, study: Study, candidate: str, reward: str) -> Iterator[WeightedRows | WeightedSequences]:
    """The batch's units for one candidate and reward."""
    earned, residual, model = batch[c.reward(reward)], None, None
    if predicted := _predicted(batch, study, candidate, reward):
        residual, model = batch.difference(c.reward(reward), predicted), batch[c.v_target(candidate)]
    if not study.logs.sequence:
        yield WeightedRows(
            weight=ratio(batch, study, candidate),
            reward=earned,
            reward_span=batch.span(c.reward(reward)),
            residual=residual,
            model=model,
            mass=batch.mass,
            user_group=batch.user_group,
        )
        return
    weighting = "cascade" if study.logs.episode else study.logs.weighting
    log_ratios = log_ratio(batch, study, candidate)
    for block in batch.blocks:
        first, discounts = block.rows[0], study.logs.discount ** np.arange(len(block.rows), dtype=np.float64)
        log_weight, sign = WEIGHTINGS[weighting](log_ratios, block)
        corrections = values = None
        if residual is not None and model is not None:
            corrections, by_step = (block.padded(x) * discounts[:, None] for x in (residual, model))
            values = by_step[0] if weighting == "cascade" else by_step.sum(axis=0)
            if weighting == "cascade":
                corrections[:-1] += by_step[1:]  # the next step's value is reached with this step's weight
        yield WeightedSequences(
            log_weight=log_weight,
            sign=sign,
            independent=weighting == "independent",
            reward=block.padded(earned) * discounts[:, None],
            residual=corrections,
            model=values,
            mass=None if batch.mass is None else batch.mass[first],
            first_row=first,
            real=block.real,
            discounts=discounts,
            group=block.group,
            user_group=block.group if c.USER in batch else None,
        )
