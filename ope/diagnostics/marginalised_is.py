"""Marginalised importance sampling over discrete states (Xie, Ma and Wang, 2019).

A step is weighted by how likely the candidate is to be in its state, not by the whole path that led there, so the
error grows far more slowly with the horizon. Those likelihoods come from one-step transitions, whose sums add up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS
from ope.errors import Finding, InputError
from ope.result import Variant
from ope.weights.importance import ratio

MAX_CELLS = 2_000_000
ERROR_GROUPS = 32
_ENDED = -1


@dataclass(frozen=True)
class Transitions:
    labels: tuple[str, ...]  # of the states, sorted
    cells: Ints  # [(step, state, next state, group), cell], sorted
    sums: Floats  # [(1, ratio, ratio x discounted reward), cell]

    @classmethod
    def of(cls, batch: Batch, study: Study, candidate: str) -> Self:
        text, starts = batch.frame[c.STATE].cast(pl.String), batch.starts
        labels = sorted(text.unique())
        state = text.cast(pl.Enum(labels)).to_physical().to_numpy().astype(np.intp)
        following = np.roll(state, -1)
        following[starts - 1] = _ENDED
        lengths, step = batch.sequences.lengths, batch.sequences.steps
        count = np.ones(len(batch)) if batch.sample_weight is None else batch.sample_weight
        weight = count * ratio(batch, study, candidate)
        earned = weight * batch[c.reward(study.deciding)] * study.logs.discount**step
        cells = np.array([step, state, following, (batch.sequence_group // (GROUPS // ERROR_GROUPS)).repeat(lengths)])
        return cls._merged(tuple(labels), cells, np.array([count, weight, earned]))

    @classmethod
    def _merged(cls, labels: tuple[str, ...], cells: Ints, sums: Floats) -> Self:
        _check_size(len(labels))
        step, state, following, group = cells
        keys = ((step * len(labels) + state) * (len(labels) + 1) + following + 1) * ERROR_GROUPS + group
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        _check_size(len(first))
        return cls(labels, cells[:, first], np.array([np.bincount(cell, each) for each in sums]))

    def __add__(self, other: Self) -> Self:
        labels = tuple(sorted({*self.labels, *other.labels}))
        place, parts = {label: index for index, label in enumerate(labels)}, []
        for part in (self, other):
            cells = part.cells.copy()
            cells[1:3] = np.array([*map(place.get, part.labels), _ENDED])[cells[1:3]]
            parts.append(cells)
        return self._merged(labels, np.hstack(parts), np.hstack([self.sums, other.sums]))

    def estimate(self) -> Variant:
        """The candidate's value in the chain whose moves out of each (step, state) are the logged ones, reweighted.

        Its mean weight is the mean ratio over the steps that the candidate would take: below 1 without support.
        """
        from scipy.sparse import csr_array, eye_array
        from scipy.sparse.linalg import spsolve_triangular

        (step, state, following, group), (count, weight, earned) = self.cells, self.sums
        nodes, node = np.unique(step * len(self.labels) + state, return_inverse=True)
        end = len(nodes)
        after = np.where(following == _ENDED, end, nodes.searchsorted((step + 1) * len(self.labels) + following))
        total = np.bincount(node, weight)[node]
        per_weight = np.where(total > 0, 1 / total, 0)  # Where the candidate matches no action, the episode is lost.
        start = count * (step == 0) / count[step == 0].sum()
        system = eye_array(end + 1, format="csr") - csr_array((weight * per_weight, (node, after)), (end + 1, end + 1))
        to_go = spsolve_triangular(system, np.bincount(node, earned * per_weight, end + 1), lower=False)
        visits = spsolve_triangular(system.T, np.bincount(node, start, end + 1), lower=True)[node]
        value = start @ to_go[node]
        surprise = visits * per_weight * (earned + weight * (to_go[after] - to_go[node])) + start * (
            to_go[node] - value
        )
        groups = np.float64(len(np.unique(group)))
        by_rows = visits / np.bincount(node, count)[node]
        return Variant(
            estimator="state_ips",
            value=value if weight[step == 0].any() else None,
            stderr=np.sqrt(np.sum(np.bincount(group, surprise) ** 2) * groups / (groups - 1)),
            mean_weight=by_rows @ weight / (by_rows @ count),
        )


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        message = f"markov_state gives over {MAX_CELLS:,} distinct moves from state to state, which is the limit."
        raise InputError(Finding("markov_state", message, "Use coarser states, or fit a model to their features."))
