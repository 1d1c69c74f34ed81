"""What lets two candidates be compared on the same rows although each was summarised alone.

Rows fall into groups by their place in their file, which is the same for every candidate. The differences between
two candidates' group sums then give the paired error. Users and sequences already have such groups.
"""

from collections.abc import Sequence
from pathlib import PurePath
from zlib import crc32

import numpy as np
import polars as pl

from ope._base import Ints
from ope.data import columns as c

PAIR_GROUPS = 2039  # prime, so that rows which repeat in a short cycle still spread over all groups


def part_offsets(parts: Sequence[str]) -> Ints:
    """Where each part starts in the cycle of groups, so that many short files fill them all."""
    return np.array([crc32(PurePath(part).name.encode(errors="replace")) for part in parts], np.intp)


def pair_groups(frame: pl.DataFrame, offsets: Ints) -> Ints | int:
    """Each row's group, or only the first row's if the rest follow it without a gap."""
    part, row = frame[c.PART], frame[c.ROW]
    if part[0] == part[-1] and row[-1] - row[0] == len(row) - 1 and row.is_sorted():
        return int(row[0] + offsets[part[0]]) % PAIR_GROUPS
    return np.asarray((row.to_numpy() + offsets.take(part.to_numpy())) % PAIR_GROUPS, np.intp)
