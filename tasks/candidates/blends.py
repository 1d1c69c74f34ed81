"""A candidate that only a share of the decisions follow. The rest follow production."""

import numpy as np
import polars as pl
from scipy.special import expit, logit

from ope._base import Floats
from ope.config.logs import Logs, Scale, is_density, is_log
from ope.data import columns as c
from ope.data import sequences
from ope.weights import layout_of


def following(blend: float, logs: Logs, frame: pl.DataFrame, new: pl.Series, old: pl.Series) -> Floats:
    """For each row, the chance that it follows the candidate. `new` and `old` are the logged action's probabilities.

    A slate follows one policy from top to bottom. So where probabilities are given the items above, those items say
    which policy that is likely to be, and the slate's weight comes to 1 - blend + blend x the candidate's.
    """
    if not (logs.ranked and layout_of(logs).conditional):
        return np.full(frame.height, float(blend))
    firsts = np.flatnonzero(frame[sequences.NUMBER].is_first_distinct().to_numpy())
    log_ratio = np.roll(np.log((new / old).to_numpy()), 1)
    log_ratio[firsts] = logit(blend)
    log_odds = sequences.Sequences(np.append(firsts, frame.height)).running_total(log_ratio)
    return np.where(np.isnan(log_odds), blend, expit(log_odds))


def blended(target: pl.Series, scale: Scale, blend: float, logs: Logs, frame: pl.DataFrame) -> pl.Series:
    """A value that is no probability stays as it is, so that blending cannot hide it from the row rules."""
    new = target.exp() if is_log(scale) else target
    old = frame[c.PROPENSITY].exp() if is_log(logs.scale) else frame[c.PROPENSITY]
    mixed = old + (new - old) * pl.Series(following(blend, logs, frame, new, old))
    sound = (new >= 0) & ((new <= 1) | is_density(scale))
    return (mixed.log() if is_log(scale) else mixed).zip_with(sound.fill_null(False), target)
