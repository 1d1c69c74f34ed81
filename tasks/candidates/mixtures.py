"""Mixtures of production and a candidate.

A canary is a mixture that wrote the logs, and `reweighted` brings its batches back to production; `ope.weights.canary`
has the reasoning. A blend is a mixture that is evaluated: only a share of the decisions follow the candidate.
"""

from collections.abc import Mapping
from math import log

import numpy as np
import polars as pl
from scipy.special import expit, logit

from ope._base import Floats
from ope.config.logs import Logs, Scale, is_density, is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.rules import ROUNDING
from ope.data.sequences import FIRST, NUMBER, Sequences
from ope.tasks.candidates.audit import agree
from ope.weights import layout_of
from ope.weights.canary import is_running

CANARY_ONLY = "@canary_only"  # whether production could not have taken the row's action
STAND_IN = 0.5  # the propensity of such a row, which has no sample weight for it to act on
_LEAST = log(1e-30)  # production's share of the mixture, so that the canary's weight is a number


def logarithms(column: pl.Series, scale: Scale) -> Floats:
    """NaN where the value is empty, or is not what the scale says."""
    values = column.cast(pl.Float64).to_numpy()
    values = values if is_log(scale) else np.log(values)
    return np.where(values <= (700 if is_density(scale) else 1e-6), values, np.nan)


def reweighted(
    frame: pl.DataFrame, study: Study, declared: Floats | None, canaries: Mapping[str, Floats]
) -> pl.DataFrame:
    """`declared` and `canaries` are the logarithms of [production]'s and each canary's probability of the action.

    Each is [sense, row]: the probability given the rows above, and under `position_based` then the item's exposure.
    """
    logs, rows = study.logs, frame.height
    units = Sequences(np.append(np.flatnonzero(frame[FIRST]), rows) if FIRST in frame else np.arange(rows + 1))

    def share_of(name: str) -> Floats:
        running = frame.with_columns(running=is_running(study, name, frame.columns))["running"].to_numpy()
        return np.repeat(running[units.bounds[:-1]] * study.canaries[name], units.lengths)

    def whole(step: Floats) -> Floats:
        return units.total(step).repeat(units.lengths)

    shares = np.array([share_of(name) for name in canaries])
    new = np.where(shares > 0, np.array([each[0] for each in canaries.values()]), -np.inf)
    rest, from_canaries = 1 - shares.sum(axis=0), (shares * np.exp(new)).sum(axis=0)
    logged = logarithms(frame[c.PROPENSITY], logs.scale) if c.PROPENSITY in frame else np.full(rows, np.nan)
    old = logged if declared is None else declared[0]
    if declared is None and logs.propensity_is_mixture:
        left = np.exp(logged) - from_canaries
        old = np.log(np.where(abs(left) <= ROUNDING * from_canaries, 0, left) / rest)

    whole_new = np.array([whole(each) for each in new])
    mixture = np.logaddexp.reduce([np.log(rest) + whole(old), *(np.log(shares) + whole_new)])
    sound = np.isfinite(mixture)  # The row rules report the others.
    floored, canary_only = np.maximum(whole(old), mixture + _LEAST), sound & (old == -np.inf)
    weight = np.where(sound, np.exp(floored - mixture), np.where(np.isnan(new).any(axis=0), np.nan, 1))
    columns = [pl.Series(c.TO_PRODUCTION, weight, nan_to_null=True), pl.Series(CANARY_ONLY, canary_only)]
    if declared is not None and layout_of(logs).examined:
        exposures = np.exp([each[1] for each in canaries.values()])
        mixed = rest * np.exp(declared[1]) + np.where(shares > 0, shares * exposures, 0).sum(axis=0)
        ratios = np.where(sound, np.log(exposures / mixed) - (floored - mixture), 0)
    else:  # Only the whole unit's weight is bounded, so it stands on the first step, and holds for all the others.
        ratios = np.where(sound & (units.steps == 0), whole_new - floored, 0)
    columns += [pl.Series(c.canary_ratio(name), each) for name, each in zip(canaries, ratios, strict=True)]
    if c.PROPENSITY in frame:
        others = [*new, np.log(rest * np.exp(old) + from_canaries)]
        if c.JOINT in frame:
            others += [*whole_new, mixture]
        others = [np.where(shares.any(axis=0) & np.isfinite(each), each, np.nan) for each in others]
        others.append(np.where(sound & (whole(old) == -np.inf), -np.inf, np.nan))
        columns.append(_propensity(frame[c.PROPENSITY], study, old, canary_only, others))
    return frame.with_columns(columns)


def _propensity(
    logged: pl.Series, study: Study, old: Floats, canary_only: np.ndarray, others: list[Floats]
) -> pl.Series:
    """Production's own, from a logged one that may be that of the canary which served the row, or of the mixture."""
    logs, in_logarithms = study.logs, is_log(study.logs.scale)
    if study.production:  # It will be filled in, and those that are left will be audited.
        given, others = logged.to_numpy(), others if in_logarithms else [*np.exp(others)]
        allowed = [agree(given, each, in_logarithms) | (given == each) for each in others]
        return logged.set(pl.Series(np.any(allowed, axis=0)), None)
    if logs.propensity_is_mixture:
        unmixed = pl.Series(logged.name, old if in_logarithms else np.exp(old))
        logged = unmixed.zip_with(logged.is_not_null(), logged)
    return logged.set(pl.Series(canary_only), log(STAND_IN) if in_logarithms else STAND_IN)


def following(blend: float, logs: Logs, frame: pl.DataFrame, new: pl.Series, old: pl.Series) -> Floats:
    """For each row, the chance that it follows the candidate. `new` and `old` are the logged action's probabilities.

    A slate follows one policy from top to bottom. So where probabilities are given the items above, those items say
    which policy that is likely to be, and the slate's weight comes to 1 - blend + blend x the candidate's.
    """
    if not (logs.ranked and layout_of(logs).conditional):
        return np.full(frame.height, float(blend))
    firsts = np.flatnonzero(frame[NUMBER].is_first_distinct().to_numpy())
    log_ratio = np.roll(np.log((new / old).to_numpy()), 1)
    log_ratio[firsts] = logit(blend)
    log_odds = Sequences(np.append(firsts, frame.height)).running_total(log_ratio)
    return np.where(np.isnan(log_odds), blend, expit(log_odds))


def blended(target: pl.Series, scale: Scale, blend: float, logs: Logs, frame: pl.DataFrame) -> pl.Series:
    """A value that is no probability stays as it is, so that blending cannot hide it from the row rules."""
    new = target.exp() if is_log(scale) else target
    old = frame[c.PROPENSITY].exp() if is_log(logs.scale) else frame[c.PROPENSITY]
    mixed = old + (new - old) * pl.Series(following(blend, logs, frame, new, old))
    sound = (new >= 0) & ((new <= 1) | is_density(scale))
    return (mixed.log() if is_log(scale) else mixed).zip_with(sound.fill_null(False), target)
