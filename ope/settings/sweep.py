"""The caps at which weights are clipped, and the other estimates to report beside them."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Literal

from ope.errors import require
from ope.settings.section import Section

Chooser = Literal["slope", "mse", "mse_bound"]

MAX_CAPS = 100
LADDER = tuple(2.0**k for k in range(15))  # the caps that the bounds and the gate search
QUANTILE_GRID = tuple(2.0 ** (k / 8) for k in range(-48, 113))  # 9% apart, from 1/64 to 16,384
_TAMINGS = ("switch", "shrinkage", "sub_gaussian", "log_smoothing")


@dataclass(frozen=True, kw_only=True)
class Sweep(Section):
    caps: tuple[float, ...] = (1, 2, 5, 10, 20, 50, 100, 1000)
    quantiles: tuple[float, ...] = ()

    switch: tuple[float, ...] = ()  # these four hold each method's lambdas
    shrinkage: tuple[float, ...] = ()
    sub_gaussian: tuple[float, ...] = ()
    log_smoothing: tuple[float, ...] = ()
    bandwidths: tuple[float, ...] = ()
    choose: tuple[Chooser, ...] = ()  # rules that mark one cap, lambda or bandwidth of each estimator
    risk: tuple[float, ...] = ()  # shares of the worst returns, for quantiles and CVaR

    def __post_init__(self) -> None:
        asked = len(self.caps) + len(self.quantiles)
        require(asked <= MAX_CAPS, f"caps and quantiles ask for {asked:,} caps; the limit is {MAX_CAPS}.")
        for cap in self.caps:
            require(0 < cap < 1e100, f"caps holds {cap}; each is finite and above 0. Uncapped is always included.")
        for quantile in self.quantiles:
            require(0 < quantile < 1, f"quantiles holds {quantile}; each must lie in (0, 1).")
        for key in (*_TAMINGS, "bandwidths", "risk"):
            values, most = getattr(self, key), {"switch": inf, "sub_gaussian": 1, "risk": 1}.get(key, 1e100)
            require(len(values) <= MAX_CAPS, f"{key} holds {len(values):,} values; the limit is {MAX_CAPS}.")
            for value in values:
                require(0 < value <= most, f"{key} holds {value}; each must lie in (0, {most:g}].")

    @property
    def tamings(self) -> dict[str, tuple[float, ...]]:
        """The lambdas of each method that was asked for."""
        return {key: getattr(self, key) for key in _TAMINGS if getattr(self, key)}

    @cached_property
    def reportable(self) -> tuple[float, ...]:
        """The caps at which every estimator can be reported, in rising order."""
        return tuple(sorted({*map(float, self.caps), *(QUANTILE_GRID if self.quantiles else ())}))

    @cached_property
    def tallied(self) -> tuple[float, ...]:
        return tuple(sorted({*self.reportable, *LADDER}))
