"""Signs that a propensity is not the probability of its own row's action, though its values pass as such."""

from collections.abc import Iterator, Mapping

import numpy as np

from ope._base import Flags, Floats
from ope.config.logs import is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.compiled import compiled
from ope.errors import Check
from ope.weights import layout_of

_TERMS = 6  # of a polynomial in the chance of treatment, which sees a misfit however little that chance varies
_POWERS = 2 * _TERMS + 1
_BEYOND_CHANCE = 33  # chi-squared; with 6 degrees of freedom, chance gives it once in 100,000
_FITS_BETTER = 4  # times
_TOLERATED = 2e-3  # misfit a row, which is that of chances that are off by 0.02
_SPARE_VARIANCE = 4  # in all
_FEWEST_ROWS = 20  # of each action; a logger that seldom explores may show just two of its many
_FEWEST_SLATES = 10


def side_sums(first: Flags, propensity: Floats, sample_weight: Floats) -> Floats:
    """[side, by the sample weight or its square, power of p - 1/2]: of the rows with the first action, and the rest."""
    return _side_sums(first, propensity, sample_weight, np.zeros((2, 2, _POWERS)))


@compiled
def _side_sums(first: Flags, propensity: Floats, sample_weight: Floats, sums: Floats) -> Floats:
    for row, p in enumerate(propensity):
        weight = sample_weight[row] if len(sample_weight) else 1.0
        side, term = 0 if first[row] else 1, weight
        for power in range(_POWERS):
            sums[side, 0, power] += term
            sums[side, 1, power] += term * weight
            term *= min(p, 1.0) - 0.5
    return sums


def _misfit(treated: Floats, untreated: Floats) -> float:
    """A score test of the residual 1[treated] - P(treated). Both sides' sums are of powers of P(treated) - 1/2."""
    sums, squares = treated + untreated
    residual = (treated - untreated)[0, :_TERMS] / 2 - sums[1 : _TERMS + 1]
    # Each row's variance is 1/4 less that square. A little more keeps a few rare treatments from looking like proof.
    moments = squares[:-2] * (1 / 4 + _SPARE_VARIANCE / sums[0]) - squares[2:]
    variance = moments[np.add.outer(range(_TERMS), range(_TERMS))]
    return float(residual @ np.linalg.pinv(variance, 1e-10, hermitian=True) @ residual)


def treatment_checks(sides: Mapping[str, Floats], rows_per_user: float, column: str) -> Iterator[Check]:
    """With two actions, 1[treated] - P(treated) has mean 0 at every P(treated). Which reading of p makes it so?

    As declared, an untreated row has P(treated) = 1 - p. In an uplift table it has P(treated) = p.
    """
    if len(sides) != 2 or min(sums[0, 0] for sums in sides.values()) < _FEWEST_ROWS:
        return
    (treated, ones), (untreated, others) = sorted(sides.items())
    declared = _misfit(ones, others * (-1) ** np.arange(_POWERS)) / rows_per_user  # Users may keep their arm.
    misread = _misfit(ones, others) / rows_per_user
    if (reverse := _misfit(others, ones) / rows_per_user) < misread:
        misread, treated, untreated = reverse, untreated, treated
    # Logs that lack a third action fit neither reading.
    fits = misread < _BEYOND_CHANCE + _TOLERATED * (ones + others)[0, 0] / rows_per_user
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
