"""Propensities of another meaning: the chance of treatment on both arms' rows, or a slate's on each of its rows."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import chdtri

from ope._base import Floats
from ope.aggregates.logs import LogSummary
from ope.aggregates.meanings import STEPS
from ope.config.logs import Logs
from ope.errors import Check
from ope.inference.support import AUDIT_ALPHA
from ope.thresholds import ENOUGH_EVENTS, SURELY_SOME


def treatment_checks(logs: Logs, logged: LogSummary) -> Iterator[Check]:
    """An uplift table gives every row its chance of treatment, where an untreated row needs 1 less that chance.

    The logs are taken for one if they refute the declared reading, and fit that other reading far better. A column of
    arms that the config does not name is a guess, so what it shows only holds.
    """
    rows_per_user = logged.users.units / logged.users.effective if logged.users else 1  # Users may keep their arm.
    for column, sums in logged.by_chance.items():
        is_declared = column in (logs.action, logs.embedding)
        if len(sums) != 2 or (is_declared and logged.audit and len(logged.audit.actions) != 2):
            continue
        rows, weight_squares, *_ = np.add(*sums.values()).T
        typical_weight = weight_squares.sum() / rows.sum()
        if min(each[:, 0].sum() for each in sums.values()) < ENOUGH_EVENTS * typical_weight:
            continue  # A logger that seldom explores may show just two of its many actions.
        beyond_chance = chdtri(np.count_nonzero(rows) + 1, AUDIT_ALPHA)
        declared = _misfit_as_declared(*sums.values()) / rows_per_user
        readings = [sorted(sums), sorted(sums, reverse=True)]
        treated, untreated = min(readings, key=lambda arms: _misfit_as_uplift(sums[arms[0]], sums[arms[1]]))
        misread = _misfit_as_uplift(sums[treated], sums[untreated]) / rows_per_user
        # Logs that lack a third action fit neither reading, even with chances that are half a bin off.
        fits = _misfit_as_uplift(sums[treated], sums[untreated], room=0.5 / STEPS) / rows_per_user < beyond_chance
        if not (fits and declared > max(beyond_chance, 2 * misread)):
            continue
        guess = "" if is_declared else f"It looks as if column {column!r} is the action. "
        doubt = "" if is_declared else " If another column is the action, name it as logs.action."
        yield Check(
            check="chance_of_treatment",
            column=str(logs.propensity),
            kind="audit",
            severity="invalid" if is_declared else "hold",
            observed=declared,
            high=beyond_chance,
            message=f"{guess}The propensity, {logs.propensity}, is the chance of action {treated!r} on every row, and "
            f"also on those that got {untreated!r}. It must be the chance of the row's own action.",
            remedy=f"Give 1 minus that chance on the rows with {untreated!r}, or state both actions' probabilities "
            f"under [production].{doubt}",
        )


def _misfit_as_declared(one: Floats, other: Floats) -> float:
    """Chi-squared. One action's sum of 1 / p in a bin, and the other's in the mirrored bin, count the same rows.

    The end bins are left out, since an action that is certain has no mirror.
    """
    (*_, total, squares), (*_, mirrored, its_squares) = one[1:-1].T, other[-2:0:-1].T
    return float(np.sum((total - mirrored) ** 2 / np.maximum(squares + its_squares, 1)))


def _misfit_as_uplift(treated: Floats, untreated: Floats, room: float = 0) -> float:
    """Chi-squared of the treated share in each bin, beyond `room` to either side of the bin's mean propensity."""
    rows, weight_squares, expected, *_ = (treated + untreated).T
    chance = expected / np.maximum(rows, 1e-300)
    gaps = (abs(treated[:, 0] - expected) - room * rows).clip(0)
    return float(np.sum(gaps**2 / (weight_squares * chance * (1 - chance) + 1)))  # The 1 spares a few rare rows.


def joint_checks(counts: Mapping[str, int], candidate: str) -> Iterator[Check]:
    """A candidate that favours some items over others would sometimes meet both kinds in one slate."""
    if "varied" not in counts and counts.get("favoured", 0) >= SURELY_SOME:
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
