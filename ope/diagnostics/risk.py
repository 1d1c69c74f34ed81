"""The distribution of returns under the candidate: self-normalised weights on each return (Chandak et al., 2021)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ope._base import Floats
from ope.aggregates.sums import NO_WEIGHT
from ope.result import Return, Risk
from ope.weights.units import RowWeights, Units

MAX_BINS = 8192
SHOWN = 256  # the most points of the distribution that a result holds
_POWERS = np.array([1, 1, 2, 0, 0])[:, None]  # of the weight, in each of the sums
_SIGN = np.uint64(1 << 63)

Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class Returns:
    """A bin for each distinct return. Past `MAX_BINS`, returns lose as few of their last bits as will fit them, which
    depends only on the set of returns and so on no order or split."""

    keys: Keys  # [bin], rising: the returns' bits, arranged to sort as the returns do
    sums: Floats  # [(w, w G, w^2, 1, G), bin]
    log_scale: float  # of w
    dropped_bits: int

    @classmethod
    def of(cls, units: Units[Any]) -> Self:
        weights = units.weights
        if isinstance(weights, RowWeights):
            returns, weight, log_scale = units.reward + 0.0, weights.weight, 0.0  # Adding 0 turns -0 into 0.
        else:
            log_scale = float(weights.log_final.max(initial=NO_WEIGHT))
            returns, weight = weights.sequences.total(units.reward), np.exp(weights.log_final - log_scale)
        count = np.ones(len(returns)) if weights.sample_weight is None else weights.sample_weight
        weight, bits = weight * count, returns.view(np.uint64)
        keys = np.where(returns < 0, ~bits, bits | _SIGN)
        return cls._binned(keys, np.array([weight, weight * returns, weight**2, count, count * returns]), log_scale, 0)

    @classmethod
    def _binned(cls, keys: Keys, sums: Floats, log_scale: float, dropped: int) -> Self:
        order = keys.argsort()
        keys = keys[order]
        changes = keys[1:] ^ keys[:-1]
        if len(changes) >= MAX_BINS:
            dropped = max(dropped, int(np.partition(changes, -MAX_BINS)[-MAX_BINS]).bit_length())
        starts = np.flatnonzero(np.r_[True, changes >> dropped != 0])
        kept = keys[starts] & np.uint64((1 << 64) - (1 << dropped))
        return cls(kept, np.add.reduceat(sums[:, order], starts, axis=1), log_scale, dropped)

    def __add__(self, other: Self) -> Self:
        log_scale = max(self.log_scale, other.log_scale)
        sums = np.hstack([part.sums * np.exp(_POWERS * (part.log_scale - log_scale)) for part in (self, other)])
        return self._binned(np.r_[self.keys, other.keys], sums, log_scale, max(self.dropped_bits, other.dropped_bits))

    def _values(self) -> tuple[Floats, Floats]:
        """Each bin's mean return, under the candidate and as logged."""
        if not self.dropped_bits:
            exact = np.where(self.keys >= _SIGN, self.keys ^ _SIGN, ~self.keys).view(np.float64)
            return exact, exact
        weight, weighted, _, count, total = self.sums
        return np.where(weight > 0, weighted / weight, total / count), total / count

    def distribution(self) -> list[Return]:
        """The share of returns at or below each value."""
        weight, _, _, count, _ = self.sums
        share, logged = weight.cumsum() / weight.sum(), count.cumsum() / count.sum()
        shown = np.arange(len(count))
        if len(shown) > SHOWN:
            grid = np.linspace(0, 1, SHOWN // 2)
            shown = np.unique(np.r_[share.searchsorted(grid), logged.searchsorted(grid)].clip(max=len(count) - 1))
        _, values = self._values()
        return [Return(value=values[at], share=share[at], logged_share=logged[at]) for at in shown]

    def risk(self, level: float, sign: int, independent: bool) -> Risk:
        """Of the worst `level` of returns: the lowest, or with a `sign` of -1 the highest."""
        weight, _, squares, count, _ = self.sums[:, ::sign]
        values, logged = (sign * each[::sign] for each in self._values())
        quantile, cvar = _tail(values, weight, level)
        logged_quantile, logged_cvar = _tail(logged, count, level)
        influence = np.minimum(values - quantile, 0) / level - (cvar - quantile)
        worst = values <= quantile
        return Risk(
            level=level,
            quantile=sign * quantile,
            cvar=sign * cvar,
            cvar_stderr=np.sqrt(squares @ influence**2) / weight.sum() if independent else None,
            tail_ess=weight[worst].sum() ** 2 / squares[worst].sum(),
            logged_quantile=sign * logged_quantile,
            logged_cvar=sign * logged_cvar,
        )


def _tail(values: Floats, weight: Floats, level: float) -> tuple[float, float]:
    """The quantile of rising values, and the mean of the quantiles below it."""
    if not weight.sum() > 0:
        return np.nan, np.nan
    share = weight / weight.sum()
    quantile = values[min(share.cumsum().searchsorted(level * (1 - 1e-12)), len(values) - 1)]
    return quantile, quantile + share @ np.minimum(values - quantile, 0) / level
