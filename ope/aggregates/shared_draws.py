"""A candidate's weights less 1, summed where rows may have shared a draw, for `ope.gate.audit.dependence`."""

import numpy as np

from ope._base import Floats, Ints
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.clusters import GROUPS
from ope.data.compiled import compiled, read_only
from ope.data.groups import STRETCHES_A_DAY, Index
from ope.data.rules import LARGEST_NUMBER
from ope.weights.units import RowWeights, SequenceWeights

USER_GROUPS = 16  # The test of dependence pools its cells' errors, so it needs only so many groups of users.


def sums_by_cell(batch: Batch, weights: RowWeights | SequenceWeights) -> dict[str, Floats]:
    """By the alias of the time, and of each suspected unit: `[cell, figure]`.

    A cell is a stretch of the day, or a hash group of the column's values. Its figures are the number of units, the sum
    of the squares of their terms, and then the sum of the terms in each group of users, or in one group.
    """
    if not batch.suspected_units and c.TIME not in batch:
        return {}
    weight = weights.weight if isinstance(weights, RowWeights) else _first_weights(weights)

    def sums(cells: Index, count: int) -> Floats:
        table = np.zeros((count, 2 + (1 if weights.user_group is None else USER_GROUPS)))
        groups = np.empty(0, np.intp) if weights.user_group is None else weights.user_group
        cells = cells if isinstance(weights, RowWeights) else cells[batch.starts]
        _add_terms(read_only(cells), read_only(groups), read_only(weight), read_only(weights.sample_weight), table)
        return table

    # A column's last cell is that of its empty values, which tie no rows together. Some files may lack the column.
    tables = {alias: sums(groups, GROUPS + 1)[:-1] for alias, groups in batch.suspected_units.items()}
    return tables | ({c.TIME: sums(batch.stretch, STRETCHES_A_DAY)} if c.TIME in batch else {})


def _first_weights(weights: SequenceWeights) -> Floats:
    """A weight of mean 1 for each episode or slate: its first decision's, or with shares of exposure their mean."""
    sequences = weights.sequences
    if weights.examination is not None:
        return sequences.total(weights.weight * weights.examination) / sequences.lengths
    return np.exp(weights.log_ratio[sequences.bounds[:-1]])


@compiled
def _add_terms(cells: Index, groups: Ints, weight: Floats, sample_weight: Floats, table: Floats) -> None:
    count = squares = 0.0  # Rows in order of time share a cell, and each would wait for the last to be written there.
    for unit in range(len(cells)):
        term = (min(weight[unit], LARGEST_NUMBER) - 1) * (sample_weight[unit] if len(sample_weight) else 1.0)
        group = np.uint64(groups[unit]) // np.uint64(GROUPS // USER_GROUPS) if len(groups) else np.uint64(0)
        table[cells[unit], np.uint64(2) + group] += term
        count, squares = count + 1, squares + term * term
        if unit + 1 == len(cells) or cells[unit + 1] != cells[unit]:
            table[cells[unit], 0] += count
            table[cells[unit], 1] += squares
            count = squares = 0.0
