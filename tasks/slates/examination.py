"""How often each position is looked at, estimated from logs whose production moves items between positions.

If a reward is the position's examination times the item's appeal, the same items earn at two positions in the ratio
of their examinations. Weighing a reward at position j by min(p_j, p_k) / p_j, where p is production's probability of
that item at each position, makes the items the same for j and k. All pairs are then fitted at once, as a
Bradley-Terry model (Agarwal et al., 2019, "Estimating position bias without intrusive interventions").

Batches and days only add up their sums. The window's fit then judges the examination that the weights were given,
whether that was declared or estimated day by day.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from ope._base import Floats, Ints
from ope.errors import Check
from ope.inference.support import AUDIT_ALPHA
from ope.result import ModelQuality
from ope.thresholds import NEGLIGIBLE

_LARGEST_ERROR = 0.25  # An estimate of a position's examination is none if its relative standard error is larger.
_TOLERANCE = 0.1  # How far the examination in the weights may surely lie from the window's estimate, as a share.
_SURELY = float(-ndtri(AUDIT_ALPHA / 2))  # standard errors
_REACHED, _CONTESTS = "examination_position:", "examination_contests:"
_ESTIMATED = "examination_estimates"


@dataclass(frozen=True)
class Contests:
    """Sums over some slates. They add up."""

    wins: Floats  # [j, k]: the rewards at j, weighted to the items that k shares with it
    squares: float = 0.0  # of what each row adds to the wins

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((1, 1)))

    @classmethod
    def of(cls, placements: Floats, place: Ints, earned: Floats) -> Self:
        """From each rewarded position: its item's marginal probability at every position, its place and its reward."""
        rewarded, positions = np.arange(len(place)), placements.shape[1]
        own = placements[rewarded, place][:, None]
        won = np.divide(
            earned[:, None] * np.minimum(own, placements), own, out=np.zeros_like(placements), where=own > 0
        )
        won[rewarded, place] = 0
        wins = np.zeros((positions, positions))
        np.add.at(wins, place, won)
        return cls(wins, float(np.square(won.sum(axis=1)).sum()))

    def resized(self, positions: int) -> Floats:
        return np.pad(self.wins, (0, max(positions - len(self.wins), 0)))[:positions, :positions]

    def widened(self, positions: int) -> "Contests":
        return self + Contests(np.zeros((positions, positions)))

    def __add__(self, other: "Contests") -> "Contests":
        positions = max(len(self.wins), len(other.wins))
        return Contests(self.resized(positions) + other.resized(positions), self.squares + other.squares)

    def fitted(self, positions: int) -> tuple[Floats, Floats]:
        """The log of each position's examination over the first's, and its standard error."""
        wins = self.resized(positions) * (self.wins.sum() / self.squares if self.squares else 0)  # as counts
        wins += 0.5 * (np.eye(positions, k=1) + np.eye(positions, k=-1))  # This keeps a position without any finite.
        logs, information = np.zeros(positions), np.zeros((positions, positions))
        for _ in range(50):  # Newton's method, with steps that are kept short.
            share = 1 / (1 + np.exp(logs - logs[:, None]))
            links = (wins + wins.T) * share * share.T
            information = np.diag(links.sum(axis=1)) - links
            gradient = (wins - (wins + wins.T) * share).sum(axis=1)
            logs[1:] += np.linalg.solve(information[1:, 1:], gradient[1:]).clip(-1, 1)
        return logs, np.sqrt(np.r_[0, np.linalg.inv(information[1:, 1:]).diagonal()])

    def estimate(self) -> tuple[Floats, dict[str, Floats]]:
        """The examination of each position, and the sums by which the window judges such estimates."""
        return np.exp(self.fitted(len(self.wins))[0]), self.audit() | {_ESTIMATED: np.ones(1)}

    def audit(self) -> dict[str, Floats]:
        """As sums for a summary, where those of one size add up."""
        return {f"{_CONTESTS}{len(self.wins)}": np.append(self.wins, self.squares)}


def positions_reached(place: Ints, examination: Floats) -> dict[str, Floats]:
    """For each position: its rows, and their total of the log of the examination that they were weighted by."""
    rows = np.bincount(place).astype(np.float64)
    logs = np.log(examination.take(np.arange(len(rows)), mode="clip") / examination[0])
    return {f"{_REACHED}{position}": sums for position, sums in enumerate(np.c_[rows, rows * logs])}


@dataclass(frozen=True)
class _Window:
    """Each field has a number for each position. Examinations are logarithms, against the first position's."""

    rows: Floats
    used: Floats  # in the weights, on average
    fitted: Floats
    errors: Floats

    @classmethod
    def of(cls, fits: Mapping[str, Floats]) -> Self | None:
        positions = sum(key.startswith(_REACHED) for key in fits)
        if not positions:
            return None
        rows, used = np.array([fits[f"{_REACHED}{position}"] for position in range(positions)]).T
        contests = Contests.none()
        for key in sorted(key for key in fits if key.startswith(_CONTESTS)):
            contests += Contests(fits[key][:-1].reshape(int(key.removeprefix(_CONTESTS)), -1), fits[key][-1])
        return cls(rows, used / rows, *contests.fitted(positions))

    def share_beyond(self, error: float) -> float:
        """Of the rows, at positions whose estimate has a larger error."""
        return float(self.rows[self.errors > error].sum() / self.rows.sum())


def examination_figures(fits: Mapping[str, Floats]) -> ModelQuality:
    window = _Window.of(fits) if _ESTIMATED in fits else None
    return {"examination": {"by_position": np.exp(window.fitted).tolist()}} if window else {}


def examination_checks(fits: Mapping[str, Floats], given: Sequence[float]) -> Iterator[Check]:
    """A declared examination that the logs can neither bear out nor contradict gets no check: it is an assumption."""
    if not (window := _Window.of(fits)):
        return
    check = partial(Check, check="examination", kind="support", severity="hold")
    unsure = window.errors > _LARGEST_ERROR
    if not given and window.share_beyond(_LARGEST_ERROR) > NEGLIGIBLE:
        yield check(
            observed=window.share_beyond(_LARGEST_ERROR),
            high=NEGLIGIBLE,
            message=f"How often position {unsure.argmax() + 1} is examined cannot be estimated to within "
            f"{_LARGEST_ERROR:.0%}: production seldom moves items between positions, or they earn too few rewards.",
            remedy="Give logs.examination, one number for each position, or have production shuffle some slates.",
        )
        return
    gaps = np.where(unsure, 0, abs(window.fitted - window.used) - _SURELY * window.errors).clip(min=0)
    worst = int(gaps.argmax())
    if given and np.expm1(gaps[worst]) <= _TOLERANCE and window.share_beyond(_TOLERANCE) > NEGLIGIBLE:
        return
    source, remedy = "logs.examination says", "Correct logs.examination, or remove it to have it estimated."
    if not given:
        source = "single days, which have too few rewards, say"
        remedy = f"Set logs.examination = {np.exp(window.fitted - window.fitted.max()).round(3).tolist()}."
    yield check(
        observed=float(np.expm1(gaps[worst])),
        high=_TOLERANCE,
        message=f"The same items earn {np.exp(window.fitted[worst]):.2g} times as much at position {worst + 1} as at "
        f"the top, where {source} {np.exp(window.used[worst]):.2g}.",
        remedy=remedy,
    )
