"""Continuous actions. A kernel spreads the candidate's one action into a density (Kallus and Zhou, 2018)."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np

from ope._base import Floats
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.data.rules import number
from ope.errors import require
from ope.weights.kind import LogKind


@dataclass(frozen=True)
class Kernel:
    log_density: Callable[[Floats], Floats]  # of a distance, in bandwidths
    mean_distance: float


KERNELS = {
    "gaussian": Kernel(lambda u: -(u**2) / 2 - np.log(2 * pi) / 2, sqrt(2 / pi)),
    "epanechnikov": Kernel(lambda u: np.log(0.75 * (1 - u**2).clip(0)), 3 / 8),
    "triangular": Kernel(lambda u: np.log((1 - u).clip(0)), 1 / 3),
    "cosine": Kernel(lambda u: np.log(pi / 4 * np.sin(pi / 2 * (1 - u).clip(0))), 1 - 2 / pi),
}


def log_density(logs: Logs, chosen: Floats, logged: Floats) -> Floats:
    """log(K((chosen - logged) / h) / h)."""
    bandwidth = logs.bandwidth or 1.0
    return KERNELS[str(logs.kernel)].log_density(np.abs(chosen - logged) / bandwidth) - float(np.log(bandwidth))


def max_slope(study: Study, reward: str) -> float | None:
    own = study.rewards[reward].max_slope
    return study.logs.max_slope if own is None else own


def smoothing_bias(study: Study, candidate: str, reward: str) -> float:
    """The most by which smoothing can move the candidate's value, given the declared slope of the reward."""
    logs = study.logs
    if not study.smoothed(candidate):
        return 0.0
    return (max_slope(study, reward) or 0) * (logs.bandwidth or 0) * KERNELS[str(logs.kernel)].mean_distance


def _check(study: Study) -> None:
    for name, candidate in study.candidates.items():
        require(
            candidate.target and candidate.scale in (None, "density", "log_density"),
            f"candidates.{name}: with a kernel, target names the column of the candidate's action, or else of its "
            'density, with scale = "density".',
        )


CONTINUOUS = LogKind(
    applies=lambda logs: logs.kernel,
    check=_check,
    columns=lambda logs: {c.ACTION: Column(str(logs.action), Kind.NUMBER)},
    rules=lambda logs: number(c.ACTION, str(logs.action)),
    bias=smoothing_bias,
)
