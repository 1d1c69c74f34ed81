"""How often a column is not zero, and how large it then is. In logarithms, other units stand out from any tail."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ope._base import Additive, Floats
from ope.data.compiled import compiled

STEPS_PER_OCTAVE = 16


@dataclass(frozen=True)
class Magnitudes(Additive):
    """Of the values that are not zero. The sums are whole numbers, so they are the same in any order."""

    count: int = 0
    total: int = 0  # of the logarithms, in steps
    squares: int = 0

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(*map(int, _sums(np.ascontiguousarray(values, np.float64).view(np.int64))))

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def scatter(self) -> float:
        """The sum of squares about the mean."""
        return self.squares - self.total**2 / self.count if self.count else 0


@compiled
def _sums(floats: NDArray[np.int64]) -> tuple[int, int, int]:
    """A float's exponent and its next four bits are its logarithm, in sixteenths of an octave and to within two."""
    count = total = squares = 0
    for at in range(len(floats)):
        leading = (floats[at] >> 48) & 0x7FFF
        steps = leading - 1023 * 16 if leading else 0
        count += leading != 0
        total += steps
        squares += steps * steps
    return count, total, squares
