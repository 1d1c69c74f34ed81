"""Signs that a propensity is not the probability of its own row's action, though its values pass as such.

Each such mistake has a remedy of its own, and can be too slight for the test of bias to see and yet decide a verdict.
"""

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.logs import is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.compiled import compiled, read_only
from ope.data.groups import Codes, factorised
from ope.weights import layout_of

STEPS = 32  # A propensity is rounded to the nearest of so many steps, so that p and 1 - p lie in mirrored bins.
GLANCE = 100  # rows that are looked at first, to spare a look at all where these are enough


def by_chance(actions: pl.Series, propensity: Floats, sample_weight: Floats | None) -> dict[str, Floats]:
    """By action: [bin of the propensity p, figure], the sums of s, s^2, s p, s / p and (s / p)^2 over sample weights s.

    Only logs with two actions are tested, so of more it is enough to name three.
    """
    for some in (actions.head(GLANCE), actions):
        codes, first_rows = factorised(some)
        if len(first_rows) > 2:
            return dict.fromkeys(map(str, some.gather(first_rows[:3])), np.zeros((STEPS + 1, 5)))
    sums = np.zeros((len(first_rows), STEPS + 1, 5))
    _add_by_chance(codes, read_only(propensity), read_only(sample_weight), sums)
    return dict(zip(map(str, actions.gather(first_rows)), sums, strict=True))


@compiled
def _add_by_chance(codes: Codes, propensity: Floats, sample_weight: Floats, sums: Floats) -> None:
    for row, p in enumerate(propensity):
        weight = sample_weight[row] if len(sample_weight) else 1.0
        action, step = np.uint32(codes[row]), np.uint32(np.rint(min(p, 1.0) * STEPS))
        for figure, term in enumerate((weight, weight**2, weight * p, weight / p, (weight / p) ** 2)):
            sums[action, step, figure] += term


def flat_slates(batch: Batch, study: Study, candidate: str) -> dict[str, int]:
    """Counts that tell whether each slate has one propensity and one target, repeated on its rows."""
    logs = study.logs
    if not logs.ranked or layout_of(logs).independent or c.JOINT in batch:
        return {}
    propensity, target = batch[c.PROPENSITY], batch[c.target(candidate)]
    for column in (propensity, target):
        changes = column[1:] != column[:-1]
        if np.count_nonzero(changes) > np.count_nonzero(changes[batch.starts[1:] - 1]):
            return {"varied": 1}
    starts = batch.starts[np.diff(batch.starts, append=len(batch)) > 1]
    old = np.exp(propensity[starts]) if is_log(logs.scale) else propensity[starts]
    new = np.exp(target[starts]) if is_log(study.target_scale(candidate)) else target[starts]
    return {"favoured": int(np.count_nonzero(new > old * (1 + 1e-6)))}
