"""How often each position is looked at, estimated from logs whose production moves items between positions.

If a reward is the position's examination times the item's appeal, the same items earn at two positions in the ratio
of their examinations. Weighing a reward at position j by min(p_j, p_k) / p_j, where p is production's probability of
that item at each position, makes the items the same for j and k. All pairs are then fitted at once, as a
Bradley-Terry model (Agarwal et al., 2019, "Estimating position bias without intrusive interventions").
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope._base import Floats, Ints
from ope.errors import Check
from ope.result import ModelQuality

_LARGEST_ERROR = 0.25  # the relative standard error of a day's estimate, beyond which it is no estimate
_RARE = 0.01  # the share of positions that may go without one, such as the ends of a few long slates
_TOLERANCE = 0.1  # how far a given examination may surely lie from the estimate, as a share of it
_SURELY = 4  # standard errors
_AUDITED = 20  # A given examination is audited for so many positions, so that the sums have one shape.
_ESTIMATE, _CONTESTS = "examination:", "examination_contests"


@dataclass(frozen=True)
class Contests:
    """Sums over some slates. They add up."""

    wins: Floats  # [j, k]: the rewards at j, weighted to the items that k shares with it
    squares: float = 0.0  # of what each row adds to the wins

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

    def __add__(self, other: Self) -> "Contests":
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

    def estimate(self, rows: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The examination of positions that have so many rows, and the sums that report it."""
        logs, errors = self.fitted(len(rows))
        sums = rows[:, None] * np.c_[np.ones(len(rows)), np.exp(logs), errors > _LARGEST_ERROR]
        return np.exp(logs), {f"{_ESTIMATE}{position}": each for position, each in enumerate(sums)}

    def audit(self) -> dict[str, Floats]:
        """The sums against which a given examination is checked."""
        return {_CONTESTS: np.append(self.resized(_AUDITED), self.squares)}


def _estimates(fits: Mapping[str, Floats]) -> Floats:
    """[position, (rows, their examination, those without an estimate)]"""
    positions = sum(key.startswith(_ESTIMATE) for key in fits)
    return np.array([fits[f"{_ESTIMATE}{position}"] for position in range(positions)]).reshape(-1, 3)


def examination_figures(fits: Mapping[str, Floats]) -> ModelQuality:
    """The estimate, averaged over the days."""
    rows, examination, _ = _estimates(fits).T
    return {"examination": {"by_position": (examination / rows).tolist()}} if len(rows) else {}


def examination_checks(fits: Mapping[str, Floats], given: Sequence[float]) -> Iterator[Check]:
    rows, _, unsure = _estimates(fits).T
    if len(rows):
        yield Check(
            check="examination",
            kind="support",
            severity="hold",
            observed=float(unsure.sum() / rows.sum()),
            high=_RARE,
            message=f"How often position {unsure.argmax() + 1} is examined cannot be estimated to within "
            f"{_LARGEST_ERROR:.0%} from a day's logs: production seldom moves items between positions, or they earn "
            "too few rewards.",
            remedy="Give logs.examination, one number for each position, or have production shuffle some slates.",
        )
    if given and (sums := fits.get(_CONTESTS)) is not None:
        declared = np.array(given[:_AUDITED]) / given[0]
        logs, errors = Contests(sums[:-1].reshape(_AUDITED, _AUDITED), sums[-1]).fitted(len(declared))
        gaps = np.where(errors > _LARGEST_ERROR, 0, abs(logs - np.log(declared)) - _SURELY * errors).clip(min=0)
        worst = int(gaps.argmax())
        yield Check(
            check="examination",
            kind="support",
            severity="hold",
            observed=float(np.expm1(gaps[worst])),
            high=_TOLERANCE,
            message=f"The same items earn {np.exp(logs[worst]):.2g} times as much at position {worst + 1} as at the "
            f"top, where logs.examination says {declared[worst]:.2g}.",
            remedy="Correct logs.examination, or remove it to have it estimated.",
        )
