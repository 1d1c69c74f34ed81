"""The exponential of many numbers. Without AVX-512, NumPy's makes a softmax job a fifth slower."""

from math import factorial, log

import numpy as np

from ope._base import Floats
from ope.data.compiled import compiled

# Taylor's coefficients in pairs, which are summed side by side. They are exact to rounding within log(2) / 2 of zero.
_SERIES = tuple((1 / factorial(power), 1 / factorial(power + 1)) for power in range(12, -1, -2))
_LOG_2 = 0.693145751953125, 1.4286068203094173e-06  # in two parts, of which the first has exact multiples
_BEYOND = 750.0  # Further from zero, the exponential is 0 or infinite.


@compiled
def exp(x: float) -> float:
    """exp(x) = 2^k exp(x - k log 2), for the nearest whole k (Cody and Waite, 1980).

    It has no branch, so a compiled loop that calls it can take several numbers at once.
    """
    x = -_BEYOND if x < -_BEYOND else _BEYOND if x > _BEYOND else x
    k = np.rint(x * (1 / log(2)))
    rest, series = x - k * _LOG_2[0] - k * _LOG_2[1], 0.0
    for even, odd in _SERIES:
        series = series * (rest * rest) + (even + odd * rest)
    half = np.floor(k / 2)  # 2^k itself may be no float.
    return float(series * _power_of_two(half) * _power_of_two(k - half))


@compiled
def exp_in_place(numbers: Floats) -> Floats:
    for at in range(len(numbers)):
        numbers[at] = exp(numbers[at])
    return numbers


@compiled
def _power_of_two(power: float) -> float:
    """Adding 2^52 leaves a whole number in a float's last bits, from where it is moved to the exponent's."""
    return float(np.int64(np.float64(power + (1023 + 2.0**52)).view(np.int64) << 52).view(np.float64))
