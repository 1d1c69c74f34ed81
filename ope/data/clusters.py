"""Ids to groups. Stored summaries rest on these numbers, so they must never change within a format version."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats

GROUPS = 1024
_LONGEST_ID = 256  # bytes; ids that differ only after these share a group, which is harmless
_BITS_REVERSED = np.array([int(f"{group:010b}"[::-1], 2) for group in range(GROUPS)], np.intp)

Hashes = NDArray[np.uint64]


def _mix(x: Hashes) -> Hashes:
    """The finaliser of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(multiplier)
    x ^= x >> np.uint64(31)
    return x


def _as_integers(ids: pl.Series) -> Hashes:
    """7 and "7" give the same number; other text gives a digest of its bytes."""
    if ids.dtype.is_integer():
        return ids.fill_null(0).to_numpy().astype(np.uint64)
    text = ids.cast(pl.String).fill_null("")
    whole = text.cast(pl.Int64, strict=False)
    if not whole.has_nulls():
        return _as_integers(whole)
    words = 1 + min(int(text.str.len_bytes().to_numpy().max(initial=0)), _LONGEST_ID) // 8
    padded = (text + "\0" * 8 * words).cast(pl.Binary).bin.head(8 * words)
    matrix: Hashes = padded.bin.reinterpret(dtype=pl.Array(pl.UInt64, words)).to_numpy()
    digest = (matrix ^ (matrix >> np.uint64(29))) @ (_mix(np.arange(words, dtype=np.uint64)) | np.uint64(1))
    return np.where(whole.is_null().to_numpy(), _mix(digest), _as_integers(whole))


def group_of(ids: pl.Series) -> NDArray[np.intp]:
    """Each id's group, below `GROUPS`. Ids scatter at random, but consecutive integers fill the groups evenly, and
    still do when neighbouring groups are merged."""
    numbers = _as_integers(ids)
    return _BITS_REVERSED.take(((numbers + _mix(numbers >> np.uint64(10))) & np.uint64(GROUPS - 1)).view(np.intp))


def effective_users(sizes: Floats) -> Floats:
    """(sum n)^2 / sum n^2 over users of n units each, estimated from `sizes[..., group]`: heavy users count as few.

    Users who share a group hide each other, but the groups are the more even, and the fewer of them empty, the more
    users there are.
    """
    groups, units = sizes.shape[-1], sizes.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        by_evenness = 1 / np.maximum((sizes**2).sum(axis=-1) / units**2 - 1 / groups, 0)
        by_emptiness = groups * np.log(groups / np.count_nonzero(sizes == 0, axis=-1))
    return np.asarray(np.minimum(units, np.minimum(by_evenness, by_emptiness)))
