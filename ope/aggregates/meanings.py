"""Signs that a propensity is not the probability of its own row's action, though its values pass as such."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ope._base import Floats
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.compiled import compiled
from ope.errors import Check

_BINS = 11  # centred on a half, so that p and 1 - p fall in mirrored bins
_BIN_WIDTH = 0.1013  # No round number lies on an edge, where rounding would part it from its mirror image.
_BEYOND_CHANCE = 70  # chi-squared; with 11 degrees of freedom, chance gives it once in 10^10
_FITS_BETTER = 4  # times
_TOLERATED = 2e-3  # misfit a row, which is that of chances that are off by 0.02
_FEWEST_SLATES = 10


def side_sums(first: NDArray[np.bool_], propensity: Floats, sample_weight: Floats) -> Floats:
    """[side, bin of p, sum]: of the rows with the first of two actions, and of the rest."""
    return _side_sums(first, propensity, sample_weight, np.zeros((2, _BINS, 4)))


@compiled
def _side_sums(first: NDArray[np.bool_], propensity: Floats, sample_weight: Floats, sums: Floats) -> Floats:
    for row, p in enumerate(propensity):
        weight = sample_weight[row] if len(sample_weight) else 1.0
        side, place = 0 if first[row] else 1, _BINS // 2 + int(np.rint((min(p, 1.0) - 0.5) / _BIN_WIDTH))
        sums[side, place, 0] += weight * (1 - p)
        sums[side, place, 1] += (weight * (1 - p)) ** 2
        sums[side, place, 2] += weight * p
        sums[side, place, 3] += (weight * p) ** 2
    return sums


def treatment_checks(sides: Mapping[str, Floats], rows_per_user: float, column: str) -> Iterator[Check]:
    """With two actions, 1[treated] - P(treated) has mean 0 at every P(treated). Which reading of p makes it so?

    As declared, an untreated row has P(treated) = 1 - p. In an uplift table it has P(treated) = p.
    """

    def misfit(treated: Floats, untreated: Floats) -> float:
        residual, variance = treated[:, 0] - untreated[:, 0], treated[:, 1] + untreated[:, 1]
        return float((residual**2 / np.maximum(variance, 1)).sum()) / rows_per_user  # Users may keep their arm.

    if len(sides) != 2:
        return
    (one, ones), (other, others) = sorted(sides.items())
    declared = misfit(ones, others[::-1])
    misread, treated, untreated = min(
        (misfit(ones, others[:, 2:]), one, other), (misfit(others, ones[:, 2:]), other, one)
    )
    # Logs that lack a third action fit neither reading.
    fits = misread < _BEYOND_CHANCE + _TOLERATED * (ones + others)[:, ::2].sum() / rows_per_user
    if fits and declared > max(_BEYOND_CHANCE, _FITS_BETTER * misread):
        yield Check(
            check="chance_of_treatment",
            column=column,
            kind="audit",
            observed=declared,
            high=_BEYOND_CHANCE,
            message=f"The propensity, {column}, is the chance of action {treated!r} on every row, and also on those "
            f"that got {untreated!r}. It must be the chance of the row's own action.",
            remedy=f"Give 1 minus that chance on the rows with {untreated!r}, or state both actions' probabilities "
            "under [production].",
        )


def flat_slates(batch: Batch, study: Study, candidate: str) -> dict[str, int]:
    """Counts that tell whether each slate has one propensity and one target, repeated on its rows."""
    logs = study.logs
    if not logs.ranked or logs.weighting in ("independent", "position_based") or c.JOINT in batch:
        return {}
    propensity, target = batch[c.PROPENSITY], batch[c.target(candidate)]
    for column in (propensity, target):
        changes = column[1:] != column[:-1]
        if np.count_nonzero(changes) > np.count_nonzero(changes[batch.starts[1:] - 1]):
            return {"varied": 1}
    starts = batch.starts[np.diff(batch.starts, append=len(batch)) > 1]
    old = np.exp(propensity[starts]) if logs.scale.startswith("log") else propensity[starts]
    new = np.exp(target[starts]) if study.target_scale(candidate).startswith("log") else target[starts]
    return {"favoured": int(np.count_nonzero(new > old * (1 + 1e-6)))}


def joint_checks(counts: Mapping[str, int], candidate: str) -> Iterator[Check]:
    """A candidate that favours some items over others would sometimes meet both kinds in one slate."""
    if "varied" not in counts and counts.get("favoured", 0) >= _FEWEST_SLATES:
        yield Check(
            check="joint_probability",
            candidate=candidate,
            kind="audit",
            observed=counts["favoured"],
            message="Every slate has the same propensity and the same target on all its rows, so those are the whole "
            "slate's probabilities. Each row must give its own item's probability, given the items above it.",
            remedy="Log those conditional probabilities, or keep the slate's on its first row with 1 on the others and "
            'use weighting = "whole".',
        )
