"""Whether a figure changed within the window, as the lift does when production improves or the candidate goes stale."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy.special import ndtri

from ope._base import Flags, Floats
from ope.inference.support import SUSPICION

LASTING = 3  # So many days stand for now. A shorter rise in production's value is taken for a holiday.


@dataclass(frozen=True, kw_only=True)
class Daily:
    """One figure on each day of the window."""

    days: list[date]
    value: Floats
    stderr: Floats
    units: Floats
    spread: Floats  # what a day's variance is in proportion to, for one unit: that of the weights, say
    scale: float  # of the rewards, beside which rounding is no change

    @property
    def usable(self) -> "Daily":
        """Without the days that have no estimate. A day that happened to draw no rare event shows no error of its own,
        so it is given what its spread suggests."""
        kept = np.isfinite(self.value + self.stderr)
        variances, units, spread = self.stderr[kept] ** 2, self.units[kept], np.maximum(self.spread[kept], 1e-12)
        variances = np.maximum(variances, (variances @ units**2) / (spread @ units) * spread / units)
        return Daily(
            days=[day for day, is_kept in zip(self.days, kept, strict=True) if is_kept],
            value=self.value[kept],
            stderr=np.sqrt(variances + (1e-9 * self.scale) ** 2),
            units=units,
            spread=spread,
            scale=self.scale,
        )

    def contrast(self, ones: Flags, others: Flags | None = None) -> tuple[float, float]:
        """The mean on some days less that on others, and its standard error."""
        shares = ones * self.units / (ones @ self.units)
        if others is not None:
            shares = shares - others * self.units / (others @ self.units)
        return float(shares @ self.value), float(np.sqrt(shares**2 @ self.stderr**2))

    def since(self, day: date) -> Flags:
        return np.array([each >= day for each in self.days])


def latest_change(daily: Daily) -> date | None:
    """The day from which the figure differs most clearly from that of the days before, if chance cannot explain it.

    A weekend is no change if earlier weekends were like it.
    """
    daily = daily.usable
    days, weekdays = daily.days, np.array([day.weekday() for day in daily.days])

    def z_score(ones: Flags, others: Flags | None = None) -> float:
        return float(np.divide(*daily.contrast(ones, others)))

    def clarity(first: date) -> float:
        later = daily.since(first)
        alike, overall = ~later & np.isin(weekdays, weekdays[later]), z_score(later, ~later)
        direction, unlike = np.sign(overall), ~later & ~alike
        if unlike.any() and np.isin(weekdays[later], weekdays[~later]).all():
            was_so_before = direction * z_score(alike, unlike) > 1
            if was_so_before and direction * z_score(later, alike) < -ndtri(SUSPICION):
                return 0
        # Noisy earlier days must not excuse later ones that plainly show the opposite.
        return max(abs(overall), -np.sign(z_score(~later)) * z_score(later))

    first = max(days[1:], key=clarity, default=None)
    return first if first and clarity(first) > -ndtri(SUSPICION / 2 / (len(days) - 1)) else None


def lasting_rise(daily: Daily, direction: int) -> date | None:
    """The day from which the figure has lain furthest in that direction, by more than its days scatter.

    Weekends and holidays count as scatter, so they are no rise (Welch's test on the days' values).
    """
    daily = daily.usable

    def variance_of_mean(chosen: Flags) -> float:
        scatter = np.var(daily.value[chosen], ddof=1) / chosen.sum() if chosen.sum() > 1 else 0
        return max(float(scatter), daily.contrast(chosen)[1] ** 2)

    def clarity(first: date) -> float:
        later = daily.since(first)
        rise = direction * daily.contrast(later, ~later)[0]
        return float(rise / np.sqrt(variance_of_mean(later) + variance_of_mean(~later)))

    first = max(daily.days[LASTING - 1 : 1 - LASTING], key=clarity, default=None)
    return first if first and clarity(first) > -ndtri(SUSPICION) else None
