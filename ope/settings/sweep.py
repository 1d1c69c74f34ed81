"""The caps at which weights are clipped."""

from dataclasses import dataclass
from functools import cached_property

from ope.errors import require
from ope.settings.section import Section

MAX_CAPS = 100
LADDER = tuple(2.0**k for k in range(15))  # the caps that the bounds and the gate search
QUANTILE_GRID = tuple(2.0 ** (k / 8) for k in range(-48, 113))  # 9% apart, from 1/64 to 16,384


@dataclass(frozen=True, kw_only=True)
class Sweep(Section):
    caps: tuple[float, ...] = (1, 2, 5, 10, 20, 50, 100, 1000)
    quantiles: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        asked = len(self.caps) + len(self.quantiles)
        require(asked <= MAX_CAPS, f"caps and quantiles ask for {asked:,} caps; the limit is {MAX_CAPS}.")
        for cap in self.caps:
            require(0 < cap < 1e100, f"caps holds {cap}; each is finite and above 0. Uncapped is always included.")
        for quantile in self.quantiles:
            require(0 < quantile < 1, f"quantiles holds {quantile}; each must lie in (0, 1).")

    @cached_property
    def reportable(self) -> tuple[float, ...]:
        """The caps at which every estimator can be reported, in rising order."""
        return tuple(sorted({*map(float, self.caps), *(QUANTILE_GRID if self.quantiles else ())}))

    @cached_property
    def tallied(self) -> tuple[float, ...]:
        return tuple(sorted({*self.reportable, *LADDER}))
