"""An estimate that carries its own error through arithmetic (the delta method)."""

from dataclasses import dataclass

import numpy as np

from ope._base import Floats


@dataclass(frozen=True)
class Mean:
    """One value per cell (a cap or a segment). Its variance is the sum of the squares of its influences."""

    value: Floats  # [cell]
    influence: Floats  # [cell, independent component]

    __array_ufunc__ = None  # This makes `array * mean` come here.

    @property
    def stderr(self) -> Floats:
        return np.sqrt(self.covariance(self))

    def covariance(self, other: "Mean") -> Floats:
        return np.asarray(np.vecdot(self.influence, other.influence))

    def __add__(self, other: "Mean | Floats | float") -> "Mean":
        if isinstance(other, Mean):
            return Mean(self.value + other.value, self.influence + other.influence)
        return Mean(self.value + other, self.influence)

    def __sub__(self, other: "Mean | Floats | float") -> "Mean":
        return self + other * -1.0

    def __mul__(self, constant: Floats | float) -> "Mean":
        return Mean(self.value * constant, self.influence * np.asarray(constant)[..., None])

    def __truediv__(self, other: "Mean") -> "Mean":
        value = self.value / other.value
        return Mean(value, (self.influence - value[..., None] * other.influence) / other.value[..., None])

    __radd__ = __add__
    __rmul__ = __mul__
