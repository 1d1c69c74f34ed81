"""Whether the lift changed within the window, as it does when production improves or the candidate goes stale."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy.special import ndtri

from ope._base import Flags
from ope.estimators.terms import Terms
from ope.inference.lift import self_normalised
from ope.inference.support import SUSPICION


@dataclass(frozen=True)
class Change:
    since: date
    before: float  # the mean lift
    after: float


def latest_change(days: Sequence[date], by_day: Terms) -> Change | None:
    """The day from which the lift differs most clearly from that of the days before, if chance cannot explain it.

    `by_day` has a cell for each day. A weekend is no change if earlier weekends were like it.
    """
    lift, units = self_normalised(by_day), by_day.count
    usable = np.isfinite(lift.value + lift.stderr)
    if np.count_nonzero(usable) < 2:
        return None
    days = [day for day, kept in zip(days, usable, strict=True) if kept]
    lifts, variances, units = lift.value[usable], lift.stderr[usable] ** 2, units[usable]
    # A day that happened to draw no rare event shows no error of its own, so it is given what its weights suggest.
    spreads = np.maximum(units / by_day.ess[usable] - 1, 1e-12)
    variances = np.maximum(variances, (variances @ units**2) / (spreads @ units) * spreads / units)
    variances += (1e-9 * np.abs(by_day.logged.value[usable]).max()) ** 2  # Rounding is no change.
    weekdays = np.array([day.weekday() for day in days])

    def z_score(ones: Flags, others: Flags | None = None) -> float:
        """Of the mean lift on some days, less that on others."""
        shares = ones * units / (ones @ units) - (0 if others is None else others * units / (others @ units))
        return float(shares @ lifts / np.sqrt(shares**2 @ variances))

    def clarity(first: int) -> float:
        later = np.arange(len(days)) >= first
        alike, overall = ~later & np.isin(weekdays, weekdays[first:]), z_score(later, ~later)
        direction, unlike = np.sign(overall), ~later & ~alike
        if unlike.any() and np.isin(weekdays[first:], weekdays[:first]).all():
            was_so_before = direction * z_score(alike, unlike) > 1
            if was_so_before and direction * z_score(later, alike) < -ndtri(SUSPICION):
                return 0
        # Noisy earlier days must not excuse later ones that plainly show the opposite.
        return max(abs(overall), -np.sign(z_score(~later)) * z_score(later))

    first = max(range(1, len(days)), key=clarity)
    if not clarity(first) > -ndtri(SUSPICION / 2 / (len(days) - 1)):
        return None
    before, after = (float(np.average(lifts[part], weights=units[part])) for part in (np.s_[:first], np.s_[first:]))
    return Change(days[first], before, after)
