"""Whether the lift changed within the window, as it does when production improves or the candidate goes stale."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy.special import ndtri

from ope._base import Floats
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
    # A day that happened to draw no rare event would show no error of its own.
    variances = np.maximum(variances, np.average(variances * units, weights=units) / units)
    variances += (1e-9 * np.abs(by_day.logged.value[usable]).max()) ** 2  # Rounding is no change.
    weekdays = np.array([day.weekday() for day in days])

    def contrast(later: Floats, earlier: Floats) -> float:
        shares = later * units / (later @ units) - earlier * units / (earlier @ units)
        return float(abs(shares @ lifts) / np.sqrt(shares**2 @ variances))

    def clarity(first: int) -> float:
        later = (np.arange(len(days)) >= first).astype(np.float64)
        alike = np.where(np.isin(weekdays, weekdays[first:]), 1 - later, 0)
        overall = contrast(later, 1 - later)
        # Each earlier day may be the only one of its kind, so a lower level is asked of the comparison with those.
        weekly = np.isin(weekdays[first:], weekdays[:first]).all() and contrast(later, alike) < -ndtri(SUSPICION * 10)
        return 0 if weekly else overall

    first = max(range(1, len(days)), key=clarity)
    if not clarity(first) > -ndtri(SUSPICION / 2 / (len(days) - 1)):
        return None
    before, after = (float(np.average(lifts[part], weights=units[part])) for part in (np.s_[:first], np.s_[first:]))
    return Change(days[first], before, after)
