"""The caps at which weights are clipped, and the other estimates to report beside them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from annotated_types import Gt, Interval, MaxLen

from ope.config.section import Positive, PositiveShare, Section
from ope.errors import require

Chooser = Literal["slope", "mse", "mse_bound"]

MAX_CAPS = 100
_FEW = MaxLen(MAX_CAPS)
CAP_GRID = tuple(2.0**k for k in range(15))  # the caps that the bounds and the gate search
QUANTILE_GRID = tuple(2.0 ** (k / 8) for k in range(-48, 113))  # 9% apart, from 1/64 to 16,384
_REGULARISERS = ("switch", "shrinkage", "sub_gaussian", "log_smoothing")


@dataclass(frozen=True, kw_only=True)
class Sweep(Section):
    # The caps at which to clip the weights; uncapped estimates are always given.
    caps: tuple[Positive, ...] = (1, 2, 5, 10, 20, 50, 100, 1000)
    quantiles: tuple[Annotated[float, Interval(gt=0, lt=1)], ...] = ()  # caps as quantiles of the weights
    switch: Annotated[tuple[Annotated[float, Gt(0)], ...], _FEW] = ()  # values of lambda for `switch_dr`
    shrinkage: Annotated[tuple[Positive, ...], _FEW] = ()  # the same for `shrinkage_dr`
    sub_gaussian: Annotated[tuple[PositiveShare, ...], _FEW] = ()  # the same for the sub-Gaussian estimators
    log_smoothing: Annotated[tuple[Positive, ...], _FEW] = ()  # the same for `log_smoothing_ips`
    bandwidths: Annotated[tuple[Positive, ...], _FEW] = ()  # further bandwidths for the kernel
    choose: tuple[Chooser, ...] = ()  # rules that mark one cap, lambda or bandwidth of each estimator
    risk: Annotated[tuple[PositiveShare, ...], _FEW] = ()  # shares of the worst returns, for quantiles and CVaR
    by_propensity: bool = False  # set by a plan, which needs sums by propensity to work out exploration

    def __post_init__(self) -> None:
        asked = len(self.caps) + len(self.quantiles)
        require(asked <= MAX_CAPS, f"caps and quantiles ask for {asked:,} caps; the limit is {MAX_CAPS}.")

    @property
    def regularisers(self) -> dict[str, tuple[float, ...]]:
        """The lambdas of each method that was asked for."""
        return {key: getattr(self, key) for key in _REGULARISERS if getattr(self, key)}

    @cached_property
    def reportable(self) -> tuple[float, ...]:
        """The caps at which every estimator can be reported, in rising order."""
        return tuple(sorted({*map(float, self.caps), *(QUANTILE_GRID if self.quantiles else ())}))

    @cached_property
    def tallied(self) -> tuple[float, ...]:
        return tuple(sorted({*self.reportable, *CAP_GRID}))
