"""How often each position is looked at, estimated from logs whose production moves items between positions.

If a reward is the position's examination times the item's appeal, the same items earn at two positions in the ratio
of their examinations. Weighing a reward at position j by min(p_j, p_k) / p_j, where p is production's probability of
that item at each position, makes the items the same for j and k. All pairs are then fitted at once, as a
Bradley-Terry model (Agarwal et al., 2019, "Estimating position bias without intrusive interventions").
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ope._base import Floats
from ope.errors import Check
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.slates.slots import Slots

_LARGEST_ERROR = 0.25  # the relative standard error of a day's estimate, beyond which it is no estimate
_RARE = 0.01  # the share of positions that may go without one, such as the ends of a few long slates
_FIT = "examination:"


@dataclass(frozen=True)
class Contests:
    """Sums over some rows. They add up."""

    wins: Floats  # [j, k]: the rewards at j, weighted to the items that k shares with it
    squares: float  # of what each row adds to the wins
    rows: Floats  # at each position

    @classmethod
    def of(cls, slots: Slots, production: Distribution, reward: Floats) -> Self:
        """`production` holds the marginal probabilities."""
        positions, lengths = slots.place.max() + 1, np.diff(slots.starts)[slots.slate]
        own = production.of(slots.taken).fill_null(0).to_numpy()
        earned = np.where((own > 0) & np.isfinite(reward), abs(reward) / own, 0)
        wins, added = np.zeros((positions, positions)), np.zeros(len(own))
        for position in range(positions):
            rival = slots.starts[slots.slate] + np.minimum(position, lengths - 1)  # that position's row in the slate
            there = production.of(replace(slots.taken, codes=slots.taken.codes[rival])).fill_null(0).to_numpy()
            won = earned[rival] * np.minimum(own[rival], there) * (position < lengths) * (slots.place != position)
            wins[position] = np.bincount(slots.place, won, positions)
            added += np.bincount(rival, won, len(own))
        return cls(wins, float(added @ added), np.zeros(positions))

    @classmethod
    def unplayed(cls, rows: Floats) -> Self:
        return cls(np.zeros((len(rows), len(rows))), 0, rows)

    def __add__(self, other: Self) -> "Contests":
        short, long = sorted((self, other), key=lambda each: len(each.rows))
        more = 0, len(long.rows) - len(short.rows)
        wins, rows = long.wins + np.pad(short.wins, more), long.rows + np.pad(short.rows, more)
        return Contests(wins, self.squares + other.squares, rows)

    def fitted(self) -> tuple[Floats, dict[str, Floats]]:
        """Each position's examination, relative to the first; and the sums that report it."""
        positions = len(self.rows)
        # In units of one typical reward. A draw between neighbours keeps a position without any evidence finite.
        wins = self.wins * (self.wins.sum() / self.squares if self.squares else 0)
        wins += 0.5 * (np.eye(positions, k=1) + np.eye(positions, k=-1))
        logs, information = np.zeros(positions), np.zeros((positions, positions))
        for _ in range(50):  # Newton's method, with steps that are kept short.
            share = 1 / (1 + np.exp(logs - logs[:, None]))
            links = (wins + wins.T) * share * share.T
            information = np.diag(links.sum(axis=1)) - links
            gradient = (wins - (wins + wins.T) * share).sum(axis=1)
            logs[1:] += np.linalg.solve(information[1:, 1:], gradient[1:]).clip(-1, 1)
        errors = np.sqrt(np.r_[0, np.linalg.inv(information[1:, 1:]).diagonal()])
        sums = self.rows[:, None] * np.c_[np.ones(positions), np.exp(logs), errors > _LARGEST_ERROR]
        return np.exp(logs), {f"{_FIT}{position}": each for position, each in enumerate(sums)}


def _sums(fits: Mapping[str, Floats]) -> Floats:
    """[position, (rows, their examination, those without an estimate)]"""
    positions = sum(key.startswith(_FIT) for key in fits)
    return np.array([fits[f"{_FIT}{position}"] for position in range(positions)]).reshape(-1, 3)


def examination_figures(fits: Mapping[str, Floats]) -> dict[str, dict[str, Any]]:
    """The estimate, averaged over the days."""
    rows, examination, _ = _sums(fits).T
    return {"examination": {"by_position": (examination / rows).tolist()}} if len(rows) else {}


def examination_checks(fits: Mapping[str, Floats]) -> Iterator[Check]:
    rows, _, unsure = _sums(fits).T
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
