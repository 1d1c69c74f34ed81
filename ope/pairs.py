"""What lets two candidates be compared on the same rows although each was summarised alone.

Rows fall into groups by their place in their file, which is the same for every candidate. The differences between
two candidates' group sums then give the paired error. Users and sequences already have such groups.
"""

from collections.abc import Sequence
from pathlib import PurePath
from zlib import crc32

import numpy as np
import polars as pl

from ope import columns as c
from ope.mean import Floats, Ints
from ope.units import Rows

PAIR_GROUPS = 2039  # prime, so that rows which repeat in a short cycle still spread over all groups


def part_offsets(parts: Sequence[str]) -> Ints:
    """Where each part starts in the cycle of groups, so that many short files fill them all."""
    return np.array([crc32(PurePath(part).name.encode(errors="replace")) for part in parts], np.intp)


def pair_groups(frame: pl.DataFrame, offsets: Ints) -> Ints:
    return np.asarray((frame[c.ROW].to_numpy() + offsets.take(frame[c.PART].to_numpy())) % PAIR_GROUPS, np.intp)


def pair_sums(rows: Rows, groups: Ints) -> Floats:
    """The sums of w and w r in each group."""
    weight = rows.weight if rows.mass is None else rows.weight * rows.mass
    return np.array([np.bincount(groups, term, PAIR_GROUPS) for term in (weight, weight * rows.reward)], np.float64)
