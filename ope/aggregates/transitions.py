"""What state weights need of the logs: sums by state, and by move from one state to the next, pooled over steps.

Each sum is split among a few groups of episodes, or of users, from which the errors follow. The more moves there are,
the fewer the groups, so the size depends on the states and never on the number of rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.aggregates.paired import CAPS
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS, digests, group_of
from ope.data.compiled import compiled
from ope.errors import Finding, InputError
from ope.weights.importance import ratio

MAX_STATES, MAX_MOVES = 50_000, 500_000
CLUES = ("previous", "earlier", "step", "stayed")  # from a step's past, to check the assumption; see `_clues`
_GROUPS_BY_MOVES = ((20_000, 32), (50_000, 16), (MAX_MOVES, 8))

Sums = dict[str, Floats]
Labels = NDArray[np.bytes_]


@dataclass(frozen=True)
class Transitions:
    """Each sum has a name. "count" sums how many steps each row stands for, "weight" that times the step's own ratio,
    and a clue's name that times the clue. "NAME x COLUMN" is one of those times a reward's column, and "CLUE arriving"
    is summed by the state that the step leads to. "starts" counts first steps, and a column's own name its returns.
    """

    states: Labels  # sorted
    moves: Ints  # sorted, each as state * len(states) + next state
    by_state: Sums  # [state, group]
    cut_off: Sums  # [state, group]: the part of `by_state` from last steps that the horizon may have cut off
    by_move: Sums  # [move, group]
    by_group: Sums  # [group]
    lost: Floats  # [state, cap]: the sums of `columns.lost`, which are 0 unless both policies are known
    ratios: Floats  # [state, power]: the sums of |ratio - 1| and of its square
    largest_ratio: float
    horizon: int  # as declared, or else that of the longest episode
    discount: float

    @classmethod
    def of(cls, batch: Batch, study: Study, candidate: str) -> Self:
        episodes, first_rows = batch.sequences, batch.starts
        states, state = _numbered(batch.frame[c.STATE])
        has_next = np.ones(len(batch), bool)
        has_next[episodes.last_rows] = False
        before = np.flatnonzero(has_next)
        moves, move = np.unique(state[before] * len(states) + state[before + 1], return_inverse=True)
        groups = _groups_for(len(states), len(moves))
        group = (_group_of_episodes(batch, study) // (GROUPS // groups)).repeat(episodes.lengths)
        horizon = study.logs.horizon or episodes.horizon
        cut = episodes.last_rows[episodes.lengths >= horizon]

        step_ratio = ratio(batch, study, candidate)
        counts = np.ones(len(batch)) if batch.sample_weight is None else batch.sample_weight
        weights = {"count": counts, "weight": counts * step_ratio}
        clues = {name: weights["weight"] * clue for name, clue in _clues(step_ratio, state, batch)}
        cell, move_cell = state * groups + group, move * groups + group[before]

        def by_state(terms: Floats, rows: Ints | slice = slice(None)) -> Floats:
            return sums_by(cell[rows], terms, len(states) * groups).reshape(-1, groups)

        state_sums = {name: by_state(terms) for name, terms in (weights | clues).items()}
        state_sums["starts"] = by_state(counts[first_rows], first_rows)
        state_sums |= {f"{name} arriving": by_state(terms[before], before + 1) for name, terms in clues.items()}
        group_sums: Sums = {}
        discounts = episodes.discounts(study.logs.discount)

        def by_group(terms: Floats) -> Floats:
            return sums_by(group[first_rows], episodes.total(terms), groups)

        for alias in (alias for name in study.rewards for alias in aliases_of(study, name).values()):
            reward = batch[alias]
            state_sums |= {f"{name} x {alias}": by_state(terms * reward) for name, terms in weights.items()}
            group_sums |= {f"{name} x {alias}": by_group(terms * reward) for name, terms in clues.items()}
            group_sums[alias] = by_group(counts * reward * (1 if discounts is None else discounts))

        change = np.abs(step_ratio - 1)
        return cls(
            states=states,
            moves=moves,
            by_state=state_sums,
            cut_off={name: by_state(terms[cut], cut) for name, terms in (weights | clues).items()},
            by_move={
                name: sums_by(move_cell, terms[before], len(moves) * groups).reshape(-1, groups)
                for name, terms in weights.items()
            },
            by_group=group_sums,
            lost=_lost(batch, candidate, state, len(states), counts),
            ratios=np.column_stack([np.bincount(state, counts * terms) for terms in (change, change * change)]),
            largest_ratio=float(step_ratio.max()),
            horizon=horizon,
            discount=study.logs.discount,
        )

    @property
    def ends_of_moves(self) -> tuple[Ints, Ints]:
        """The state that each move leaves, and the one that it reaches."""
        return np.divmod(self.moves, len(self.states))

    def __add__(self, other: Self) -> Self:
        return self._pooled([self, other], apart=False)

    def grouped_as(self, parts: Sequence[Self]) -> Self:
        """The same totals, with one group for each of the parts that add up to them, such as the days."""
        return self._pooled(parts, apart=True)

    def _pooled(self, parts: Sequence[Self], apart: bool) -> Self:
        """Over all the parts' states and moves. Unless they stay `apart`, neighbouring groups merge as need be."""
        states, state_rows = _union([part.states for part in parts])
        their_moves = [part._moves_among(rows, len(states)) for part, rows in zip(parts, state_rows, strict=True)]
        moves, move_rows = _union(their_moves)
        horizon = max(part.horizon for part in parts)
        groups = len(parts) if apart else _groups_for(len(states), len(moves))
        counts = [part.by_state["count"].shape[1] for part in parts]
        columns = [np.full(n, place) if apart else np.arange(n) * groups // n for place, n in enumerate(counts)]

        def pooled(each: list[Sums], rows: list[Ints], length: int) -> Sums:
            totals = {name: np.zeros((length, groups)) for name in max(each, key=len)}
            for sums, own_rows, own_columns in zip(each, rows, columns, strict=True):
                for name, table in sums.items():
                    _add_at(np.atleast_2d(table), own_rows, own_columns, totals[name])
            return totals

        def ungrouped(tables: list[Floats]) -> Floats:
            totals = np.zeros((len(states), tables[0].shape[1]))
            for table, rows in zip(tables, state_rows, strict=True):
                _add_at(table, rows, np.arange(table.shape[1]), totals)
            return totals

        cut_off = [part.cut_off if part.horizon == horizon else {} for part in parts]  # Outlasted, so not cut off.
        by_group = pooled([part.by_group for part in parts], [np.zeros(1, np.intp)] * len(parts), 1)
        return replace(
            self,
            states=states,
            moves=moves,
            by_state=pooled([part.by_state for part in parts], state_rows, len(states)),
            cut_off=pooled(cut_off, state_rows, len(states)),
            by_move=pooled([part.by_move for part in parts], move_rows, len(moves)),
            by_group={name: sums[0] for name, sums in by_group.items()},
            lost=ungrouped([part.lost for part in parts]),
            ratios=ungrouped([part.ratios for part in parts]),
            largest_ratio=max(part.largest_ratio for part in parts),
            horizon=horizon,
        )

    def _moves_among(self, places: Ints, states: int) -> Ints:
        """Numbered anew, when its own states take these places among so many."""
        if states == len(self.states):
            return self.moves
        leaves, reaches = self.ends_of_moves
        return places[leaves] * states + places[reaches]


@compiled
def _add_at(table: Floats, rows: Ints, columns: Ints, totals: Floats) -> None:
    for row in range(len(rows)):
        for column in range(len(columns)):
            totals[np.uint64(rows[row]), np.uint64(columns[column])] += table[row, column]


def sums_by(places: Ints, terms: Floats, length: int) -> Floats:
    return np.asarray(np.bincount(places, terms, length), np.float64)


def aliases_of(study: Study, reward: str) -> Mapping[str, str]:
    """The columns whose totals the reward's metric needs, by its keys."""
    return {"reward": c.reward(reward)} | {key: c.companion(key, reward) for key in study.rewards[reward].companions}


def _group_of_episodes(batch: Batch, study: Study) -> Ints:
    """Episodes that only a flag ends are numbered by file and row, which changes when they are stored anew. Their
    times and rewards do not, and serve instead if they tell the episodes apart."""
    if not study.logs.terminal or c.USER in batch or c.TIME not in batch:
        return batch.sequence_group
    times = batch.frame[c.TIME].to_physical().to_numpy().astype(np.int64).view(np.uint32)
    rewards = batch[c.reward(study.deciding)].astype(np.float32).view(np.uint32)
    hashes = digests(batch.sequences.bounds, np.array([times[::2], times[1::2], rewards]))
    alike = len(hashes) - len(np.unique(hashes))
    return group_of(hashes) if alike <= 1 + len(hashes) // 20 else batch.sequence_group


def _clues(step_ratio: Floats, state: Ints, batch: Batch) -> Iterator[tuple[str, Floats]]:
    """What is known of each step's past: how much the candidate favours the previous action, and all the earlier ones;
    the number of the step; and whether the state is the same as before, as a state that is too coarse often is."""
    episodes = batch.sequences
    favour = (step_ratio - 1) / (step_ratio + 1)  # Between -1 and 1, so that no heavy step drowns the others.
    previous, stayed = np.roll(favour, 1), 1.0 * (np.roll(state, 1) == state)
    previous[batch.starts] = stayed[batch.starts] = 0
    return zip(CLUES, (previous, episodes.running_total(previous), np.log1p(episodes.steps), stayed), strict=True)


def _lost(batch: Batch, candidate: str, state: Ints, states: int, counts: Floats) -> Floats:
    lost = np.zeros((states, len(CAPS)))
    for cap, alias in enumerate(takewhile(batch.__contains__, (c.lost(candidate, cap) for cap in count()))):
        lost[:, cap:] = np.bincount(state, counts * batch[alias])[:, None]
    return lost


def _numbered(values: pl.Series) -> tuple[Labels, Ints]:
    """The distinct values as sorted text, and each row's place among them."""
    distinct = values.unique().to_frame("value").with_columns(text=pl.col("value").cast(pl.String)).sort("text")
    places = values.replace_strict(distinct["value"], pl.int_range(len(distinct), eager=True))
    return distinct["text"].cast(pl.Binary).to_numpy().astype(np.bytes_), places.to_numpy()


def _union(arrays: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], list[Ints]]:
    """Of sorted arrays, which a stable sort merges in one sweep, and the places that each one's entries take in it."""
    every = np.concatenate(arrays)
    order = every.argsort(kind="stable")
    merged, is_new, places = every[order], np.ones(len(every), bool), np.empty_like(order)
    is_new[1:] = merged[1:] != merged[:-1]
    places[order] = is_new.cumsum() - 1
    return merged[is_new], np.split(places, np.cumsum([len(each) for each in arrays[:-1]], dtype=np.intp))


def _groups_for(states: int, moves: int) -> int:
    if states > MAX_STATES or moves > MAX_MOVES:
        message = (
            f"markov_state has at least {states:,} values, with {moves:,} distinct moves from one to the next. The "
            f"limits are {MAX_STATES:,} values and {MAX_MOVES:,} moves."
        )
        remedy = "Use coarser states, or remove markov_state and fit [models.reward] to their features."
        raise InputError(Finding("markov_state", message, remedy))
    return next(groups for most, groups in _GROUPS_BY_MOVES if max(moves, 10 * states) <= most)
